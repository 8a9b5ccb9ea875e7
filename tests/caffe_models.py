#!/usr/bin/env python3
"""Checks that real Caffe models give the answers and shapes that Caffe and OpenCV gave for them.

    pip install numpy pillow
    python tests/caffe_models.py --tenon target/release/tenon --data DIR [--device cuda] [--only ssd]

DIR holds caffe/, layers/ and images/. A line shows what each case measured.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

Array = NDArray[Any]
Tensors = dict[str, Array]
Arguments = list[str | Path]

TIME_LIMIT_SECONDS = 600
CAFFE_MEAN = (104, 117, 123)
LAYERS = (
    "batch_norm concat convolution deconvolution dropout inner_product lrn_channels lrn_spatial mvn pooling_ave "
    "pooling_max relu softmax"
)

ERFNET = ("1x3x512x1024", {"Deconvolution23_deconv": "1x19x512x1024"})
# Each file's input and outputs. The size of a list of detections is its bound.
ARCHITECTURES = {
    "alexnet_deploy": ("10x3x227x227", {"prob": "10x1000"}),
    "erfnet_deploy": ERFNET,
    "erfnet_deploy_mergebn": ERFNET,
    "fcn8s_deploy": ("1x3x500x500", {"score": "1x21x500x500"}),
    "fcn_alexnet_deploy": ("1x3x500x356", {"score": "1x21x500x356"}),
    "googlenet_deploy": ("10x3x224x224", {"prob": "10x1000"}),
    "resnet50_deploy": ("1x3x224x224", {"prob": "1x1000"}),
    "squeezenet1.1_deploy": ("10x3x227x227", {"prob": "10x1000x1x1"}),
    "vgg16_deploy": ("1x3x224x224", {"prob": "1x1000"}),
    "vgg16_deploy_v1_layers": ("10x3x224x224", {"prob": "10x1000"}),
}
SSD_ARCHITECTURES = {
    "mobilenet_ssd_bn_deploy": ("1x3x300x300", {"detection_out": "1x1x100x7"}),
    "mobilenet_ssd_deploy": ("1x3x300x300", {"detection_out": "1x1x100x7"}),
    "ssd300_vgg_deploy": ("1x3x300x300", {"detection_out": "1x1x200x7"}),
    "ssd300_vgg_tensorrt": ("1x3x300x300", {"detection_out": "1x1x200x7", "keep_count": "1x1x1x1"}),
}


class Failure(Exception):
    """tenon refused the work, or gave a wrong answer."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Failure(fault)


def near(found: ArrayLike, expected: ArrayLike, tolerance: float) -> str:
    """Returns what was found, for the report. NaN never passes."""
    text = " ".join(f"{number:.5g}" for number in np.ravel(found))
    is_near = np.shape(found) == np.shape(expected) and np.all(np.abs(np.subtract(found, expected)) <= tolerance)
    require(is_near, f"{text} is not within {tolerance} of {expected!r}")
    return text


def shape_text(shape: ArrayLike) -> str:
    return "x".join(map(str, np.ravel(shape)))


@dataclass(frozen=True)
class Tenon:
    program: str
    device: str
    data: Path
    scratch: Path

    def attempt(self, *arguments: str | Path) -> tuple[int, dict[str, Any], str]:
        command = [self.program, *map(str, arguments), "--json"]
        command += [] if arguments[0] == "inspect" else ["--device", self.device]
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=TIME_LIMIT_SECONDS)
        return done.returncode, json.loads(done.stdout or "{}"), done.stderr.strip()

    def call(self, *arguments: str | Path) -> dict[str, Any]:
        status, document, stderr = self.attempt(*arguments)
        require(status == 0, f"`tenon {arguments[0]}` exited with {status}: {stderr}")
        return document

    def build(self, model: Arguments) -> Arguments:
        self.call("build", *model, "-o", self.scratch / "model.engine")
        return [self.scratch / "model.engine"]

    def run(self, model: Arguments, tensor: Array) -> Tensors:
        given, saved = self.scratch / "input.npy", self.scratch / "outputs.npz"
        np.save(given, np.ascontiguousarray(tensor, dtype=np.float32))
        self.call("run", *model, "--input", given, "--save", saved)
        with np.load(saved) as outputs:
            return dict(outputs)

    def trained(self, name: str, weights: str | None = None) -> Arguments:
        folder = self.data / "caffe"
        return [folder / f"{name}.prototxt", "--weights", folder / f"{weights or name}.caffemodel"]

    def architecture(self, name: str) -> Path:
        return self.data / "caffe" / "architectures" / f"{name}.prototxt"

    def picture(self, name: str, mode: str = "RGB") -> Array:
        """Channels first, from 0 to 255."""
        with Image.open(self.data / "images" / name) as picture:
            return np.atleast_3d(np.asarray(picture.convert(mode), dtype=np.float32)).transpose(2, 0, 1)


