#!/usr/bin/env python3
"""Runs ONNX's node tests through `tenon run`.

    pip install numpy onnx==1.22.0
    python tests/onnx_nodes.py --tenon target/release/tenon [--device cpu] [--jobs N] [FILTER]

A case passes if every output has the expected shape and type, and values within the tolerance. It is refused if tenon
exits with 2 and a reason. Anything else fails the run, as does a whole run with too few passes.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

ONNX_VERSION = "1.22.0"
MIN_PASSES = 1391
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 2e-3, 1e-5
TIME_LIMIT_SECONDS = 120
RANDOM = re.compile("^test_random|bernoulli|training_dropout(?!_zero_ratio)")


class Outcome(NamedTuple):
    verdict: Literal["passed", "refused", "failed", "left out"]
    reason: str = ""


def read_tensors(folder: Path, role: str, names: list[str]) -> dict[str, NDArray[Any]]:
    paths = {name: folder / f"{role}_{index}.pb" for index, name in enumerate(names)}
    return {name: onnx.numpy_helper.to_array(onnx.load_tensor(path)) for name, path in paths.items()}


def storable(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy's files hold its own types only. The others go as opaque bytes, which is how tenon takes bfloat16."""
    if array.dtype == object:
        return np.zeros(array.shape, np.uint8)
    return array if array.dtype.isbuiltin == 1 else array.view(f"V{array.itemsize}" if array.itemsize > 1 else "u1")


def difference(found: NDArray[Any], expected: NDArray[Any]) -> str | None:
    if expected.dtype.name == "bfloat16":
        # tenon widens it when saving.
        expected = expected.astype(np.float32)
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"is {found.dtype}{list(found.shape)}, not {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind == "f":
        wide = found.astype(np.float64), expected.astype(np.float64)
        wrong = ~np.isclose(*wide, rtol=RELATIVE_TOLERANCE, atol=ABSOLUTE_TOLERANCE, equal_nan=True)
    else:
        wrong = found != expected
    if not wrong.any():
        return None
    return f"differs in {wrong.sum()} of {wrong.size} elements: {found[wrong][:4]}, not {expected[wrong][:4]}"


def run_case(tenon: str, device: str, case: Path) -> Outcome:
    model, data = case / "model.onnx", case / "test_data_set_0"
    graph = onnx.load(model).graph
    if RANDOM.search(case.name) or not all(port.type.HasField("tensor_type") for port in [*graph.input, *graph.output]):
        return Outcome("left out")
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "outputs.npz")
        command = [tenon, "run", str(model), "--device", device, "--threads", "1", "--save", str(saved)]
        for index, (name, array) in enumerate(read_tensors(data, "input", [p.name for p in graph.input]).items()):
            path = Path(scratch, f"{index}.npy")
            np.save(path, storable(array))
            command.append(f"--input={name}={path}")
        try:
            done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=TIME_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            return Outcome("failed", f"took more than {TIME_LIMIT_SECONDS} s")
        reason = re.search(r"^error\[.*", done.stderr, re.MULTILINE)
        if done.returncode == 2 and reason and "error[internal]" not in done.stderr:
            return Outcome("refused", re.sub(r"\S+\.(onnx|npy): |layer `.*?`: |the input `.*?`: ", "", reason[0]))
        if done.returncode != 0:
            return Outcome("failed", f"exited with {done.returncode}: {done.stderr.strip()}")
        with np.load(saved) as archive:
            found = dict(archive)
    expected = read_tensors(data, "output", [port.name for port in graph.output])
    if found.keys() != expected.keys():
        return Outcome("failed", f"the outputs are {list(found)}, not {list(expected)}")
    faults = [f"`{name}` {fault}" for name in expected if (fault := difference(found[name], expected[name]))]
    return Outcome("failed", "; ".join(faults)) if faults else Outcome("passed")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tenon", required=True, metavar="PATH", help="the tenon program")
    parser.add_argument("--device", default="cpu", metavar="D")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, metavar="N", help="cases to run at once")
    parser.add_argument("filter", nargs="?", default="", help="a regular expression that a case's name must contain")
    args = parser.parse_args()
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    if onnx.__version__ != ONNX_VERSION:
        parser.error(f"the cases are those of onnx {ONNX_VERSION}, but {onnx.__version__} is installed")
    folder = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
    cases = [case for case in sorted(folder.glob("test_*")) if re.search(args.filter, case.name)]
    if not cases:
        parser.error(f"no case in {folder} matches `{args.filter}`")

    with ThreadPoolExecutor(args.jobs) as pool:
        outcomes = list(pool.map(partial(run_case, args.tenon, args.device), cases))
    for reason, count in Counter(reason for verdict, reason in outcomes if verdict == "refused").most_common():
        print(f"{count:4} {reason}")
    for case, (verdict, reason) in zip(cases, outcomes, strict=True):
        if verdict == "failed":
            print(f"FAIL {case.name}: {reason}")
    totals = Counter(outcome.verdict for outcome in outcomes)
    too_few = not args.filter and totals["passed"] < MIN_PASSES
    if too_few:
        print(f"FAIL: at least {MIN_PASSES} cases must pass")
    print(f"{totals['left out']} random or non-tensor cases were left out")
    print(f"{totals['passed']} passed, {totals['refused']} refused, {totals['failed']} failed")
    return 1 if totals["failed"] or too_few else 0


if __name__ == "__main__":
    sys.exit(main())
