cmake_minimum_required(VERSION 3.10)
project(segment LANGUAGES CXX)

option(STATIC_TENON "Link tenon into the program" OFF)
find_package(tenon 0.1 REQUIRED)

add_executable(segment segment.cpp)
target_compile_features(segment PRIVATE cxx_std_11)
if(STATIC_TENON)
  target_link_libraries(segment PRIVATE tenon::static)
else()
  target_link_libraries(segment PRIVATE tenon::shared)
endif()
