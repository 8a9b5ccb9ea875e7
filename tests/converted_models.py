#!/usr/bin/env python3
"""Checks that what `tenon convert` writes passes ONNX's checker, and gives tenon's answers in ONNX Runtime.

    pip install numpy pillow onnx onnxruntime
    python tests/converted_models.py --tenon target/release/tenon --data DIR

Each model is converted to the default opset, to the oldest that can hold it and to the newest. A line shows the worst
relative L2 error at each.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from tensorflow_models import Array, Failure, Tenon, require, run_cases, shape_option, stretched

TOLERANCE = 1e-4
# Where two classes score alike, rounding decides a pixel's label.
MAX_SHARE_OF_OTHER_LABELS = 1e-4
NEWEST_OPSET = 23
CAFFE_MEAN = (104, 117, 123)

Source = Callable[[Path], Array]


def picture(name: str, height: int, width: int, mean: float | tuple[int, ...] = 0, divisor: float = 1) -> Source:
    """In NHWC."""
    return lambda data: ((stretched(data / "images" / name, height, width) - np.array(mean)) / divisor).astype(
        "float32"
    )


def planes(source: Source, channels: tuple[int, ...] = (0, 1, 2)) -> Source:
    return lambda data: source(data).transpose(0, 3, 1, 2)[:, channels]


def noise(*shape: int) -> Source:
    return lambda _: np.random.default_rng(0).random(shape, dtype=np.float32)


def stored(name: str) -> Source:
    return lambda data: np.load(data / "layers" / name)


@dataclass(frozen=True)
class Case:
    model: str
    source: Source
    # "random" asks for seeded weights.
    weights: str | None = None
    oldest_opset: int = 7
    # Operators that the default opset's file must have.
    operators: tuple[str, ...] = ()

    def __call__(self, tenon: Tenon, data: Path) -> str:
        model, tensor, converted = data / self.model, self.source(data), tenon.scratch / "converted.onnx"
        weights: list[str | Path] = []
        if self.weights:
            weights = ["--random-weights"] if self.weights == "random" else ["--weights", model.with_name(self.weights)]
        expected = tenon.run(model, tensor, "--no-self-test", *weights)
        options = [model, *weights, *shape_option(tensor)]

        def convert(*opset: str) -> str:
            written = tenon.call("convert", *options, "-o", converted, *opset)["opset"]
            return f"{written}: {worst_error(converted, tensor, expected):.0e}"

        errors = [convert("--opset", str(self.oldest_opset)), convert("--opset", str(NEWEST_OPSET)), convert()]
        first = converted.read_bytes()
        tenon.call("convert", *options, "-o", converted)
        require(converted.read_bytes() == first, "a second conversion gave other bytes")
        self.check_nodes(onnx.load_from_string(first).graph, tenon.call("inspect", *options)["layers"])
        return "opset " + ", ".join(errors)

    def check_nodes(self, graph: onnx.GraphProto, layers: list[dict[str, str]]) -> None:
        missing = set(self.operators) - {node.op_type for node in graph.node}
        require(not missing, f"there is no {', '.join(sorted(missing))}")
        names = {node.name for node in graph.node}
        require(len(names) == len(graph.node), "two nodes have one name")
        for layer in layers:
            is_kept = any(kind in layer["op"].lower() for kind in ("conv", "pool", "relu", "softmax", "product"))
            require(not is_kept or layer["name"] in names, f"no node has the name of the layer {layer['name']}")


def worst_error(converted: Path, tensor: Array, expected: dict[str, Array]) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    try:
        onnx.checker.check_model(converted, full_check=True)
        runtime = onnxruntime.InferenceSession(converted, options, providers=["CPUExecutionProvider"])
        results = runtime.run(None, {runtime.get_inputs()[0].name: tensor})
    except Exception as refusal:  # The two libraries' errors have no narrower base.
        raise Failure(str(refusal)) from refusal
    found = {output.name: result for output, result in zip(runtime.get_outputs(), results, strict=True)}
    require(found.keys() == expected.keys(), f"the outputs are {list(found)}, not {list(expected)}")
    return max(error_of(name, found[name], expected[name]) for name in expected)


def error_of(name: str, found: Array, expected: Array) -> float:
    require(expected.size, f"{name} is empty, so it shows nothing")
    is_alike = (found.dtype, found.shape) == (expected.dtype, expected.shape)
    require(is_alike, f"{name} is {found.dtype} {found.shape}, not {expected.dtype} {expected.shape}")
    if expected.dtype.kind == "f":
        error, limit = np.linalg.norm(found - expected) / np.linalg.norm(expected), TOLERANCE
    else:
        error, limit = np.mean(found != expected), MAX_SHARE_OF_OTHER_LABELS
    require(error <= limit, f"{name} is off by {error:.1e}")
    return float(error)


@dataclass(frozen=True)
class WithKeepCount:
    """An SSD whose last layer is edited to TensorRT's form, which has padded rows and a second output."""

    case: Case

    def __call__(self, tenon: Tenon, data: Path) -> str:
        model, edited, top = data / self.case.model, tenon.scratch / "padded.prototxt", 'top: "detection_out"'
        text = model.read_text()
        require(top in text, f"{model} has no {top}")
        edited.write_text(text.replace(top, f'{top} top: "keep_count"'))
        weights = model.with_suffix(".caffemodel")
        (tenon.scratch / weights.name).write_bytes(weights.read_bytes())
        return Case(str(edited), self.case.source, weights.name, self.case.oldest_opset)(tenon, data)


