"""What a call from Python adds to a run.

    python benchmarks/python_call.py

The network is one ReLU over 16 numbers, so nearly all the time is the call's. The figures include the run and its
copies, and so are upper bounds. It needs only NumPy and the installed wheel, and exits 1 above the target.
"""

import argparse
import statistics
import sys
import timeit
from collections.abc import Callable

import numpy as np
import tenon

TARGET_MICROSECONDS = 20
MODEL = b"""
input: "x"
input_shape { dim: 1 dim: 16 }
layer { name: "y" type: "ReLU" bottom: "x" top: "y" }
"""


def main() -> int:
    parser = argparse.ArgumentParser(description="Times the calls that run an engine.")
    parser.add_argument("--calls", type=int, default=20_000, help="in each of 15 rounds")
    calls = parser.parse_args().calls

    engine = tenon.build(tenon.Network(MODEL, random_weights=True), threads=1)
    context = engine.context()
    x = np.linspace(-1, 1, 16, dtype=np.float32).reshape(1, 16)
    y = np.empty_like(x)
    cases: dict[str, Callable[[], dict[str, object]]] = {
        "context.run(x)": lambda: context.run(x),
        "context.run({'x': x})": lambda: context.run({"x": x}),
        "context.run(x, y)": lambda: context.run(x, y),
        "engine.run(x)": lambda: engine.run(x),
    }
    worst = 0.0
    for name, call in cases.items():
        np.testing.assert_array_equal(call()["y"], x.clip(0))
        rounds = [seconds / calls * 1e6 for seconds in timeit.repeat(call, number=calls, repeat=15)]
        worst = max(worst, statistics.median(rounds))
        print(f"{name:24} {statistics.median(rounds):6.2f} us  (rounds from {min(rounds):.2f} to {max(rounds):.2f})")
    print(f"the target is under {TARGET_MICROSECONDS} us")
    return int(worst >= TARGET_MICROSECONDS)


if __name__ == "__main__":
    sys.exit(main())
