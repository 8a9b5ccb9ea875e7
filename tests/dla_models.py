#!/usr/bin/env python3
"""Checks that real networks run wholly on the simulated NVDLA, and keep their answers there.

    pip install numpy pillow onnx onnxruntime
    python tests/dla_models.py --tenon target/release/tenon --data DIR [--models DIR]

An ONNX model is compared with ONNX Runtime. A Caffe model gets seeded weights, and is compared with the CPU engine.
"""

from __future__ import annotations

import hashlib
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from agreement import judge
from fitted_models import answers
from quantised_models import CAFFE_MEAN, Arguments, caffe, calibrated, pictures
from tensorflow_models import Array, Cases, Tenon, require, run_cases

TOLERANCE = 1e-2
MOST_ANSWERS_LOST = 3
BUILDS = 20
DIGITS = ("--mean", "255", "--scale=-1/255")


def compare(tenon: Tenon, model: Arguments, tensor: Array, expected: dict[str, Array]) -> str:
    """Builds with no fallback, and runs the saved engine."""
    engine = tenon.scratch / "model.engine"
    built = tenon.call("build", *model, "--device", "dla", "--target", "nvdla-full", "-o", engine)
    loadables = built["dla"]["loadables"]
    require(len(loadables) == 1, f"there are {len(loadables)} loadables")
    outcome = judge(tenon.run(engine, tensor), expected, TOLERANCE)
    require(outcome.fault is None, str(outcome.fault))
    operations = loadables[0]["operations"]
    return f"error {outcome.error:.1e}; {operations} operations, built in {built['build_ms'] / 1000:.1f} s"


def onnx_model(path: str, tenon: Tenon, folder: Path) -> str:
    inputs, expected = answers(folder / path, folder)
    return compare(tenon, (folder / path,), next(iter(inputs.values())), expected)


def architecture(name: str, shape: tuple[int, ...], options: tuple[str, ...], tenon: Tenon, data: Path) -> str:
    model, tensor = data / f"caffe/architectures/{name}.prototxt", np.random.default_rng(0).random(shape, np.float32)
    options = ("--random-weights", *options)
    expected = tenon.run(model, tensor, *options)
    return compare(tenon, (model, "--shape", "x".join(map(str, shape)), *options), tensor, expected)


def count_answers(tenon: Tenon, *arguments: str | Path) -> str:
    report = tenon.call("eval", *arguments, "--device", "dla", "--target", "nvdla-small")
    exact, rounded = (row["top1"] for row in report["results"])
    require(rounded >= exact - MOST_ANSWERS_LOST, f"top-1 fell from {exact} to {rounded}")
    return f"top-1 {rounded} of {report['samples']}, and {exact} in FP32"


def lenet(tenon: Tenon, data: Path) -> str:
    folder, cache, truth = data / "caffe/lenet", tenon.scratch / "lenet.json", tenon.scratch / "digits.txt"
    model: Arguments = (
        folder / "lenet.prototxt",
        "--weights",
        folder / "lenet_iter_9000.caffemodel",
        "--output",
        "ip2",
    )
    model, digits = (*model, "--shape", "1x1x28x28", *DIGITS), sorted((data / "images/mnist").glob("*.pgm"))
    if not digits:
        return "skipped: there are no digits"
    truth.write_text("".join(f"{digit.name} {digit.name[0]}\n" for digit in digits))
    tenon.call("calibrate", *model, "--target", "nvdla-small", "--data", *digits[::5], "-o", cache)
    return count_answers(tenon, *model, "--calibration", cache, "--truth", truth, "--data", *digits)


def squeezenet(endings: str, tenon: Tenon, data: Path) -> str:
    model = calibrated(tenon, data, *caffe(data / "caffe/squeezenet"), *CAFFE_MEAN)
    return count_answers(tenon, *model, "--data", *pictures(data, endings))


