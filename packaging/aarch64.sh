#!/usr/bin/env bash
# Cross-builds the `tenon` program for any Jetson from JetPack 4 on, and prints its path. It needs micromamba, with
# which it installs a toolchain from conda-forge, unless TENON_ARM_TOOLS names a folder that has one.
#
# TENON_PROFILE is cargo's profile (default: release), and CARGO_TARGET_DIR is honoured.
set -euo pipefail

# That of JetPack 4's Ubuntu 18.04.
newest_glibc=2.27
triple=aarch64-unknown-linux-gnu

fail() { printf 'error: %s\n' "$1" >&2; exit 1; }

root="$(realpath "$(dirname "$0")/..")"
profile="${TENON_PROFILE:-release}"
CARGO_TARGET_DIR="$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")"
tools="$(realpath -m "${TENON_ARM_TOOLS:-$CARGO_TARGET_DIR/aarch64-tools}")"
gnu="$tools/bin/aarch64-conda-linux-gnu"

if [ ! -x "$gnu-gcc" ]; then
    command -v micromamba >/dev/null || fail "micromamba is not installed"
    [ ! -e "$tools" ] || [ -z "$(ls -A "$tools")" ] || fail "$tools has no toolchain, and is not empty"
    # A program asks for the glibc that it was linked against, so that must be an old one.
    micromamba create -y -q -p "$tools" --override-channels -c conda-forge \
        rust=1.94.0 "rust-std-$triple=1.94.0" gcc_impl_linux-aarch64 sysroot_linux-aarch64=2.17 >&2
fi

export CARGO_TARGET_DIR CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER="$gnu-gcc"
# GCC's built-in rules, since conda-forge's make a program look for its libraries in the toolchain's folder.
mkdir -p "$CARGO_TARGET_DIR"
"$gnu-gcc" -dumpspecs >"$CARGO_TARGET_DIR/aarch64.specs"
PATH="$tools/bin:$PATH" cargo rustc --locked --manifest-path "$root/Cargo.toml" -p tenon-cli --bin tenon \
    --profile "$profile" --target "$triple" -- -C "link-arg=-specs=$CARGO_TARGET_DIR/aarch64.specs"
if [ "$profile" = dev ]; then folder=debug; else folder="$profile"; fi
program="$CARGO_TARGET_DIR/$triple/$folder/tenon"

[[ "$("$gnu-readelf" --dynamic "$program")" != *PATH* ]] || fail "$program names a folder of this machine"
needed="$("$gnu-readelf" --version-info "$program" | sed -n 's/.*Name: GLIBC_\([0-9][0-9.]*\).*/\1/p' | sort -V | tail -n 1)"
[ -n "$needed" ] || fail "$program names no version of glibc"
printf '%s\n' "$needed" "$newest_glibc" | sort -CV || fail "$program needs glibc $needed, but JetPack 4 has $newest_glibc"
printf 'It needs glibc %s or later.\n' "$needed" >&2
printf '%s\n' "$program"