def stretch(pixels: Array, height: int, width: int) -> Array:
    """As OpenCV's INTER_LINEAR does it. Pillow's bilinear filter also smooths, which moves the scores."""
    for axis, size in ((1, height), (2, width)):
        last = pixels.shape[axis] - 1
        centres = np.clip((np.arange(size) + 0.5) * (last + 1) / size - 0.5, 0, last)
        before, after = (pixels.take(edge(centres).astype(int), axis) for edge in (np.floor, np.ceil))
        pixels = before + (after - before) * (centres % 1).reshape((-1, 1) if axis == 1 else -1)
    return np.round(pixels)


def lenet(name: str, weights: str, tenon: Tenon) -> str:
    names = sorted(path.name for path in (tenon.data / "images" / "mnist").glob("*.pgm"))
    digits = np.stack([1 - tenon.picture(f"mnist/{name}", "L") / 255 for name in names])
    scores = tenon.run(tenon.trained(f"lenet/{name}", f"lenet/{weights}"), digits)["prob"]
    right = near(np.sum(scores.argmax(1) == [int(name[0]) for name in names]), 100, 0)
    return f"{right} right, a seven {near(scores[names.index('7_00000.pgm'), 7], 0.99999, 1e-5)}"


def squeezenet(tenon: Tenon) -> str:
    def classify(model: Arguments, names: list[str]) -> Array:
        pictures = np.stack([stretch(tenon.picture(name), 227, 227)[::-1] for name in names])
        scores = tenon.run(model, pictures - np.reshape(CAFFE_MEAN, (3, 1, 1)))["pool_final"]
        powers = np.exp(scores.reshape(len(names), -1).astype(np.float64))
        return powers / powers.sum(1, keepdims=True)

    model = tenon.trained("squeezenet/squeezenet1.0_deploy", "squeezenet/squeezenet1.0_pruned")
    cat, coffee = classify(model, ["chelsea.png", "coffee.png"])
    scores = near([cat[285], coffee[967]], [0.789, 0.993], 0.01)

    engine = tenon.build([*model, "--shape", "20x3x227x227"])
    lines = [line.split() for line in (tenon.data / "images" / "labelled" / "labels.txt").read_text().splitlines()]
    names, truths = [f"labelled/{name}" for name, _ in lines], np.array([[int(label)] for _, label in lines])
    batches = [classify(engine, names[start : start + 20]) for start in range(0, len(names), 20)]
    hits = np.argsort(-np.concatenate(batches), axis=1)[:, :5] == truths
    # JPEG decoders differ in their last bit, which decides a close picture or two.
    return f"cat and espresso {scores}, top-1 and top-5 {near([hits[:, 0].sum(), hits.sum()], [108, 145], 2)}"


def mtcnn(tenon: Tenon) -> str:
    def face_scores(stage: str, pixels: Array, side: int) -> Array:
        tensor = (stretch(pixels, side, side).transpose(0, 2, 1)[np.newaxis] - 127.5) / 128
        return tenon.run(tenon.trained(f"mtcnn/{stage}"), tensor)["prob1"][0, 1]

    astronaut = tenon.picture("astronaut.png")
    places = face_scores("det1", astronaut, 64)
    require(places.shape == (27, 27) and places[11, 5] == places.max(), "det1 does not peak at 11,5 of 27x27")
    face = astronaut[:, 65:175, 170:280]
    later = near([face_scores("det2", face, 24), face_scores("det3", face, 48)], [0.996, 1.0], 1e-3)
    return f"det1 {near(places[11, 5], 0.99999, 1e-5)} at 11,5, det2 and det3 {later}"


def super_resolution(tenon: Tenon) -> str:
    # The answer was recorded from libpng's grey, which rounds down.
    grey = np.floor(np.tensordot(np.array([9797, 19234, 3737]) / 2**15, tenon.picture("coffee_qr.png"), 1))
    corner = grey[np.newaxis, np.newaxis, :224, :224] / 255
    (enlarged,) = tenon.run(tenon.trained("wechat_qrcode/sr"), corner).values()
    require(enlarged.shape == (1, 1, 447, 447), f"the output is {enlarged.shape}")
    return f"mean {near(enlarged.mean(), 0.47955, 1e-4)}"