def squeezenet_qdq(tenon: Tenon, data: Path) -> str:
    model = data / "onnx/squeezenet_qdq.onnx"
    return count_answers(tenon, model, *CAFFE_MEAN, "--fallback", "cpu", "--data", *pictures(data, "1-2"))


def twinlitenet(tenon: Tenon, data: Path) -> str:
    """Its batch norms magnify channels in which one term of a sum is zero."""
    model: Arguments = (data / "onnx/twinlitenet.onnx", "--scale", "1/255", "--output", "da")
    model, cache = (*model, "--data", data / "images/highway.jpg"), tenon.scratch / "road.cache"
    tenon.call("calibrate", *model, "-o", cache)
    options = ("--device", "dla", "--target", "nvdla-small", "--fallback", "cpu")
    report = tenon.call("eval", *model, "--calibration", cache, *options)
    iou = report["results"][1]["outputs"][0]["classes"][1]["iou"]
    require(iou >= 0.95, f"the road's IoU is {iou}")
    return f"road IoU {iou:.4f}"


def face(options: tuple[str, ...], tenon: Tenon, data: Path) -> str:
    """An SSD, whose box decoder falls back."""
    model = (*caffe(data / "caffe/yuface_ssd"), *CAFFE_MEAN, *options, "--fallback", "cpu")
    report = tenon.call("run", *model, "--input", data / "images/astronaut.png", "--detections")
    best, devices = report["detections"]["boxes"][0], [layer["device"] for layer in report["dla"]["layers"]]
    require(best["score"] > 0.99 and np.allclose(best["pixels"], [181, 50, 272, 176], atol=2), f"the best is {best}")
    return f"{best['score']:.3f} at {np.round(best['pixels'])}; {devices.count('dla')} layers on the DLA"


def repeats(tenon: Tenon, data: Path) -> str:
    def build(number: int) -> bytes:
        model, engine = data / "caffe/architectures/resnet50_deploy.prototxt", tenon.scratch / f"{number}.engine"
        options = ("--random-weights", "--output", "fc1000", "--no-self-test", "--threads", str(1 + number % 3))
        tenon.call("build", model, *options, "--target", "nvdla-full", "-o", engine)
        digest = hashlib.sha256(engine.read_bytes()).digest()
        engine.unlink()
        return digest

    with ThreadPoolExecutor(2) as pool:
        different = len(set(pool.map(build, range(BUILDS))))
    require(different == 1, f"{BUILDS} builds gave {different} different files")
    return f"{BUILDS} builds gave the same bytes"


PICTURE = (1, 3, 224, 224)

CASES: Cases = {
    "deconv_stride4": partial(onnx_model, "onnx/deconv_stride4.onnx"),
    "erfnet_deploy": partial(architecture, "erfnet_deploy", (1, 3, 512, 1024), ()),
    "resnet50_deploy": partial(architecture, "resnet50_deploy", PICTURE, ("--output", "fc1000")),
    "googlenet_deploy": partial(architecture, "googlenet_deploy", PICTURE, ("--output", "loss3/classifier")),
    "fcn_alexnet_deploy": partial(
        architecture, "fcn_alexnet_deploy", (1, 3, 500, 356), ("--output", "score_fr_21classes")
    ),
    "lenet_int8": lenet,
    "squeezenet_int8": partial(squeezenet, "1-8"),
    "squeezenet_int8_held_out": partial(squeezenet, "1-6"),
    "squeezenet_qdq": squeezenet_qdq,
    "twinlitenet_int8": twinlitenet,
    "face_ssd": partial(face, ("--target", "nvdla-full")),
    "face_ssd_xavier": partial(face, ("--target", "xavier@7.1", "--fit")),
    "resnet50_repeats": repeats,
}

BENCHMARK_CASES: Cases = {
    name: partial(onnx_model, name)
    for name in ("erfnet.onnx", "resnet50.onnx", "mobilenetv2.onnx", "yolo_nano.onnx", "googlenet.onnx")
}

if __name__ == "__main__":
    sys.exit(run_cases(__doc__, CASES, BENCHMARK_CASES))
