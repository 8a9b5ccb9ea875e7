#!/usr/bin/env python3
"""Checks that what `tenon fit` writes passes `tenon check` and gives the original's answers in ONNX Runtime.

    pip install numpy pillow onnx onnxruntime
    python tests/fitted_models.py --tenon target/release/tenon --data DIR [--models DIR]

A line shows the files written, the growth in operations, the share of the convolutions' multiply-adds that is in files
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
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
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
    Case("data", "onnx/super_resolution.onnx", "xavier@7.1", ("--shape", "1x1x224x224")),
]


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
    options = [*case.options, *(["--split"] if case.split else [])]
    start = time.monotonic()
    fit = call(program, "fit", model, "--target", case.target, "-o", scratch / "fitted.onnx", *options)
    seconds = time.monotonic() - start
    require(fit["fits"] or case.split, "it does not fit wholly")
    require(seconds < MAX_SECONDS, f"the fit took {seconds:.0f} s")

    # ONNX Runtime reads no other format, so such a model's answers are those of its plain conversion.
    plain = scratch / "plain.onnx"
    if case.split or model.suffix != ".onnx":
        call(program, "convert", model, "-o", plain, *case.options)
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
    growth = fit["operations"]["after"] / fit["operations"]["before"] - 1
    return f"{len(fit['parts']):>5}{growth:>+12.2%}{share:>9.1%}{outcome.error:>10.1e}{seconds:>9.1f}"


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
    print(f"{'model':<21}{'target':<12}files  operations   on DLA     error  seconds")
    passed = failed = skipped = 0
    for case in (case for case in CASES if args.only in case.model):
        folder = folders[case.folder]
        if folder is None or not folder.is_dir():
            verdict, skipped = f"skipped: it needs --{case.folder}", skipped + 1
        else:
            try:
                with tempfile.TemporaryDirectory() as scratch:
                    verdict, passed = check(args.tenon, case, folder / case.model, args.data, Path(scratch)), passed + 1
            except (Failure, onnx.checker.ValidationError) as failure:
                verdict, failed = f"FAILED: {failure}", failed + 1
        print(f"{Path(case.model).stem:<21}{case.target:<12}{verdict}", flush=True)
    print(f"{passed} passed, {failed} failed, {skipped} skipped")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
