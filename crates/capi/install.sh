#!/usr/bin/env bash
# Installs the header, both libraries, and the files for pkg-config, CMake and valgrind. It builds nothing.
set -euo pipefail

crate="$(cd "$(dirname "$0")" && pwd)"
fail() { printf 'install.sh: %s\n' "$1" >&2; exit 2; }

if [ $# -lt 1 ] || [ $# -gt 2 ] || [ -z "$1" ] || [[ "$1" == -* ]]; then
    fail "usage: install.sh PREFIX [BUILT]
  PREFIX  where to install, such as /usr/local
  BUILT   the folder in which cargo left the libraries [default: target/release]"
fi
prefix="$1"
built="${2:-${CARGO_TARGET_DIR:-$crate/../../target}/release}"
for library in libtenon_capi.so libtenon_capi.a; do
    [ -f "$built/$library" ] || fail "$built has no $library; run \`cargo build --release -p tenon-capi\` first"
done

version="$(sed -n 's/^version = "\([^"]*\)".*/\1/p' "$crate/../../Cargo.toml")"
# As in build.rs.
soname=libtenon.so.0
# What Rust's standard library needs on Linux. CUDA is loaded at run time.
system_libraries="-lutil -lrt -lpthread -lm -ldl"

# TEMPLATE DESTINATION [NAME LIBRARY]
fill() {
    sed -e "s|@VERSION@|$version|; s|@SONAME@|$soname|; s|@SYSTEM_LIBRARIES@|$system_libraries|" \
        -e "s|@NAME@|${3:-}|; s|@LIBRARY@|${4:-}|" "$crate/package/$1" >"$prefix/lib/$2"
}

umask 022
mkdir -p -- "$prefix/include" "$prefix/lib/pkgconfig" "$prefix/lib/cmake/tenon" "$prefix/share/tenon"
install -m 644 "$crate/include/tenon.h" "$prefix/include/tenon.h"
install -m 644 "$crate/package/tenon.supp" "$prefix/share/tenon/tenon.supp"
install -m 755 "$built/libtenon_capi.so" "$prefix/lib/$soname"
ln -sfn "$soname" "$prefix/lib/libtenon.so"
install -m 644 "$built/libtenon_capi.a" "$prefix/lib/libtenon.a"
fill tenon.pc.in pkgconfig/tenon.pc tenon "-L\${libdir} -ltenon"
# Given -ltenon, a linker takes the shared library even after `pkg-config --static`.
fill tenon.pc.in pkgconfig/tenon-static.pc tenon-static "-L\${libdir} -l:libtenon.a $system_libraries"
fill tenonConfig.cmake.in cmake/tenon/tenonConfig.cmake
fill tenonConfigVersion.cmake.in cmake/tenon/tenonConfigVersion.cmake
echo "installed tenon $version in $prefix"
