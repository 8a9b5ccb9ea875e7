#!/usr/bin/env python3
"""Checks that what `tenon fit` writes passes `tenon check` and gives the original's answers in ONNX Runtime.

    pip install numpy pillow onnx onnxruntime
    python tests/fitted_models.py --tenon target/release/tenon --data DIR [--models DIR]

Single layers are fitted to several targets first. For a network, a line then shows the files written, the growth in operations, the share of the convolutions' multiply-adds that is in files
for the DLA, the worst relative L2 error and the time that the fit took.
"""

from __future__ import annotations

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from agreement import RECIPES, Failure, Tensors, judge

TOLERANCE = 1e-4
MIN_SHARE = 0.95
MAX_SECONDS = 30
EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


@dataclass(frozen=True)
class Case:
    """A model under one of the folders: `examples`, `data` or `models`."""

    folder: str
    model: str
    target: str
    options: tuple[str, ...] = ()
    split: bool = False


CASES = [
    Case("examples", "road/road.onnx", "xavier@7.1"),
    Case("models", "erfnet.onnx", "xavier@6.0"),
    Case("models", "erfnet.onnx", "xavier@7.1"),
    Case("models", "erfnet.onnx", "orin@10.3"),
    Case(
        "data",
        "caffe/architectures/fcn_alexnet_deploy.prototxt",
        "xavier@7.1",
        ("--random-weights", "--output", "score_fr_21classes"),
    ),
    Case("data", "onnx/deconv_stride4.onnx", "xavier@7.1"),
    Case("models", "resnet50.onnx", "orin@10.3"),
    Case("models", "googlenet.onnx", "orin@10.3"),
    Case("models", "mobilenetv2.onnx", "orin@10.3"),
    Case("models", "yolo_nano.onnx", "orin@10.3"),
    Case("models", "yolo_nano.onnx", "xavier@7.1"),
    Case("models", "deeplabv3.onnx", "orin@10.3", split=True),
    Case("data", "onnx/deeplabv3_portrait.onnx", "orin@10.3", split=True),
    Case("data", "onnx/twinlitenet.onnx", "orin@10.3", split=True),
    Case("data", "onnx/fastestdet.onnx", "xavier@7.1", split=True),
    Case("data", "onnx/ultraface_rfb_320.onnx", "orin@10.3", split=True),
    Case(
        "data",
        "caffe/wechat_qrcode/detect.prototxt",
        "xavier@7.1",
        ("--weights", "{folder}/detect.caffemodel"),
        split=True,
    ),
    Case("data", "onnx/super_resolution.onnx", "xavier@7.1", ("--shape", "1x1x224x224")),
]


# One for each of the opsets that a fit writes: 7, 9, 11 and 13.
LAYER_TARGETS = ("xavier@5.0", "xavier@6.0", "xavier@7.1", "orin@10.3")

