#!/usr/bin/env python3
"""Writes the benchmark networks as ONNX files with seeded random weights.

    python benchmarks/networks.py OUT_DIR [--batch N] [--seed S] [NAME ...]

Needs numpy and onnx. Batch norm is already folded, so every runtime gets the same arithmetic.
Weights are scaled to keep activations near 1, so FP16 and INT8 see realistic ranges.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Pair = int | tuple[int, int]


def pair(value: Pair) -> list[int]:
    return [value, value] if isinstance(value, int) else list(value)


class Net:
    """Builds a graph one layer at a time; a tensor is its name, and `channels` knows its depth."""

    def __init__(self, shape: Sequence[int], seed: int) -> None:
        self.shape, self.rng = list(shape), np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.channels = {"input": shape[1]}

    def constant(self, array: Any) -> str:
        name = f"const_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def random(self, shape: list[int], scale: float) -> str:
        return self.constant(self.rng.standard_normal(shape, dtype=np.float32) * np.float32(scale))

    def op(self, kind: str, inputs: list[str], channels: int | None = None, **attributes: Any) -> str:
        name = f"{kind.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        self.channels[name] = channels or self.channels[inputs[0]]
        return name

    def act(self, x: str, kind: str | None) -> str:
        if kind == "relu":
            return self.op("Relu", [x])
        if kind == "relu6":
            return self.op("Clip", [x, self.constant(np.float32(0)), self.constant(np.float32(6))])
        if kind == "silu":
            return self.op("Mul", [x, self.op("Sigmoid", [x])])
        return x

    def conv(
        self,
        x: str,
        out: int,
        kernel: Pair = 1,
        stride: int = 1,
        pad: int | None = None,
        dilation: Pair = 1,
        group: int = 1,
        act: str | None = "relu",
        gain: float = 1.0,
    ) -> str:
        taps, gaps = pair(kernel), pair(dilation)
        pads = [gap * (count // 2) for count, gap in zip(taps, gaps, strict=True)] if pad is None else pair(pad)
        depth = self.channels[x] // group
        scale = gain * np.sqrt((2 if act else 1) / (depth * taps[0] * taps[1]))
        inputs = [x, self.random([out, depth, *taps], scale), self.random([out], 0.05)]
        y = self.op(
            "Conv", inputs, out, kernel_shape=taps, strides=pair(stride), pads=pads * 2, dilations=gaps, group=group
        )
        return self.act(y, act)

    def deconv(
        self,
        x: str,
        out: int,
        kernel: int,
        stride: int,
        pad: int = 0,
        output_padding: int = 0,
        act: str | None = "relu",
    ) -> str:
        depth = self.channels[x]
        scale = np.sqrt(2 / depth) * stride / kernel
        inputs = [x, self.random([depth, out, kernel, kernel], scale), self.random([out], 0.05)]
        y = self.op(
            "ConvTranspose",
            inputs,
            out,
            kernel_shape=pair(kernel),
            strides=pair(stride),
            pads=[pad] * 4,
            output_padding=pair(output_padding),
        )
        return self.act(y, act)

    def dense(self, x: str, depth: int, out: int, act: str | None = "relu") -> str:
        inputs = [x, self.random([out, depth], np.sqrt((2 if act else 1) / depth)), self.random([out], 0.05)]
        return self.act(self.op("Gemm", inputs, out, transB=1), act)

    def pool(self, x: str, kernel: int, stride: int, pad: int = 0, ceil: int = 0) -> str:
        return self.op("MaxPool", [x], kernel_shape=pair(kernel), strides=pair(stride), pads=[pad] * 4, ceil_mode=ceil)

    def lrn(self, x: str) -> str:
        return self.op("LRN", [x], size=5, alpha=1e-4, beta=0.75, bias=1.0)

    def concat(self, xs: list[str]) -> str:
        return self.op("Concat", xs, sum(self.channels[x] for x in xs), axis=1)

    def resize(self, x: str, factor: int, mode: str) -> str:
        scales = self.constant(np.array([1, 1, factor, factor], np.float32))
        if mode == "nearest":
            return self.op(
                "Resize", [x, "", scales], mode=mode, nearest_mode="floor", coordinate_transformation_mode="asymmetric"
            )
        return self.op("Resize", [x, "", scales], mode=mode)

    def classify(self, x: str) -> str:
        flat = self.op("Flatten", [self.op("GlobalAveragePool", [x])])
        return self.dense(flat, self.channels[x], 1000, None)

    def model(self, name: str, outputs: list[str]) -> onnx.ModelProto:
        graph = helper.make_graph(
            self.nodes,
            name,
            [helper.make_tensor_value_info("input", TensorProto.FLOAT, self.shape)],
            [helper.make_tensor_value_info(y, TensorProto.FLOAT, None) for y in outputs],
            self.constants,
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def resnet_trunk(n: Net, dilate_last: bool = False) -> str:
    x = n.pool(n.conv("input", 64, 7, 2), 3, 2, 1)
    for width, blocks, stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        dilation = 2 if dilate_last and width == 512 else 1
        for block in range(blocks):
            step = stride if block == 0 and dilation == 1 else 1
            y = n.conv(n.conv(x, width), width, 3, step, dilation=dilation)
            y = n.conv(y, 4 * width, act=None, gain=0.3)
            skip = n.conv(x, 4 * width, 1, step, act=None) if block == 0 else x
            x = n.act(n.op("Add", [y, skip]), "relu")
    return x


def resnet50(n: Net) -> list[str]:
    return [n.classify(resnet_trunk(n))]


def deeplabv3(n: Net) -> list[str]:
    x = resnet_trunk(n, dilate_last=True)
    image = n.resize(n.conv(n.op("GlobalAveragePool", [x]), 256), n.shape[2] // 16, "nearest")
    branches = [n.conv(x, 256), *(n.conv(x, 256, 3, dilation=d) for d in (6, 12, 18)), image]
    y = n.conv(n.conv(n.concat(branches), 256), 256, 3)
    return [n.resize(n.conv(y, 21, act=None), 16, "linear")]


def googlenet(n: Net) -> list[str]:
    x = n.lrn(n.pool(n.conv("input", 64, 7, 2), 3, 2, ceil=1))
    x = n.lrn(n.conv(n.conv(x, 64), 192, 3))
    stages = [
        [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
        [
            (192, 96, 208, 16, 48, 64),
            (160, 112, 224, 24, 64, 64),
            (128, 128, 256, 24, 64, 64),
            (112, 144, 288, 32, 64, 64),
            (256, 160, 320, 32, 128, 128),
        ],
        [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
    ]
    for stage in stages:
        x = n.pool(x, 3, 2, ceil=1)
        for one, to3, three, to5, five, pooled in stage:
            x = n.concat(
                [
                    n.conv(x, one),
                    n.conv(n.conv(x, to3), three, 3),
                    n.conv(n.conv(x, to5), five, 5),
                    n.conv(n.pool(x, 3, 1, 1), pooled, gain=0.5),
                ]
            )
    return [n.classify(x)]


def alexnet(n: Net) -> list[str]:
    x = n.pool(n.lrn(n.conv("input", 96, 11, 4, 0)), 3, 2)
    x = n.pool(n.lrn(n.conv(x, 256, 5, group=2)), 3, 2)
    x = n.pool(n.conv(n.conv(n.conv(x, 384, 3), 384, 3, group=2), 256, 3, group=2), 3, 2)
    return [n.dense(n.dense(n.dense(n.op("Flatten", [x]), 9216, 4096), 4096, 4096), 4096, 1000, None)]


def vgg_stages(n: Net) -> list[str]:
    x = "input"
    stages: list[str] = []
    for width, depth in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
        x = n.pool(x, 2, 2, ceil=1) if stages else x
        for _ in range(depth):
            x = n.conv(x, width, 3)
        stages.append(x)
    return stages


def vgg16(n: Net) -> list[str]:
    x = n.op("Flatten", [n.pool(vgg_stages(n)[-1], 2, 2)])
    return [n.dense(n.dense(n.dense(x, 25088, 4096), 4096, 4096), 4096, 1000, None)]


def ssd300(n: Net) -> list[str]:
    """The trunk and the box and class heads; box decoding is left out."""
    *_, conv4, conv5 = vgg_stages(n)
    maps = [conv4, n.conv(n.conv(n.pool(conv5, 3, 1, 1), 1024, 3, dilation=6), 1024)]
    for width, stride, pad in [(256, 2, 1), (128, 2, 1), (128, 1, 0), (128, 1, 0)]:
        maps.append(n.conv(n.conv(maps[-1], width), 2 * width, 3, stride, pad))

    def head(values: int) -> str:
        parts = [n.conv(x, priors * values, 3, act=None) for x, priors in zip(maps, (4, 6, 6, 6, 4, 4), strict=True)]
        return n.concat([n.op("Flatten", [n.op("Transpose", [p], perm=[0, 2, 3, 1])]) for p in parts])

    return [head(4), head(21)]


def erfnet(n: Net) -> list[str]:
    def down(x: str, out: int) -> str:
        return n.act(n.concat([n.conv(x, out - n.channels[x], 3, 2, act=None), n.pool(x, 2, 2)]), "relu")

    def block(x: str, d: int = 1) -> str:
        c = n.channels[x]
        y = n.conv(n.conv(n.conv(x, c, (3, 1)), c, (1, 3)), c, (3, 1), dilation=(d, 1))
        y = n.conv(y, c, (1, 3), dilation=(1, d), act=None, gain=0.3)
        return n.act(n.op("Add", [y, x]), "relu")

    x = down(down("input", 16), 64)
    for _ in range(5):
        x = block(x)
    x = down(x, 128)
    for dilation in (2, 4, 8, 16) * 2:
        x = block(x, dilation)
    for width in (64, 16):
        x = block(block(n.deconv(x, width, 3, 2, 1, 1)))
    return [n.deconv(x, 20, 2, 2, act=None)]


def mobilenetv2(n: Net) -> list[str]:
    x = n.conv("input", 32, 3, 2, act="relu6")
    for expand, out, blocks, stride in [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]:
        for block in range(blocks):
            width = n.channels[x] * expand
            y = n.conv(x, width, act="relu6") if expand > 1 else x
            y = n.conv(y, width, 3, 1 if block else stride, group=width, act="relu6")
            y = n.conv(y, out, act=None, gain=0.5 if block else 1)
            x = n.op("Add", [y, x]) if block else y
    return [n.classify(n.conv(x, 1280, act="relu6"))]


def yolo_nano(n: Net) -> list[str]:
    """A one-stage detector shaped like YOLOv8n, up to its raw heads."""

    def conv(x: str, out: int, kernel: int = 1, stride: int = 1) -> str:
        return n.conv(x, out, kernel, stride, act="silu")

    def stage(x: str, out: int, depth: int = 1, shortcut: bool = False) -> str:
        x, half = conv(x, out), out // 2
        parts = [n.op("Slice", [x, *(n.constant([v]) for v in (start, start + half, 1))], half) for start in (0, half)]
        for _ in range(depth):
            y = conv(conv(parts[-1], half, 3), half, 3)
            parts.append(n.op("Add", [y, parts[-1]]) if shortcut else y)
        return conv(n.concat(parts), out)

    x, levels = conv("input", 16, 3, 2), []
    for width, depth in [(32, 1), (64, 2), (128, 2), (256, 1)]:
        x = stage(conv(x, width, 3, 2), width, depth, True)
        levels.append(x)
    pooled = [conv(x, 128)]
    for _ in range(3):
        pooled.append(n.pool(pooled[-1], 5, 1, 2))
    top = conv(n.concat(pooled), 256)
    middle = stage(n.concat([n.resize(top, 2, "nearest"), levels[2]]), 128)
    fine = stage(n.concat([n.resize(middle, 2, "nearest"), levels[1]]), 64)
    middle = stage(n.concat([conv(fine, 64, 3, 2), middle]), 128)
    top = stage(n.concat([conv(middle, 128, 3, 2), top]), 256)
    return [n.concat([n.conv(conv(conv(x, c, 3), c, 3), c, act=None) for c in (64, 80)]) for x in (fine, middle, top)]


def unet(n: Net) -> list[str]:
    """With channel counts and extents that fit no vector or tile."""
    x, skips = "input", []
    for width in (21, 43, 85):
        skips.append(n.conv(n.conv(x, width, 3), width, 3))
        x = n.pool(skips[-1], 2, 2)
    x = n.conv(n.conv(x, 171, 3), 171, 3)
    for skip in reversed(skips):
        width = n.channels[skip]
        x = n.conv(n.conv(n.concat([n.deconv(x, width, 2, 2), skip]), width, 3), width, 3)
    return [n.conv(x, 7, act=None)]


def efficientnet(n: Net) -> list[str]:
    """Shaped like B0, with odd channel counts."""
    x = n.conv("input", 35, 3, 2, act="silu")
    stages = [(1, 19, 1, 3, 1), (6, 27, 2, 3, 2), (6, 43, 2, 5, 2), (6, 85, 3, 3, 2)]
    for expand, out, blocks, kernel, stride in [*stages, (6, 117, 3, 5, 1), (6, 197, 4, 5, 2), (6, 331, 1, 3, 1)]:
        for block in range(blocks):
            width = n.channels[x] * expand
            y = n.conv(x, width, act="silu") if expand > 1 else x
            y = n.conv(y, width, kernel, 1 if block else stride, group=width, act="silu")
            squeezed = n.conv(n.op("GlobalAveragePool", [y]), n.channels[x] // 4, act="silu")
            y = n.op("Mul", [y, n.op("Sigmoid", [n.conv(squeezed, width, act=None)])])
            y = n.conv(y, out, act=None)
            x = n.op("Add", [y, x]) if block else y
    return [n.classify(n.conv(x, 1283, act="silu"))]


def vit(n: Net) -> list[str]:
    """ViT-B/16, in the operators that PyTorch writes for it at opset 17."""
    batch, tokens, width, heads = n.shape[0], 197, 768, 12

    def reshape(x: str, *shape: int) -> str:
        return n.op("Reshape", [x, n.constant(np.array([batch, *shape], np.int64))])

    def with_number(kind: str, x: str, number: float) -> str:
        return n.op(kind, [x, n.constant(np.float32(number))])

    def linear(x: str, out: int, gain: float = 1.0) -> str:
        weights = n.random([n.channels[x], out], gain / np.sqrt(n.channels[x]))
        return n.op("Add", [n.random([out], 0.05), n.op("MatMul", [x, weights], out)], out)

    def norm(x: str) -> str:
        scale = n.constant(1 + 0.05 * n.rng.standard_normal(width, dtype=np.float32))
        return n.op("LayerNormalization", [x, scale, n.random([width], 0.05)], axis=-1, epsilon=1e-6)

    def attention(x: str) -> str:
        parts = n.op("Transpose", [reshape(linear(x, 3 * width), tokens, 3, heads, -1)], perm=[2, 0, 3, 1, 4])
        q, k, v = (n.op("Gather", [parts, n.constant(np.int64(index))], axis=0) for index in range(3))
        k = n.op("Transpose", [k], perm=[0, 1, 3, 2])
        scores = n.op("MatMul", [with_number("Mul", y, (width // heads) ** -0.25) for y in (q, k)])
        mixed = n.op("MatMul", [n.op("Softmax", [scores], axis=-1), v], width)
        return reshape(n.op("Transpose", [mixed], perm=[0, 2, 1, 3]), tokens, width)

    def gelu(x: str) -> str:
        gate = with_number("Add", n.op("Erf", [with_number("Div", x, np.sqrt(2))]), 1)
        return with_number("Mul", n.op("Mul", [x, gate]), 0.5)

    patches = n.op("Transpose", [reshape(n.conv("input", width, 16, 16, 0, act=None), width, -1)], perm=[0, 2, 1])
    token = n.op("Expand", [n.random([1, 1, width], 0.5), n.constant(np.array([batch, 1, width], np.int64))], width)
    x = n.op("Add", [n.op("Concat", [token, patches], axis=1), n.random([1, tokens, width], 0.5)])
    for _ in range(12):
        x = n.op("Add", [x, linear(attention(norm(x)), width, 0.5)])
        x = n.op("Add", [x, linear(gelu(linear(norm(x), 4 * width)), width, 0.5)])
    return [n.dense(n.op("Gather", [norm(x), n.constant(np.int64(0))], axis=1), width, 1000, None)]


NETWORKS: dict[str, tuple[Callable[[Net], list[str]], int, int]] = {
    "resnet50": (resnet50, 224, 224),
    "googlenet": (googlenet, 224, 224),
    "alexnet": (alexnet, 227, 227),
    "vgg16": (vgg16, 224, 224),
    "ssd300": (ssd300, 300, 300),
    "erfnet": (erfnet, 512, 1024),
    "deeplabv3": (deeplabv3, 512, 512),
    "mobilenetv2": (mobilenetv2, 224, 224),
    "yolo_nano": (yolo_nano, 640, 640),
    "unet": (unet, 216, 296),
    "efficientnet": (efficientnet, 237, 251),
    "vit": (vit, 224, 224),
}
# The others are written only when they are named.
HEADLINE = list(NETWORKS)[:9]


def build(name: str, batch: int, seed: int) -> onnx.ModelProto:
    define, height, width = NETWORKS[name]
    net = Net([batch, 3, height, width], seed)
    return net.model(name, define(net))


def flops(model: onnx.ModelProto) -> int:
    """Twice the multiply-adds of the convolutions and matrix products, done directly."""
    graph = model.graph
    shapes = {
        v.name: [d.dim_value for d in v.type.tensor_type.shape.dim]
        for v in [*graph.input, *graph.value_info, *graph.output]
    }
    shapes.update({t.name: list(t.dims) for t in graph.initializer})
    total = 0
    for node in graph.node:
        if node.op_type in ("Conv", "ConvTranspose", "Gemm"):
            walked = node.input[0] if node.op_type == "ConvTranspose" else node.output[0]
            total += 2 * int(np.prod(shapes[walked])) * int(np.prod(shapes[node.input[1]][1:]))
        elif node.op_type == "MatMul":
            total += 2 * int(np.prod(shapes[node.output[0]])) * shapes[node.input[0]][-1]
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(NETWORKS)}; the first nine by default")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_intermixed_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.names or HEADLINE:
        model = build(name, args.batch, args.seed)
        onnx.save(model, args.out / f"{name}.onnx")
        print(f"{name:12} {flops(model) / 1e9:8.2f} GFLOP")


if __name__ == "__main__":
    main()