def trained(stem: str, source: Source, *operators: str, oldest_opset: int = 7) -> Case:
    return Case(f"caffe/{stem}.prototxt", source, f"{Path(stem).name}.caffemodel", oldest_opset, operators)


def untrained(stem: str, source: Source, *operators: str) -> Case:
    return Case(f"caffe/architectures/{stem}.prototxt", source, "random", operators=operators)


def one_layer(kind: str, source: str = "blob.npy", has_weights: bool = False) -> Case:
    return Case(f"layers/layer_{kind}.prototxt", stored(source), f"layer_{kind}.caffemodel" if has_weights else None)


def bgr(name: str, height: int, width: int) -> Source:
    return planes(picture(name, height, width, CAFFE_MEAN[::-1]), (2, 1, 0))


FACES = trained("yuface_ssd/yufacedetectnet-open-v1", bgr("astronaut.png", 240, 320), "TopK", oldest_opset=11)
CODES = planes(picture("coffee_qr.png", 384, 384, 0, 255), (1,))
PERSON = picture("astronaut.png", 256, 256, 0, 255)
WEIGHTLESS_LAYERS = "concat dropout lrn_channels lrn_spatial mvn pooling_ave pooling_max relu softmax".split()

CASES: dict[str, Callable[[Tenon, Path], str]] = {
    "lenet": Case("caffe/lenet/lenet.prototxt", noise(2, 1, 28, 28), "lenet_iter_9000.caffemodel", 7, ("Gemm",)),
    "lenet_v1": trained("lenet/lenet_v1", noise(1, 1, 28, 28), "Flatten", "Gemm"),
    "squeezenet": Case(
        "caffe/squeezenet/squeezenet1.0_deploy.prototxt",
        bgr("chelsea.png", 227, 227),
        "squeezenet1.0_pruned.caffemodel",
    ),
    "mtcnn_det1": trained("mtcnn/det1", planes(picture("astronaut.png", 63, 65, 127.5, 128)), "PRelu"),
    "mtcnn_det2": trained("mtcnn/det2", planes(picture("astronaut.png", 24, 24, 127.5, 128))),
    "mtcnn_det3": trained("mtcnn/det3", planes(picture("astronaut.png", 48, 48, 127.5, 128))),
    "yuface_ssd": FACES,
    "yuface_ssd_keep_count": WithKeepCount(FACES),
    "wechat_detect": trained("wechat_qrcode/detect", CODES, "NonMaxSuppression", oldest_opset=11),
    "wechat_sr": trained("wechat_qrcode/sr", noise(1, 1, 56, 56), "ConvTranspose", "LeakyRelu"),
    "ultraface": trained("ultraface/RFB-320", planes(picture("astronaut.png", 240, 320, 127, 128))),
    "googlenet": untrained("googlenet_deploy", noise(1, 3, 224, 224), "LRN"),
    "resnet50": untrained("resnet50_deploy", noise(1, 3, 224, 224), "BatchNormalization", "Gemm"),
    "erfnet": untrained("erfnet_deploy", noise(1, 3, 64, 128), "BatchNormalization"),
    "layer_batch_norm": one_layer("batch_norm", has_weights=True),
    "layer_deconvolution": one_layer("deconvolution", "layer_deconvolution.input.npy", has_weights=True),
    "layer_inner_product": one_layer("inner_product", has_weights=True),
    "layer_convolution": one_layer("convolution", has_weights=True),
    **{f"layer_{kind}": one_layer(kind) for kind in WEIGHTLESS_LAYERS},
    "layer_elu": Case("layers/layer_elu_model.pb", noise(1, 20, 30, 1), operators=("Elu",)),
    "unet_person.pb": Case("tensorflow/unet_person.pb", PERSON, operators=("BatchNormalization", "ConvTranspose")),
    "unet_person.uff": Case("tensorflow/unet_person.uff", PERSON, operators=("BatchNormalization",)),
    "deeplabv3_portrait.pb": Case(
        "tensorflow/deeplabv3_portrait.pb",
        lambda data: stretched(data / "images/astronaut.png", 513, 400),
        operators=("ArgMax", "Clip", "Resize"),
    ),
    "fsrcnn_x2.pb": Case("tensorflow/fsrcnn_x2.pb", noise(1, 40, 50, 1), operators=("DepthToSpace",)),
    "espcn_x4.pb": Case("tensorflow/espcn_x4.pb", noise(1, 40, 50, 1), operators=("DepthToSpace",)),
    "mnist_dense.pb": Case("tensorflow/mnist_dense.pb", noise(3, 784)),
    "ppo_policy.pb": Case("tensorflow/ppo_policy.pb", noise(2, 67)),
    "ppo_policy.uff": Case("tensorflow/ppo_policy.uff", noise(2, 67)),
}

if __name__ == "__main__":
    sys.exit(run_cases(__doc__, CASES))
