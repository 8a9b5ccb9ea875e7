#!/usr/bin/env python3
"""Checks that real models keep their answers in INT8, and that quantised ones give those recorded for them.

pip install numpy pillow onnx onnxruntime
python tests/quantised_models.py --tenon target/release/tenon --data DIR
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from tensorflow_models import Array, Tenon, near, require, run_cases, stretched

CAFFE_MEAN = ("--bgr", "--mean", "104,117,123")
TORCH_NORM = ("--mean", "123.675,116.28,103.53", "--scale", "1/58.395,1/57.12,1/57.375")

Arguments = tuple[str | Path, ...]


def pictures(data: Path, endings: str) -> list[Path]:
    return sorted((data / "images/labelled").glob(f"*_[{endings}].jpg"))


def caffe(folder: Path) -> Arguments:
    return (next(folder.glob("*.prototxt")), "--weights", next(folder.glob("*.caffemodel")))


def calibrated(tenon: Tenon, data: Path, *model: str | Path) -> Arguments:
    cache = tenon.scratch / "scales.cache"
    require(tenon.call("calibrate", *model, "-o", cache, "--data", *pictures(data, "78"))["samples"] == 50, "not 50")
    return (*model, "--calibration", cache)


def squeezenet(tenon: Tenon, data: Path) -> str:
    model = calibrated(tenon, data, *caffe(data / "caffe/squeezenet"), *CAFFE_MEAN)
    exact, rounded = (row["top1"] for row in tenon.call("eval", *model, "--data", *pictures(data, "1-6"))["results"])
    require(rounded >= exact - 2, f"top-1 fell from {exact} to {rounded}")
    return f"top-1 {rounded}, and {exact} in FP32"


def twinlitenet(tenon: Tenon, data: Path) -> str:
    model = calibrated(tenon, data, data / "onnx/twinlitenet.onnx", "--scale", "1/255", "--output", "da")
    road = tenon.call("eval", *model, "--data", data / "images/highway.jpg")["results"][1]["outputs"][0]["classes"][1]
    require(road["iou"] >= 0.95, f"the road's IoU is {road['iou']}")
    return f"road IoU {road['iou']:.4f}"


def face(tenon: Tenon, data: Path) -> str:
    model = calibrated(tenon, data, *caffe(data / "caffe/yuface_ssd"), *CAFFE_MEAN)
    best = tenon.call("run", *model, "--input", data / "images/astronaut.png", "--detections")["detections"]["boxes"][0]
    require(best["score"] > 0.9 and np.allclose(best["pixels"], [181, 50, 272, 176], atol=5), f"the best box is {best}")
    return f"{best['score']:.3f} at {np.round(best['pixels'])}"


def recorded(name: str, options: Arguments, top1: int, tenon: Tenon, data: Path) -> str:
    model = data / f"onnx/{name}.onnx"
    for picture, expected in (("chelsea", 285), ("coffee", 967)):
        report = tenon.call("run", model, *options, "--input", data / f"images/{picture}.png", "--top", "1")
        require(report["top"]["items"][0][0]["class"] == expected, f"{picture} is not of class {expected}")
    steps = tenon.call("build", model, "-o", tenon.scratch / "model.engine")["steps"]
    require(all("int8" in step["kernel"] for step in steps if step["multiply_adds"]), "a layer does not sum integers")
    counts = tenon.call("eval", model, *options, "--precision", "fp32", "--data", data / "images/labelled")
    return near("top-1", counts["results"][0]["top1"], top1, 2)


def converted(tenon: Tenon, data: Path) -> str:
    """ONNX Runtime rounds ties otherwise, so a few integers differ."""
    network, written = caffe(data / "caffe/squeezenet"), tenon.scratch / "qdq.onnx"
    cache = calibrated(tenon, data, *network, *CAFFE_MEAN)[-2:]
    tenon.call("convert", *network, *cache, "-o", written)
    onnx.checker.check_model(written, full_check=True)
    pixels = stretched(data / "images/chelsea.png", 227, 227)[..., ::-1] - np.array([104, 117, 123])
    tensor = pixels.transpose(0, 3, 1, 2).astype(np.float32)
    theirs = onnxruntime.InferenceSession(written, unoptimised()).run(None, {"data": tensor})[0]
    ours = tenon.run(written, tensor)["pool_final"]
    require(np.argmax(theirs) == np.argmax(ours) == 285, "the cat is lost")
    return near("error", float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)), 0, 2e-2)


def fitted(tenon: Tenon, data: Path) -> str:
    plain = tenon.scratch / "plain.onnx"
    tenon.call("fit", data / "onnx/squeezenet_qdq.onnx", "--target", "orin", "-o", plain)
    require(not any("uantize" in node.op_type for node in onnx.load(plain).graph.node), "Q/DQ remains")
    options = ("--calibration", plain.with_suffix(".cache"), "--symmetric", "--data", data / "images/labelled")
    return near("top-1", tenon.call("eval", plain, *CAFFE_MEAN, *options)["results"][1]["top1"], 111, 4)


class Noise(quantization.CalibrationDataReader):
    def __init__(self, tensor: Array) -> None:
        self.left = [{"x": tensor}]

    def get_next(self) -> dict[str, Array] | None:
        return self.left.pop() if self.left else None


def operators(form: str, kind: str, tenon: Tenon, _: Path) -> str:
    """Every operator that ONNX Runtime's quantiser rewrites, against ONNX Runtime."""
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 13]>
        net (float[16,4,8,8] x) => (float[16,5] y, float[16,5] scores) {
            a = Conv<pads = [1,1,1,1]>(x, w, b)  c = LeakyRelu(a)  d = Sigmoid(a)  e = Mul(c, d)  f = Add(e, x)
            g = Concat<axis = 1>(f, c)  h = AveragePool<kernel_shape = [2,2]>(g)  i = MaxPool<kernel_shape = [2,2]>(h)
            j = GlobalAveragePool(i)  k = Flatten(j)  y = Gemm<transB = 1>(k, v, u)  scores = Softmax(y) }""")
    random = np.random.default_rng(1)
    for name, shape in {"w": (4, 4, 3, 3), "b": (4,), "v": (5, 8), "u": (5,)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(0, 0.3, shape).astype("f"), name))
    tensor, path = random.normal(0, 1, (16, 4, 8, 8)).astype("f"), tenon.scratch / "operators.onnx"
    choices = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType[kind]}
    quantization.quantize_static(model, path, Noise(tensor), per_channel=True, **choices)
    theirs = onnxruntime.InferenceSession(path, unoptimised()).run(None, {"x": tensor})
    pairs = zip(tenon.run(path, tensor).values(), theirs, strict=True)
    return near("error", max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs), 0, 1e-2)


def unoptimised() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def caches(tenon: Tenon, data: Path) -> str:
    files = sorted((data / "calibration").glob("*.cache"))
    counts = [len(tenon.call("inspect", file)["scales"]) for file in files]
    require(
        files and counts == [len(file.read_text().splitlines()) - 1 for file in files], f"{counts} scales were read"
    )
    return f"{counts} scales"


CASES: dict[str, Callable[[Tenon, Path], str]] = {
    "squeezenet": squeezenet,
    "twinlitenet": twinlitenet,
    "face_ssd": face,
    "squeezenet_qdq": partial(recorded, "squeezenet_qdq", CAFFE_MEAN, 111),
    "shufflenet_v2_int8": partial(recorded, "shufflenet_v2_int8", TORCH_NORM, 134),
    "converted_to_qdq": converted,
    "qdq_fitted": fitted,
    "qlinear_unsigned": partial(operators, "QOperator", "QUInt8"),
    "qdq_unsigned": partial(operators, "QDQ", "QUInt8"),
    "qdq_signed": partial(operators, "QDQ", "QInt8"),
    "caches": caches,
}

if __name__ == "__main__":
    sys.exit(run_cases(__doc__, CASES))