def ultraface(tenon: Tenon) -> str:
    tensor = (stretch(tenon.picture("astronaut.png"), 240, 320)[np.newaxis] - 127) / 128
    scores = tenon.run(tenon.trained("ultraface/RFB-320"), tensor)["scores"]
    require(scores.shape == (1, 4420, 2), f"the scores are {scores.shape}")
    faces = scores[0, :, 1]
    found = near([faces.argmax(), faces.max(), np.sum(faces > 0.7)], [3737, 1, 7], 1e-3)
    return f"the best prior, its score, and the count above 0.7: {found}"


def in_tensorrts_form(prototxt: str) -> str:
    """The edits that TensorRT's sampleSSD asks for."""
    prototxt = re.sub(r"flatten_param\s*{[^}]*}", "", prototxt)
    prototxt = prototxt.replace('"Flatten"', '"Reshape" reshape_param { shape { dim: 0 dim: -1 dim: 1 dim: 1 } }')
    return prototxt.replace("detection_output_param", 'top: "keep_count" detection_output_param')


@dataclass(frozen=True)
class Detector:
    model: str
    picture: str
    preprocessing: tuple[str, ...]
    # The class, score and corners in pixels of all that score 0.5 or more.
    boxes: list[tuple[int, float, list[int]]]

    def check(self, is_edited: bool, tenon: Tenon) -> str:
        model = tenon.trained(self.model)
        if is_edited:
            edited = tenon.scratch / "edited.prototxt"
            edited.write_text(in_tensorrts_form(Path(model[0]).read_text()))
            model[0] = edited
        options: Arguments = ["--input", tenon.data / "images" / self.picture, *self.preprocessing, "--threshold", "0"]
        fresh, loaded = (tenon.call("run", *file, *options) for file in (model, tenon.build(model)))
        boxes = fresh["detections"]["boxes"]
        require(boxes == loaded["detections"]["boxes"], "the boxes differ after saving and loading")
        if is_edited:
            near(fresh["outputs"][1]["max"], len(boxes), 0)
        best = [box for box in boxes if box["score"] >= 0.5]
        near([box["class"] for box in best], [label for label, _, _ in self.boxes], 0)
        return ", ".join(
            f"{near(box['score'], score, 0.01)} at {near(np.round(box['pixels'], 1), corners, 1.5)}"
            for box, (_, score, corners) in zip(best, self.boxes, strict=True)
        )


DETECTORS = {
    "yuface": Detector(
        "yuface_ssd/yufacedetectnet-open-v1",
        "astronaut.png",
        ("--bgr", "--mean", ",".join(map(str, CAFFE_MEAN))),
        [(1, 1.0, [181, 50, 272, 176]), (1, 0.587, [400, 12, 430, 90])],
    ),
    "qrcode": Detector("wechat_qrcode/detect", "coffee_qr.png", ("--scale", "1/255"), [(1, 1.0, [36, 48, 163, 174])]),
}


def compare(found: Array, expected: Array) -> str:
    require(found.shape == expected.shape, f"the output is {found.shape}, not {expected.shape}")
    error = np.abs(found - expected).max() / max(1, np.abs(expected).max())
    return f"greatest error {near(error, 0, 1e-5)}"


def layer(name: str, tenon: Tenon) -> str:
    stem = tenon.data / "layers" / f"layer_{name}"
    weights, own_input = stem.with_suffix(".caffemodel"), stem.with_suffix(".input.npy")
    model: Arguments = [stem.with_suffix(".prototxt")]
    model += ["--weights", weights] if weights.exists() else []
    (found,) = tenon.run(model, np.load(own_input if own_input.exists() else stem.with_name("blob.npy"))).values()
    expected = np.load(stem.with_suffix(".npy"))
    return compare(found, expected.reshape(2, 6, 75, 2) if name == "inner_product" else expected)


def tensorflow_elu(tenon: Tenon) -> str:
    folder = tenon.data / "layers"
    given, expected = (np.load(folder / f"layer_elu_{end}.npy").transpose(0, 2, 3, 1) for end in ("in", "out"))
    (found,) = tenon.run([folder / "layer_elu_model.pb"], given).values()
    return compare(found, expected)


def slices_and_reshapes(tenon: Tenon) -> str:
    given = np.load(tenon.data / "layers" / "blob.npy")
    found = tenon.run([tenon.data / "layers" / "reshape_and_slice_routines.prototxt"], given)["output"]
    return compare(found, given.reshape(len(given), -1))


