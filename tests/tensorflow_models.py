#!/usr/bin/env python3
"""Checks that frozen TensorFlow graphs and UFF files give their recorded answers. TensorFlow is not needed.

pip install numpy pillow
python tests/tensorflow_models.py --tenon target/release/tenon --data DIR
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[Any]

TIME_LIMIT_SECONDS = 600


class Failure(Exception):
    """tenon refused the work, or gave a wrong answer."""


def require(holds: object, fault: str) -> None:
    if not holds:
        raise Failure(fault)


def near(what: str, found: float, recorded: float, tolerance: float) -> str:
    require(abs(found - recorded) <= tolerance, f"{what} is {found:.6g}, but {recorded} was recorded")
    return f"{what} {found:.6g}"


@dataclass(frozen=True)
class Tenon:
    program: str
    scratch: Path

    def call(self, *arguments: str | Path) -> dict[str, Any]:
        command = [self.program, *map(str, arguments), "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=TIME_LIMIT_SECONDS)
        require(done.returncode == 0, f"exit status {done.returncode}: {done.stderr.strip()}")
        return json.loads(done.stdout)

    def run(self, model: Path, tensor: Array, *options: str | Path) -> dict[str, Array]:
        given, saved = self.scratch / "input.npy", self.scratch / "outputs.npz"
        np.save(given, np.ascontiguousarray(tensor))
        self.call("run", model, "--input", given, "--save", saved, *shape_option(tensor), *options)
        with np.load(saved) as outputs:
            return dict(outputs)

    def graph(self, model: Path, tensor: Array) -> str:
        return self.call("inspect", model, "--graph", *shape_option(tensor))["graph"]


def shape_option(tensor: Array) -> list[str]:
    return ["--shape", "x".join(map(str, tensor.shape))]


def stretched(path: Path, height: int, width: int) -> Array:
    """RGB pixels, resized as the recorded answers' were: linearly, with no smoothing first."""
    pixels = np.asarray(Image.open(path).convert("RGB"), dtype=np.float64)
    for axis, size in enumerate((height, width)):
        extent = pixels.shape[axis]
        positions = np.clip((np.arange(size) + 0.5) * extent / size - 0.5, 0, extent - 1)
        below, above = (pixels.take(pick(positions).astype(int), axis) for pick in (np.floor, np.ceil))
        pixels = below + (above - below) * (positions % 1).reshape(-1, *[1] * (2 - axis))
    return np.floor(pixels + 0.5).astype(np.uint8)[np.newaxis]


def check_layout(graph: str) -> None:
    """A transpose of a picture may only read an input or make an output, apart from a cast."""
    nodes = re.findall(r"^(%\S+) = (\w+)\S* (%\S+)?.*: \w+\[([\d,]*)\]$", graph, re.MULTILINE)
    edges = set(re.findall(r"^output \S+ (%\S+)$", graph, re.MULTILINE))
    for name, op, operand, _ in nodes:
        if op == "input" or (op == "cast" and operand in edges):
            edges.add(name)
    for name, op, operand, shape in nodes:
        # With more than four axes, it is the middle of a DepthToSpace.
        is_inside = op == "transpose" and shape.count(",") <= 3 and not {name, operand} & edges
        require(not is_inside, f"the transpose {name} remains inside the network")
    require(any(op == "conv" for _, op, _, _ in nodes), "the graph's text was not understood")


def unet(name: str, tenon: Tenon, data: Path) -> str:
    model, picture = data / "tensorflow" / name, stretched(data / "images/astronaut.png", 256, 256) / np.float32(255)
    scores = tenon.run(model, picture)["output/BiasAdd"]
    require(scores.shape == (1, 256, 256, 3), f"the output is {scores.shape}")
    check_layout(tenon.graph(model, picture))
    return near("% not class 0", 100 * np.mean(scores.argmax(-1) != 0), 16.34, 0.05)


def deeplab(tenon: Tenon, data: Path) -> str:
    model, picture = data / "tensorflow/deeplabv3_portrait.pb", stretched(data / "images/astronaut.png", 513, 513)
    labels = tenon.run(model, picture)["SemanticPredictions"]
    require(labels.shape == (1, 513, 513) and labels.dtype == np.int32, f"the output is {labels.dtype} {labels.shape}")
    graph = tenon.graph(model, picture)
    check_layout(graph)
    dilated = graph.count("dilation:")
    require(dilated == 10 and "SpaceToBatchND" not in graph, f"{dilated} of the 10 dilated convolutions were found")
    return near("% ones", 100 * np.mean(labels == 1), 53.44, 0.05)


