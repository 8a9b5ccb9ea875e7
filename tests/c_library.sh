#!/usr/bin/env bash
# Installs the C library, and uses it as an application would: through CMake and pkg-config, shared and static, and
# under valgrind.
#
#     apt-get install cmake make g++ pkg-config valgrind
#     cargo build --release
#     tests/c_library.sh target/release
set -euo pipefail

fail() { printf 'FAILED: %s\n' "$1" >&2; exit 1; }
stage() { printf '%s (at %d s)\n' "$1" "$SECONDS"; }

[ $# = 1 ] || fail "give the folder in which cargo left the libraries, such as target/release"
for tool in cmake make cc c++ nm readelf pkg-config valgrind; do
    command -v "$tool" >/dev/null || fail "$tool is not installed"
done
built="$(realpath "$1")"
root="$(realpath "$(dirname "$0")/..")"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
example="$root/examples/cpp"
model="$root/examples/road/road.onnx"
warnings=(-Wall -Wextra -Wpedantic -Werror)

stage "Installing, and moving the prefix"
"$root/crates/capi/install.sh" "first place" "$built"
mv "first place" prefix
export PKG_CONFIG_LIBDIR="$scratch/prefix/lib/pkgconfig"

stage "The header is plain C, and names exactly the exported symbols"
cc -std=c99 "${warnings[@]}" -fsyntax-only -x c prefix/include/tenon.h
cc -E -P -x c prefix/include/tenon.h | grep -oE '\btenon_[a-z_]+\(' | tr -d '(' | sort >declared
nm -D --defined-only --format=posix prefix/lib/libtenon.so | cut -d' ' -f1 | sort >exported
diff declared exported || fail "the header (<) and the library (>) differ"

stage "The manual's C compiles"
awk '/^```/ { if (inside) exit; inside = $0 == "```c"; next } inside' "$root/docs/c.md" >manual.c
cc -std=c99 "${warnings[@]}" -Iprefix/include -c manual.c

stage "The programs of each release pass"
for program in "$root"/tests/promises/*/program.c; do
    rm -rf release
    cp -r "$(dirname "$program")" release
    cc -std=c99 "${warnings[@]}" -Iprefix/include "$program" -Lprefix/lib -ltenon -Wl,-rpath,"$scratch/prefix/lib" -o frozen
    (cd release && ../frozen) || fail "$program no longer passes"
done

stage "Building the example"
for static in OFF ON; do
    cmake -S "$example" -B "cmake-$static" -DCMAKE_PREFIX_PATH="$scratch/prefix" -DSTATIC_TENON=$static >/dev/null
    cmake --build "cmake-$static" >/dev/null
done
read -ra flags < <(pkg-config --cflags tenon)
c++ -std=c++11 "${warnings[@]}" "${flags[@]}" -c "$example/segment.cpp"
for package in tenon tenon-static; do
    read -ra flags < <(pkg-config --libs "$package")
    c++ segment.o "${flags[@]}" -Wl,-rpath,"$scratch/prefix/lib" -o "with-$package"
done

# PROGRAM NEEDS, where NEEDS is how often it must name the shared library.
check_program() {
    [ "$(readelf -d "$1" | grep -c 'NEEDED.*libtenon\.so\.0')" = "$2" ] || fail "$1 is linked in the wrong way"
    rm -rf results
    mkdir results
    "$1" "$model" results >output 2>errors || fail "$1 stopped: $(cat errors)"
    [ ! -s errors ] || fail "the library printed: $(cat errors)"
    [ "$(head -n 1 output)" = "tenon $(pkg-config --modversion tenon)" ] || fail "the versions differ"
    grep -qE '^as painted: (9[0-9]|100)%' output || fail "the scene is segmented wrongly: $(cat output)"
    grep -q '^refused: ' output || fail "no layer was refused"
    grep -q '"fits":false' results/check.json || fail "the check found nothing"
    grep -q '"fits":true' results/fit.json && [ -s results/road_dla.onnx ] || fail "the network was not fitted"
    [ ! -f first_output ] || diff first_output output || fail "$1 gives other answers"
    cp output first_output
}

stage "Running it"
check_program cmake-OFF/segment 1
check_program cmake-ON/segment 0
check_program ./with-tenon 1
check_program ./with-tenon-static 0

stage "Under valgrind, to its end and to an error"
# Valgrind runs one thread at a time, so threads that spin need fair turns.
memcheck=(valgrind --quiet --error-exitcode=99 --leak-check=full "--errors-for-leak-kinds=definite,indirect,possible"
    --fair-sched=yes --num-callers=20 --suppressions=prefix/share/tenon/tenon.supp)
export RAYON_NUM_THREADS=2
"${memcheck[@]}" cmake-OFF/segment "$model" results threads 2 >/dev/null || fail "valgrind found faults"
status=0
"${memcheck[@]}" cmake-ON/segment "$model" results precision half >/dev/null 2>errors || status=$?
[ $status = 1 ] && grep -q 'is not a precision' errors || fail "a bad setting gave status $status: $(cat errors)"

stage "Passed"
