#!/usr/bin/env bash
# Installs tenon outside the checkout in each way that the manual gives, and runs the README's main job with it.
#
#     tests/packages.sh [wheel] [pip] [cargo] [aarch64]      (default: all four)
#
# wheel    builds the wheel, installs it, and runs python/tests, with the Ray example
# pip      `pip install` from a git URL, which takes the last commit
# cargo    `cargo install --git`, likewise
# aarch64  packaging/aarch64.sh, and its program under qemu-aarch64 with an old glibc
#
# TENON_PROFILE is cargo's profile (default: release). All stages but cargo share CARGO_TARGET_DIR (default: target).
set -euo pipefail

fail() { printf 'FAILED: %s\n' "$1" >&2; exit 1; }
stage() { printf '%s (at %d s)\n' "$1" "$SECONDS"; }

root="$(realpath "$(dirname "$0")/..")"
CARGO_TARGET_DIR="$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")"
TENON_ARM_TOOLS="$(realpath -m "${TENON_ARM_TOOLS:-$CARGO_TARGET_DIR/aarch64-tools}")"
export CARGO_TARGET_DIR TENON_ARM_TOOLS TENON_PROFILE="${TENON_PROFILE:-release}" PIP_DISABLE_PIP_VERSION_CHECK=1
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp "$root"/examples/road/{road.onnx,road.png,labels.txt} .

# PROGRAM..., which may start with an emulator.
main_job() {
    rm -f mask.png
    "$@" run road.onnx --input road.png --labels labels.txt --mask mask.png >output || fail "the main job stopped"
    [ "$(head -c 4 mask.png | tail -c 3)" = PNG ] || fail "no mask was written"
    # The shares of road_truth.png, to within a point or so.
    for share in '3[78]\.[0-9]+% +sky' '(29|30)\.[0-9]+% +verge' '1[56]\.[0-9]+% +road' '1[34]\.[0-9]+% +vehicle'; do
        grep -qE "$share" output || fail "the picture is segmented wrongly: $(cat output)"
    done
}

# A copy, so that nothing depends on the files that git does not track.
clone() {
    # The last commit would be tested in their place, and its build taken for theirs in the shared target folder.
    git -C "$root" diff --quiet HEAD || fail "commit the changes first"
    [ -d tenon.git ] || git clone --quiet --bare "$root" tenon.git
}

test_wheel() {
    # Kept between runs, since PyO3 is compiled again for each new interpreter, and Ray is large.
    local tools="$CARGO_TARGET_DIR/wheel-tools"
    [ -d "$tools" ] || python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet --no-compile -r "$root/python/tests/requirements.txt"
    (cd "$root" && "$tools/bin/maturin" build -i "$tools/bin/python" --profile "$TENON_PROFILE" --out "$scratch/dist")
    local wheels=(dist/tenon_rt-*-abi3-manylinux*.whl)
    [ -f "${wheels[0]}" ] || fail "there is no abi3 wheel for manylinux: $(ls dist)"
    [ "$(python3 -m zipfile -l "${wheels[0]}" | awk '$NF > 1e6' | grep -vc '^File Name')" = 1 ] ||
        fail "the wheel must hold exactly one program or library"

    python3 -m venv wheel
    wheel/bin/pip install --quiet --no-compile "${wheels[0]}[cuda]"
    main_job wheel/bin/tenon
    # The tests' own needs are added only now, so that the main job cannot have leant on them.
    local site='import sysconfig; print(sysconfig.get_path("purelib"))'
    "$tools/bin/python" -c "$site" >"$(wheel/bin/python -c "$site")/tools.pth"
    wheel/bin/python -B -m pytest -q -rs --durations=3 -p no:cacheprovider "$root/python/tests"
}

test_pip() {
    clone
    python3 -m venv pip
    MATURIN_PEP517_ARGS="--profile $TENON_PROFILE" pip/bin/pip install --quiet --no-cache-dir "git+file://$scratch/tenon.git"
    main_job pip/bin/tenon
    pip/bin/python -c 'import tenon; assert tenon.Network("road.onnx").outputs[0].name == "scores"'
}

test_cargo() {
    clone
    # In the shared folder, cargo can take the build of an earlier commit for this one's.
    cargo install --quiet --locked --git "file://$scratch/tenon.git" --profile "$TENON_PROFILE" --root cargo \
        --target-dir "$scratch/target" tenon-cli
    main_job cargo/bin/tenon
}

test_aarch64() {
    command -v qemu-aarch64 >/dev/null || fail "qemu-aarch64 is not installed"
    cp "$("$root/packaging/aarch64.sh")" tenon-aarch64
    # Ubuntu has libgcc_s, but the toolchain keeps it outside its system root.
    local gcc="$TENON_ARM_TOOLS/bin/aarch64-conda-linux-gnu-gcc"
    mkdir libraries
    cp "$("$gcc" -print-file-name=libgcc_s.so.1)" libraries
    # The CPU of the oldest Jetsons, and a glibc that is older than theirs.
    local jetson=(qemu-aarch64 -cpu cortex-a57 -L "$TENON_ARM_TOOLS/aarch64-conda-linux-gnu/sysroot"
        -E LD_LIBRARY_PATH="$scratch/libraries")
    main_job "${jetson[@]}" ./tenon-aarch64

    "$gcc" -shared -fPIC "$root/tests/old_driver.c" -o libraries/libcuda.so.1
    local status=0
    "${jetson[@]}" ./tenon-aarch64 run road.onnx --input road.png --device cuda 2>errors || status=$?
    [ $status = 3 ] && grep -q 'CUDA 10.2' errors && grep -q 'JetPack 5' errors ||
        fail "JetPack 4's driver gave status $status: $(cat errors)"
}

[ $# != 0 ] || set -- wheel pip cargo aarch64
for name; do
    declare -F "test_$name" >/dev/null || fail "there is no stage named $name"
done
for name; do
    stage "$name"
    "test_$name"
done
stage "Passed"