def architecture(name: str, precision: str, tenon: Tenon) -> str:
    recorded = (ARCHITECTURES | SSD_ARCHITECTURES)[name]
    described = tenon.call("inspect", tenon.architecture(name))
    (port,) = described["inputs"]
    shapes = (shape_text(port["shape"]), {port["name"]: shape_text(port["shape"]) for port in described["outputs"]})
    require(shapes == recorded, f"the shapes are {shapes}, not {recorded}")

    model: Arguments = [tenon.architecture(name), "--random-weights", "--precision", precision]
    pixels = np.random.default_rng(0).uniform(-128, 128, port["shape"])
    if name in SSD_ARCHITECTURES:
        # Random weights may find nothing, which would leave nothing to compare.
        model += [f"--output={output}" for output in (*recorded[1], "mbox_loc", "mbox_conf_flatten")]
    outputs = tenon.run(model, pixels)
    require(all(np.isfinite(tensor).all() for tensor in outputs.values()), "an output is not finite")
    if name in SSD_ARCHITECTURES:
        loaded = tenon.run(tenon.build(model), pixels)
        require(all(np.array_equal(outputs[name], loaded[name]) for name in outputs), "loading changed the boxes")
    return ", ".join(f"{name} {shape_text(tensor.shape)}" for name, tensor in outputs.items())


def inner_shapes(tenon: Tenon) -> str:
    cut = tenon.call("inspect", tenon.architecture("fcn_alexnet_deploy"), "--output", "score_fr_21classes")
    return near(cut["outputs"][0]["shape"], [1, 21, 16, 12], 0)


def training_file(name: str, shape: str, output: str, expected: list[int], tenon: Tenon) -> str:
    outputs = tenon.call("inspect", tenon.architecture(name), "--shape", f"data={shape}")["outputs"]
    return f"{output} {near([port['shape'] for port in outputs if port['name'] == output], [expected], 0)}"


def detectnet(tenon: Tenon) -> str:
    status, document, stderr = tenon.attempt("bench", tenon.architecture("detectnet_train_val"))
    require(status == 2 and len(document["error"]["diagnostics"]) == 1, f"there is not just one error: {stderr}")
    names = ["cluster", "cluster_gt", "score", "mAP", "train_transform", "val_transform"]
    require(all(f"`{name}`" in stderr for name in names) and "line 2495" in stderr, f"a layer is left out: {stderr}")
    return f"one error names all {len(names)} layers"


Case = Callable[[Tenon], str]

GROUPS: dict[str, dict[str, Case]] = {
    "trained": {
        "lenet": partial(lenet, "lenet", "lenet_iter_9000"),
        "lenet_v1": partial(lenet, "lenet_v1", "lenet_v1"),
        "squeezenet": squeezenet,
        "mtcnn": mtcnn,
        "super_resolution": super_resolution,
        "ultraface": ultraface,
    },
    "ssd": {
        **{name: partial(detector.check, False) for name, detector in DETECTORS.items()},
        **{f"{name}_keep_count": partial(detector.check, True) for name, detector in DETECTORS.items()},
        **{name: partial(architecture, name, "fp32") for name in SSD_ARCHITECTURES},
    },
    "layers": {
        **{name: partial(layer, name) for name in LAYERS.split()},
        "tensorflow_elu": tensorflow_elu,
        "slices_and_reshapes": slices_and_reshapes,
    },
    "architectures": {
        **{name: partial(architecture, name, "fp32") for name in ARCHITECTURES},
        "fcn_alexnet_cut": inner_shapes,
        "fcn_alexnet_train_val": partial(
            training_file, "fcn_alexnet_train_val", "1x3x500x356", "score", [1, 21, 500, 356]
        ),
        "googlenet_train_val": partial(training_file, "googlenet_train_val", "1x3x224x224", "loss3/loss3", [1, 1000]),
        "detectnet_train_val": detectnet,
    },
    "fp16": {name: partial(architecture, name, "fp16") for name in ARCHITECTURES | SSD_ARCHITECTURES},
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tenon", required=True, metavar="PATH", help="the tenon program")
    parser.add_argument("--data", required=True, type=Path, metavar="DIR")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", action="append", choices=GROUPS, help="repeatable; by default all but fp16")
    args = parser.parse_args()
    if not (args.data / "caffe").is_dir():
        print(f"skipped the Caffe models: {args.data / 'caffe'} is missing")
        return 0

    verdicts = []
    for group in args.only or [group for group in GROUPS if group != "fp16"]:
        for name, case in GROUPS[group].items():
            start = time.monotonic()
            with tempfile.TemporaryDirectory() as scratch:
                try:
                    verdict, text = "ok", case(Tenon(args.tenon, args.device, args.data, Path(scratch)))
                except (Failure, OSError, subprocess.TimeoutExpired) as cause:
                    verdict, text = "FAIL", str(cause)
            print(f"{verdict:4} {time.monotonic() - start:5.1f} s  {group}/{name}: {text}", flush=True)
            verdicts.append(verdict)
    print(f"{verdicts.count('ok')} passed, {verdicts.count('FAIL')} failed")
    return 1 if "FAIL" in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
