#!/usr/bin/env python3
"""How the time of a build grows with the number of nodes.

    python benchmarks/large_graphs.py --tenon target/release/tenon [-- FLAGS OF `tenon build`]

The tensors are tiny, so nearly all the time goes to handling the graph. A figure is the least processor time of the
rounds, in seconds, with the self-test. Growth in proportion to the nodes gives a ratio of 10.
"""

import argparse
import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

SIZES = (2_000, 20_000)
CHANNELS = 4


class Network:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, **attributes: int) -> str:
        name = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name))
        self.nodes[-1].attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        return name

    def conv(self, x: str) -> str:
        values = self.random.normal(0, 0.3, (CHANNELS, CHANNELS, 1, 1)).astype(np.float32)
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.add("Conv", x, self.weights[-1].name)

    def save(self, outputs: list[str], path: Path) -> None:
        image = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, CHANNELS, 4, 4])
        results = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "large", [image], results, self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def deep(network: Network, nodes: int) -> list[str]:
    """Residual blocks in one chain."""
    x = "x"
    for _ in range(nodes // 4):
        x = network.add("Tanh", network.add("Add", network.add("Relu", network.conv(x)), x))
    return [x]


def heads(network: Network, nodes: int) -> list[str]:
    """Branches that are each an output."""
    return [network.add("Relu", network.conv("x")) for _ in range(nodes // 2)]


def wide(network: Network, nodes: int) -> list[str]:
    """Branches that meet in one concatenation."""
    return [network.add("Concat", *heads(network, nodes), axis=1)]


def skips(network: Network, nodes: int) -> list[str]:
    """A U-Net's shape: every tensor of the first half is kept for the second."""
    kept = ["x"]
    for _ in range(nodes // 4):
        kept.append(network.add("Tanh", network.conv(kept[-1])))
    x = kept.pop()
    while kept:
        x = network.add("Tanh", network.add("Add", x, kept.pop()))
    return [x]


def processor_seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tenon", default="tenon")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("flags", nargs="*")
    args = parser.parse_args()
    print(f"{'nodes':8}{SIZES[0]:>9}{SIZES[1]:>9}{'ratio':>9}")
    with tempfile.TemporaryDirectory() as folder:
        model, engine = Path(folder, "large.onnx"), Path(folder, "large.engine")
        command = [args.tenon, "build", str(model), "-o", str(engine), *args.flags]
        for shape in deep, wide, heads, skips:
            seconds = []
            for size in SIZES:
                network = Network()
                network.save(shape(network, size), model)
                seconds.append(min(processor_seconds(command) for _ in range(args.rounds)))
            print(f"{shape.__name__:8}{seconds[0]:9.2f}{seconds[1]:9.2f}{seconds[1] / seconds[0]:9.1f}", flush=True)


if __name__ == "__main__":
    main()
