"""The example network, and small ones for the cases that it lacks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[2]
ROAD = ROOT / "examples/road/road.onnx"
SMALL = (1, 3, 32, 64)


def from_text(graph: str) -> bytes:
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}').SerializeToString()


TWO_BY_TWO = from_text("""g (float[2, 3] a, float[2, 3] b) => (float[2, 3] sum, float[2, 3] difference) {
    sum = Add(a, b)
    difference = Sub(a, b)
}""")
DOUBLE = from_text("g (float[2, 1, 3] x) => (float[2, 1, 3] y) { y = Add(x, x) }")
NONZERO = from_text("g (float[2, 3] x) => (int64[2, N] y) { y = NonZero(x) }")


def picture(seed: int, shape: Sequence[int] = SMALL) -> NDArray[Any]:
    return np.random.default_rng(seed).uniform(0, 255, shape).astype(np.float32)


def error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
