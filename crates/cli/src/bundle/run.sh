#!/bin/sh
# Builds and runs this folder's network with the board's own trtexec, and keeps all that it shows under results/.
#
#   sh run.sh            the whole network
#   sh run.sh 12 30      those prefixes of it; prefixes.txt gives the last layer of each
#   sh run.sh all        the whole network and every prefix
#
# TRTEXEC names the trtexec to use. TRTEXEC_FLAGS adds flags to each build, such as --workspace=1024.
# Exit status: 0 all ran, 1 a build or a run failed, 2 bad usage or a damaged folder, 3 no trtexec.
set -fu
unset CDPATH

id=@ID@
model_bytes=@MODEL_BYTES@
body_start=@BODY_START@
build_flags='@BUILD_FLAGS@'
run_flags='@RUN_FLAGS@'

stop() {
    printf 'error: %s\n' "$2" >&2
    exit "$1"
}

# Sets the columns of one line of prefixes.txt.
look_up() {
    while read -r name body_bytes inputs input_formats layer; do
        [ "$name" = "$1" ] && [ "$name" != '#' ] && return 0
    done <prefixes.txt
    return 1
}

# Prints a label, and on the same line whatever a command says.
fact() {
    label=$1
    shift
    printf '%s: %s\n' "$label" "$("$@" 2>/dev/null </dev/null | tr '\000\t\n' '   ')"
}

versions() {
    fact module cat /proc/device-tree/model
    fact l4t head -n 1 /etc/nv_tegra_release
    fact tensorrt sed -n '1s/.*\[TensorRT v\([0-9]*\)\].*/\1/p' "$1"
    fact packages dpkg-query -W nvidia-l4t-core 'libnvinfer[0-9]*'
    fact kernel uname -r
    fact power nvpmodel -q
    fact trtexec printf %s "$trtexec"
    fact date date -u
}

# The engine is saved and loaded again, as it would be in a product: some faults show only then.
# The status names the stage that has begun, so that it stays true if the board hangs or restarts.
build_and_run() {
    echo "$id build" >"$out/status"
    model=model.onnx
    if [ "$name" != whole ]; then
        model=work/prefix.onnx
        { cat "prefixes/$name.head" && tail -c "+$body_start" model.onnx | head -c "$body_bytes"; } >"$model" ||
            stop 2 "prefix $name cannot be put together; copy the folder again, and check the free space"
    fi
    set -- "--loadInputs=$inputs" $run_flags
    [ "$input_formats" = - ] && formats= || formats=--inputIOFormats=$input_formats
    "$trtexec" "--onnx=$model" $build_flags $formats --saveEngine=work/engine "$@" ${TRTEXEC_FLAGS:-} \
        >"$out/build.log" 2>&1 </dev/null
    versions "$out/build.log" >"$out/versions.txt"
    [ -s work/engine ] || return 1

    echo "$id run" >"$out/status"
    "$trtexec" --loadEngine=work/engine "$@" "--exportOutput=$out/output.json" >"$out/run.log" 2>&1 </dev/null &&
        [ -s "$out/output.json" ] && echo "$id done" >"$out/status"
}

trtexec=$(command -v "${TRTEXEC:-trtexec}") || trtexec=${TRTEXEC:-/usr/src/tensorrt/bin/trtexec}
[ -f "$trtexec" ] && [ -x "$trtexec" ] || stop 3 "no trtexec is found; set TRTEXEC to its path"
case $trtexec in
/*) ;;
*) trtexec=$PWD/$trtexec ;;
esac

cd -- "$(dirname -- "$0")" || exit 2
[ -f prefixes.txt ] && [ -f model.onnx ] && [ $(($(wc -c <model.onnx))) -eq "$model_bytes" ] ||
    stop 2 "model.onnx or prefixes.txt is missing or cut short; copy the whole folder again"
[ $# -gt 0 ] || set -- whole
[ "$*" != all ] || set -- $(sed '/^#/d; s/ .*//' prefixes.txt)
for wanted; do
    look_up "$wanted" || stop 2 "there is no prefix '$wanted'; give numbers from prefixes.txt, whole, or all"
done

status=0
for wanted; do
    look_up "$wanted"
    out=results/$name
    rm -rf work "$out" && mkdir -p work "$out" || stop 2 "this folder cannot be written"
    printf '%s, up to the layer %s: ' "$name" "$layer"
    if build_and_run; then
        echo done
    else
        echo "FAILED; the log is in $out"
        status=1
    fi
    rm -rf work
done
echo "Copy results/ back into the bundle's folder, and give that folder to \`tenon compare\`."
exit "$status"