def enlarger(name: str, factor: int, decibels: float, mean: float, tenon: Tenon, data: Path) -> str:
    grey = np.asarray(Image.open(data / "images/astronaut.png").convert("L")) / np.float32(255)
    small = grey.reshape(1, 512 // factor, factor, 512 // factor, factor, 1).mean((2, 4))
    large = tenon.run(data / "tensorflow" / name, small)["NCHW_output"]
    require(large.shape == (1, 1, 512, 512), f"the output is {large.shape}")
    check_layout(tenon.graph(data / "tensorflow" / name, small))
    found = -10 * np.log10(np.mean((large.clip(0, 1) - grey) ** 2))
    return f"{near('dB', found, decibels, 0.02)}, {near('mean', large.mean(), mean, 1e-4)}"


def digits(tenon: Tenon, data: Path) -> str:
    files = sorted((data / "images/mnist").glob("*.pgm"))
    if not files:
        return "skipped: there are no digits"
    rows = np.stack([(255 - np.asarray(Image.open(file), dtype=np.float32).ravel()) / 255 for file in files])
    guesses = tenon.run(data / "tensorflow/mnist_dense.pb", rows)["Softmax"].argmax(-1)
    return near("right", np.sum(guesses == [int(file.name[0]) for file in files]), 92, 0)


def policy(name: str, tenon: Tenon, data: Path) -> str:
    states = np.stack([np.zeros(67), np.linspace(-1, 1, 67)]).astype(np.float32)
    actions = tenon.run(data / "tensorflow" / name, states)["policy/output"]
    return near("error", np.abs(actions - [[0.043241, 0.823213], [-0.999654, 0.999966]]).max(), 0, 2e-6)


def elu(tenon: Tenon, data: Path) -> str:
    given, recorded = (np.load(data / f"layers/layer_elu_{end}.npy").transpose(0, 2, 3, 1) for end in ("in", "out"))
    found = tenon.run(data / "layers/layer_elu_model.pb", given)["elu"]
    require(found.shape == recorded.shape, f"the output is {found.shape}")
    return near("error", np.abs(found - recorded).max(), 0, 1e-5)


def enet(tenon: Tenon, data: Path) -> str:
    try:
        tenon.run(data / "tensorflow/enet.pb", np.zeros((1, 360, 480, 3), np.float32))
    except Failure as refusal:
        require(re.match("exit status 2: .*frozen with dropout on", str(refusal), re.DOTALL), str(refusal))
        return "refused, because dropout is on"
    raise Failure("it ran, although its answers are random")


Cases = dict[str, Callable[[Tenon, Path], str]]

CASES: Cases = {
    "unet_person.pb": partial(unet, "unet_person.pb"),
    "unet_person.uff": partial(unet, "unet_person.uff"),
    "deeplabv3_portrait.pb": deeplab,
    "fsrcnn_x2.pb": partial(enlarger, "fsrcnn_x2.pb", 2, 32.09, 0.45243),
    "espcn_x4.pb": partial(enlarger, "espcn_x4.pb", 4, 25.93, 0.45221),
    "mnist_dense.pb": digits,
    "ppo_policy.pb": partial(policy, "ppo_policy.pb"),
    "ppo_policy.uff": partial(policy, "ppo_policy.uff"),
    "layer_elu_model.pb": elu,
    "enet.pb": enet,
}


def run_cases(description: str | None, cases: Cases, benchmark_cases: Cases | None = None) -> int:
    """Reads the command line, prints a line for each case, and returns the exit status.

    A case is given the folder of data, or if it is among `benchmark_cases`, that of the benchmark networks.
    """
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tenon", required=True, help="the tenon program")
    parser.add_argument("--data", required=True, type=Path, help="the folder of models and pictures")
    parser.add_argument("--only", default="", help="check only the cases whose names hold this text")
    if benchmark_cases:
        parser.add_argument("--models", type=Path, help="the folder of benchmark networks")
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        print(f"skipped: there is no folder {arguments.data}")
        return 0
    chosen = {name: (case, arguments.data) for name, case in cases.items() if arguments.only in name}
    for name, case in (benchmark_cases or {}).items():
        if arguments.only in name and arguments.models:
            chosen[name] = (case, arguments.models)
        elif arguments.only in name:
            print(f"{name:<28}skipped: it needs --models")
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        for name, (case, folder) in chosen.items():
            try:
                verdict = case(Tenon(arguments.tenon, Path(scratch)), folder)
            except Failure as failure:
                verdict, failures = f"FAILED: {failure}", failures + 1
            print(f"{name:<28}{verdict}", flush=True)
    print(f"{len(chosen) - failures} of {len(chosen)} passed")
    return int(failures > 0 or not chosen)


if __name__ == "__main__":
    sys.exit(run_cases(__doc__, CASES))
