#!/usr/bin/env python3
"""Checks that tenon's engines give ONNX Runtime's answers on real networks.

    pip install numpy pillow onnxruntime
    python tests/agreement.py --tenon target/release/tenon --data DIR [--models DIR] [--variant cuda:fp16 ...]

Each model is built, saved and run once per variant. Every output must have ONNX Runtime's name, shape and type, and a
relative L2 error within the tolerance of its precision. A line shows a model's worst error under each variant.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from PIL import Image, ImageDraw

Tensors = dict[str, NDArray[Any]]

TOLERANCES = {"fp32": 1e-4, "fp16": 5e-3}
INSTRUCTION_SETS = ("portable", "neon", "avx2", "avx512")
ELEMENT_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}
TIME_LIMIT_SECONDS = 900
DIGIT = "mnist/7_00000.pgm"


@dataclass(frozen=True)
class Recipe:
    """How a picture becomes an input: (pixel - mean) / divisor, in NCHW."""

    picture: str
    height: int
    width: int
    channels: str = "RGB"
    mean: float | tuple[float, ...] = 0
    divisor: float | tuple[float, ...] = 1
    crop: tuple[int, int, int, int] | None = None
    resampling: Image.Resampling = Image.Resampling.BILINEAR

    def tensor(self, images: Path) -> NDArray[Any]:
        picture = open_picture(images, self.picture).convert("L" if self.channels == "grey" else "RGB")
        picture = picture.crop(self.crop).resize((self.width, self.height), self.resampling)
        pixels = np.atleast_3d(np.asarray(picture, dtype=np.float32))
        if self.channels == "BGR":
            pixels = pixels[..., ::-1]
        return np.asarray((pixels - self.mean) / self.divisor).transpose(2, 0, 1)[np.newaxis]


RECIPES = {
    "deconv_stride4": Recipe("chelsea.png", 128, 128),
    "deeplabv3_portrait": Recipe("astronaut.png", 513, 513, "RGB", 127.5, 127.5),
    "fastestdet": Recipe("astronaut.png", 352, 352, "BGR", 0, 255),
    "mnist_cntk": Recipe(DIGIT, 28, 28, "grey", 255, -255),
    "ppocr_cls": Recipe("two_lines.png", 48, 192, "BGR", 127.5, 127.5, crop=(20, 30, 470, 90)),
    "ppocrv3_det": Recipe("two_lines.png", 192, 640, "BGR", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "prisma_portrait": Recipe("astronaut.png", 256, 256, "RGB", 0, 255),
    "squeezenet_fp16": Recipe("chelsea.png", 224, 224, "BGR", (104, 117, 123)),
    "super_resolution": Recipe("astronaut.png", 224, 224, "grey", 0, 255, resampling=Image.Resampling.BOX),
    "twinlitenet": Recipe("highway.jpg", 360, 640, "RGB", 0, 255),
    "ultraface_rfb_320": Recipe("astronaut.png", 240, 320, "RGB", 127, 128),
    "yunet_n_dynamic": Recipe("astronaut.png", 512, 512, "BGR"),
}


def open_picture(images: Path, name: str) -> Image.Image:
    if name != DIGIT or (images / name).exists():
        return Image.open(images / name)
    # The folder of digits is optional, and a drawn seven serves as well.
    digit = Image.new("L", (28, 28), 255)
    ImageDraw.Draw(digit).line([(6, 8), (20, 8), (12, 24)], fill=0, width=3)
    return digit


@dataclass(frozen=True)
class Case:
    model: Path
    # None asks for seeded noise.
    make_input: Callable[[], NDArray[Any]] | None = None


@dataclass(frozen=True)
class Variant:
    device: str
    precision: str
    isa: str | None = None

    def __str__(self) -> str:
        return ":".join(filter(None, (self.device, self.precision, self.isa)))


def parse_variant(text: str) -> Variant:
    parts = text.split(":")
    if len(parts) not in (2, 3) or parts[1] not in TOLERANCES:
        raise argparse.ArgumentTypeError("write DEVICE:PRECISION[:ISA], such as cpu:fp32:avx2 or cuda:fp16")
    return Variant(*parts)


class Failure(Exception):
    """tenon refused the work, or gave outputs of the wrong form."""


@dataclass(frozen=True)
class Outcome:
    error: float | None
    fault: str | None


@dataclass(frozen=True)
class Tenon:
    program: str
    threads: int

    def call(self, *arguments: str | Path) -> dict[str, Any]:
        command = [self.program, *map(str, arguments), "--threads", str(self.threads), "--json"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=TIME_LIMIT_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as cause:
            raise Failure(str(cause)) from cause
        if done.returncode != 0:
            raise Failure(f"`tenon {arguments[0]}` exited with {done.returncode}: {done.stderr.strip()}")
        return dict(json.loads(done.stdout))

    def instruction_sets(self) -> list[str]:
        """A cap that the CPU cannot reach gives a lower target, so the distinct targets are those that run here."""
        model = Path(__file__).resolve().parent.parent / "examples" / "road" / "road.onnx"
        with tempfile.TemporaryDirectory() as scratch:
            build = partial(self.call, "build", model, "-o", Path(scratch, "probe.engine"), "--no-self-test")
            return list(dict.fromkeys(build("--isa", isa)["target"] for isa in INSTRUCTION_SETS))

    def infer(self, model: Path, variant: Variant, inputs: Tensors) -> Tensors:
        with tempfile.TemporaryDirectory() as scratch:
            engine, saved = Path(scratch, "model.engine"), Path(scratch, "outputs.npz")
            options = ["--device", variant.device, "--precision", variant.precision]
            options += ["--isa", variant.isa] if variant.isa else []
            files = []
            for index, (name, tensor) in enumerate(inputs.items()):
                path = Path(scratch, f"{index}.npy")
                np.save(path, tensor)
                files.append(f"--input={name}={path}")
                options += [f"--shape={name}={'x'.join(map(str, tensor.shape))}"] if tensor.ndim else []
            self.call("build", model, "-o", engine, *options)
            target = self.call("run", engine, *files, "--save", saved, *options)["target"]
            if variant.isa not in (None, target):
                raise Failure(f"{variant.isa} cannot run here, and tenon used {target}")
            with np.load(saved) as outputs:
                return dict(outputs)


def run_onnxruntime(case: Case, threads: int) -> tuple[Tensors, Tensors]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(str(case.model), options, providers=["CPUExecutionProvider"])
    random = np.random.default_rng(0)
    inputs: Tensors = {}
    for port in session.get_inputs():
        shape = [extent if isinstance(extent, int) else 1 for extent in port.shape]
        values = case.make_input() if case.make_input else random.standard_normal(shape)
        dtype = ELEMENT_TYPES.get(port.type, port.type.removeprefix("tensor(").removesuffix(")"))
        inputs[port.name] = np.array(values, dtype=dtype, order="C")
    names = [port.name for port in session.get_outputs()]
    return inputs, dict(zip(names, session.run(names, inputs), strict=True))


def relative_error(found: NDArray[Any], expected: NDArray[Any]) -> float:
    """Infinite where there is no number to give, so that NaN never passes."""
    reference = expected.astype(np.float64).ravel()
    distance = float(np.linalg.norm(found.astype(np.float64).ravel() - reference))
    size = float(np.linalg.norm(reference))
    if distance == 0:
        return 0.0
    return distance / size if math.isfinite(distance) and size > 0 else math.inf


def judge(found: Tensors, expected: Tensors, tolerance: float) -> Outcome:
    def forms(tensors: Tensors) -> dict[str, str]:
        return {name: f"{tensor.dtype}{list(tensor.shape)}" for name, tensor in tensors.items()}

    if forms(found) != forms(expected):
        return Outcome(None, f"the outputs are {forms(found)}, not {forms(expected)}")
    error, name = max((relative_error(found[name], expected[name]), name) for name in expected)
    return Outcome(error, None if error <= tolerance else f"`{name}` is off by {error:.2e}, above {tolerance:.0e}")


def check(tenon: Tenon, variants: list[Variant], case: Case) -> list[Outcome]:
    try:
        inputs, expected = run_onnxruntime(case, tenon.threads)
    except Exception as cause:  # noqa: BLE001 (ONNX Runtime's errors share no narrower base)
        return [Outcome(None, f"there is no answer to compare with: {cause}")] * len(variants)
    is_half = any(tensor.dtype == np.float16 for tensor in inputs.values())

    def outcome(variant: Variant) -> Outcome:
        tolerance = TOLERANCES["fp16" if is_half else variant.precision]
        try:
            return judge(tenon.infer(case.model, variant, inputs), expected, tolerance)
        except Failure as failure:
            return Outcome(None, str(failure))

    return [outcome(variant) for variant in variants]


def find_cases(data: Path, models: Path | None) -> list[Case]:
    cases = []
    if (data / "onnx").is_dir():
        for name, recipe in RECIPES.items():
            cases.append(Case(data / "onnx" / f"{name}.onnx", partial(recipe.tensor, data / "images")))
    else:
        print(f"skipped the {len(RECIPES)} trained models: {data / 'onnx'} is missing")
    if models:
        paths = sorted(models.glob("*.onnx"))
        if not paths:
            raise Failure(f"there are no .onnx files in {models}")
        cases += map(Case, paths)
    return cases


def print_table(tenon: Tenon, cases: list[Case], variants: list[Variant], jobs: int) -> list[str]:
    """Returns the faults."""
    first = max(len(case.model.stem) for case in cases)
    width = 2 + max(len("FAIL 1.0e-00"), *(len(str(variant)) for variant in variants))
    print(" " * first + "".join(f"{variant!s:>{width}}" for variant in variants), flush=True)
    faults = []
    with ThreadPoolExecutor(jobs) as pool:
        for case, outcomes in zip(cases, pool.map(partial(check, tenon, variants), cases), strict=True):
            line = f"{case.model.stem:{first}}"
            for variant, outcome in zip(variants, outcomes, strict=True):
                cell = ["FAIL"] if outcome.fault else []
                cell += [] if outcome.error is None else [f"{outcome.error:.1e}"]
                line += f"{' '.join(cell):>{width}}"
                faults += [f"{case.model.stem} on {variant}: {outcome.fault}"] if outcome.fault else []
            print(line, flush=True)
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tenon", required=True, metavar="PATH", help="the tenon program")
    parser.add_argument("--data", required=True, type=Path, metavar="DIR", help="holds onnx/ and images/")
    parser.add_argument("--models", type=Path, metavar="DIR", help="further .onnx files, which are run on seeded noise")
    parser.add_argument(
        "--variant",
        action="append",
        type=parse_variant,
        metavar="DEVICE:PRECISION[:ISA]",
        help="repeatable; by default cpu:fp32 under each instruction set that runs here, and cpu:fp16",
    )
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="models to check at once")
    args = parser.parse_args()
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")

    onnxruntime.disable_telemetry_events()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    tenon = Tenon(args.tenon, max(1, min(cores, 16) // args.jobs))
    try:
        cases = find_cases(args.data, args.models)
        variants: list[Variant] = args.variant or []
        if cases and not variants:
            variants = [*(Variant("cpu", "fp32", isa) for isa in tenon.instruction_sets()), Variant("cpu", "fp16")]
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 2
    faults = print_table(tenon, cases, variants, args.jobs) if cases else []
    for fault in faults:
        print(fault)
    print(f"{len(cases) * len(variants) - len(faults)} passed, {len(faults)} failed")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