# Layers as exporters spell them, in ONNX's text form. Inputs after the first become seeded weights.
LAYERS = {
    "pad 100": ("x[1,3,20,16] w[4,3,11,11] b[4]", "y = Conv<strides=[4,4], pads=[100,100,100,100]>(x, w, b)"),
    "1x33 blur": ("x[1,3,4,50] w[3,1,1,33]", "y = Conv<group=3, pads=[0,16,0,16]>(x, w)"),
    "14x14 patches": ("x[1,3,56,56] w[32,3,14,14] b[32]", "y = Conv<strides=[14,14]>(x, w, b)"),
    "11x11 patches": ("x[1,3,33,33] w[8,3,11,11] b[8]", "y = Conv<strides=[11,11]>(x, w, b)"),
    "dilation 36": ("x[1,4,80,80] w[4,4,3,3]", "y = Conv<dilations=[36,36], pads=[36,36,36,36]>(x, w)"),
    "Conv over a line": ("x[1,4,50] w[4,4,3] v[2,4,3]", "a = Conv(x, w) b = Relu(a) y = Conv(b, v)"),
    "grouped deconv": (
        "x[1,20,5,6] w[20,1,4,4]",
        "y = ConvTranspose<group=20, strides=[2,2], pads=[1,1,1,1]>(x, w)",
    ),
    "spatial mean": (
        "x[2,8,13,13] w[8,5] b[5]",
        "m = ReduceMean<axes=[2,3], keepdims=0>(x) p = MatMul(m, w) y = Add(p, b)",
    ),
    "Squeeze and MatMul": (
        "x[1,8,7,7] w[8,5]",
        "m = GlobalMaxPool(x) a = Constant<value_ints=[2,3]>() s = Squeeze(m, a) y = MatMul(s, w)",
    ),
    "Flatten": ("x[2,4,5,5]", "r = Relu(x) y = Flatten(r)"),
    "rounded-up average": (
        "x[1,4,10,10]",
        "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)",
    ),
    "constants": (
        "x[1,3,8,8] m[3,1,1]",
        "c = Constant<value_float=4.0>() a = Sub(x, m) d = Div(a, c) p = Pow(d, c) y = Sub(c, p)",
    ),
    "activations": (
        "x[1,3,8,8] s[3,1,1]",
        "a = HardSwish(x) b = LeakyRelu<alpha=0.1>(a) c = PRelu(b, s) y = HardSigmoid(c)",
    ),
    "Pad": ("x[1,3,8,8]", "p = Constant<value_ints=[0,0,2,1,0,3,0,40]>() y = Pad(x, p)"),
    "Pad by reflection": ("x[1,3,8,8]", 'p = Constant<value_ints=[0,0,3,3,0,0,3,3]>() y = Pad<mode="reflect">(x, p)'),
    "Split": ("x[1,8,4,4]", "a, b = Split<axis=1>(x) c = Mean(a, b) d = Identity(c) y = Concat<axis=1>(d)"),
    "channel shuffle": (
        "x[1,8,4,4]",
        """s = Constant<value_ints=[1,2,4,4,4]>() t = Constant<value_ints=[1,8,4,4]>()
        a = Reshape(x, s) b = Transpose<perm=[0,2,1,3,4]>(a) y = Reshape(b, t)""",
    ),
    "channel Gather": ("x[1,3,4,4]", "i = Constant<value_ints=[2,1,0]>() y = Gather<axis=1>(x, i)"),
    "DepthToSpace": ("x[1,80,3,4]", 'y = DepthToSpace<blocksize=2, mode="CRD">(x)'),
    "SpaceToDepth": ("x[1,3,9,6]", "y = SpaceToDepth<blocksize=3>(x)"),
    "Resize by size": ("x[1,3,4,5]", "s = Constant<value_ints=[1,3,8,10]>() y = Resize(x, , , s)"),
    "Resize by 8": ("x[1,3,4,5]", 's = Constant<value_floats=[1.0,1.0,8.0,8.0]>() y = Resize<mode="linear">(x, , s)'),
    "Resize by 40": ("x[1,3,2,2]", "s = Constant<value_floats=[1.0,1.0,40.0,40.0]>() y = Resize(x, , s)"),
}


def layer_model(operands: str, body: str) -> onnx.ModelProto:
    inputs = ", ".join(f"float[{shape} {name}" for name, shape in (word.split("[") for word in operands.split()))
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g ({inputs}) => (float y) {{ {body} }}')
    random = np.random.default_rng(0)
    while len(model.graph.input) > 1:
        port = model.graph.input.pop()
        shape = [extent.dim_value for extent in port.type.tensor_type.shape.dim]
        weights = random.standard_normal(shape, dtype=np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, port.name))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise Failure(fault)


def call(program: str, *arguments: str | Path) -> dict[str, Any]:
    done = subprocess.run([program, *map(str, arguments), "--json"], capture_output=True, text=True, check=False)
    require(done.returncode == 0, f"`tenon {arguments[0]}` exited with {done.returncode}: {done.stderr.strip()}")
    return dict(json.loads(done.stdout))


def open_session(model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])


def run(session: onnxruntime.InferenceSession, tensors: Tensors) -> Tensors:
    names = [port.name for port in session.get_outputs()]
    results = session.run(names, {port.name: tensors[port.name] for port in session.get_inputs()})
    return dict(zip(names, results, strict=True))


def answers(model: Path, data: Path) -> tuple[Tensors, Tensors]:
    """The inputs, which are a real picture where the model was trained on such, and the outputs."""
    session, recipe = open_session(model), RECIPES.get(model.stem)
    (port,) = session.get_inputs()
    tensor = recipe.tensor(data / "images") if recipe else np.random.default_rng(0).standard_normal(port.shape)
    inputs = {port.name: np.array(tensor, dtype=np.float32, order="C")}
    return inputs, run(session, inputs)


def multiply_adds(path: Path) -> int:
    """Of a file's convolutions and deconvolutions."""
    graph = onnx.load(path).graph
    ports = [*graph.input, *graph.value_info, *graph.output]
    shapes = {port.name: [extent.dim_value for extent in port.type.tensor_type.shape.dim] for port in ports}
    shapes.update({tensor.name: list(tensor.dims) for tensor in graph.initializer})
    return sum(
        math.prod(shapes[node.output[0] if node.op_type == "Conv" else node.input[0]])
        * math.prod(shapes[node.input[1]][1:])
        for node in graph.node
        if node.op_type in ("Conv", "ConvTranspose")
    )


def check(program: str, case: Case, model: Path, data: Path, scratch: Path) -> str:
    reading = [option.format(folder=model.parent) for option in case.options]
    options = [*reading, *(["--split"] if case.split else [])]
    start = time.monotonic()
    fit = call(program, "fit", model, "--target", case.target, "-o", scratch / "fitted.onnx", *options)
    seconds = time.monotonic() - start
    require(fit["fits"] or case.split, "it does not fit wholly")
    require(seconds < MAX_SECONDS, f"the fit took {seconds:.0f} s")

    # ONNX Runtime reads no other format, so such a model's answers are those of its plain conversion.
    plain = scratch / "plain.onnx"
    if case.split or model.suffix != ".onnx":
        call(program, "convert", model, "-o", plain, *reading)
    tensors, expected = answers(model if model.suffix == ".onnx" else plain, data)
    left_out = 0
    for part in fit["parts"]:
        path = Path(part["file"])
        onnx.checker.check_model(path, full_check=True)
        if part["device"] == "dla":
            require(call(program, "check", path, "--target", case.target)["fits"], f"{path.name} does not fit")
        else:
            left_out += multiply_adds(path)
        tensors |= run(open_session(path), tensors)
    outcome = judge({name: tensors[name] for name in expected if name in tensors}, expected, TOLERANCE)
    require(outcome.fault is None, str(outcome.fault))

    share = 1 - left_out / multiply_adds(plain) if case.split else 1
    require(share >= MIN_SHARE, f"the DLA has only {share:.1%} of the multiply-adds")
    require(math.isclose(share, fit["convolution_share"]), f"the share is {share}, not {fit['convolution_share']}")
    growth = fit["operations"]["after"] / max(fit["operations"]["before"], 1) - 1
    return f"{len(fit['parts']):>5}{growth:>+12.2%}{share:>9.1%}{outcome.error:>10.1e}{seconds:>9.1f}"


def check_layer(program: str, name: str, data: Path, scratch: Path) -> str:
    onnx.save(layer_model(*LAYERS[name]), scratch / "layer.onnx")
    for target in LAYER_TARGETS:
        try:
            check(program, Case("", name, target), scratch / "layer.onnx", data, scratch)
        except Failure as failure:
            raise Failure(f"on {target}: {failure}") from failure
    return "equal on " + ", ".join(LAYER_TARGETS)


def attempt(label: str, work: Callable[[Path], str]) -> bool:
    """Prints a line, and returns whether the work passed."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            print(f"{label}{work(Path(scratch))}", flush=True)
    except (Failure, onnx.checker.ValidationError) as failure:
        print(f"{label}FAILED: {failure}", flush=True)
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tenon", required=True, metavar="PATH", help="the tenon program")
    parser.add_argument("--data", required=True, type=Path, metavar="DIR", help="holds onnx/, caffe/ and images/")
    parser.add_argument("--models", type=Path, metavar="DIR", help="holds the benchmark networks")
    parser.add_argument("--only", default="", metavar="TEXT", help="check only the models whose names hold this text")
    args = parser.parse_args()
    if args.models and not args.models.is_dir():
        parser.error(f"there is no folder {args.models}")

    onnxruntime.disable_telemetry_events()
    folders = {"examples": EXAMPLES, "data": args.data, "models": args.models}
    layers = [name for name in LAYERS if args.only in name]
    outcomes = [attempt(f"{name:<21}", partial(check_layer, args.tenon, name, args.data)) for name in layers]
    print(f"\n{'model':<21}{'target':<12}files  operations   on DLA     error  seconds")
    for case in (case for case in CASES if args.only in case.model):
        folder, label = folders[case.folder], f"{Path(case.model).stem:<21}{case.target:<12}"
        if folder is None or not folder.is_dir():
            print(f"{label}skipped: it needs --{case.folder}")
        else:
            outcomes.append(attempt(label, partial(check, args.tenon, case, folder / case.model, args.data)))
    print(f"{sum(outcomes)} passed, {len(outcomes) - sum(outcomes)} failed")
    return 0 if outcomes and all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
