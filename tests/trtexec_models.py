#!/usr/bin/env python3
"""Types NVIDIA's command lines as their users do, on published networks, in a folder that cannot be written.

    pip install numpy pillow onnx onnxruntime
    python tests/trtexec_models.py --tenon target/release/tenon --data DIR

The program is linked as `trtexec` and `tensorRT_optimization`, and sees no GPU.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
from PIL import Image
from tensorflow_models import TIME_LIMIT_SECONDS, Cases, Failure, Tenon, require, run_cases

GOOGLENET = "trtexec --deploy=googlenet_deploy.prototxt --output=prob --fp16"
FCN = "trtexec --deploy=fcn_alexnet_deploy.prototxt --output=score_fr_21classes --fp16 --useDLA=1"
AVERAGE = r"^Average over \d+ runs is [\d.]+ ms \(host walltime is [\d.]+ ms, 99% percentile time is [\d.]+\)\."
TIMES = "startEnqMs endEnqMs startH2dMs endH2dMs startComputeMs endComputeMs startD2hMs endD2hMs h2dMs computeMs d2hMs"


@dataclass(frozen=True)
class Shell:
    """The working directory is `folder`, which cannot be written. Its parent can."""

    folder: Path

    def type(self, line: str, status: int, *patterns: str) -> str:
        environment = os.environ | {"PATH": str(self.folder.parent / "bin"), "CUDA_VISIBLE_DEVICES": ""}
        done = subprocess.run(
            shlex.split(line),
            cwd=self.folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
            timeout=TIME_LIMIT_SECONDS,
        )
        require(done.returncode == status, f"`{line}` exits {done.returncode}:\n{done.stdout}")
        for pattern in patterns:
            require(re.search(pattern, done.stdout, re.MULTILINE), f"`{line}` lacks /{pattern}/:\n{done.stdout}")
        return done.stdout


@contextmanager
def shell(tenon: Tenon, *files: Path) -> Iterator[Shell]:
    program = shutil.which(tenon.program)
    if program is None:
        raise Failure(f"there is no program {tenon.program}")
    with TemporaryDirectory(dir=tenon.scratch) as home:
        folder, links = Path(home, "work"), Path(home, "bin")
        folder.mkdir()
        links.mkdir()
        for name in ("trtexec", "tensorRT_optimization"):
            (links / name).symlink_to(Path(program).resolve())
        for file in files:
            (folder / file.name).symlink_to(file.resolve())
        folder.chmod(0o555)
        before = folder.stat().st_mtime_ns
        yield Shell(folder)
        # Permissions do not stop root.
        require(folder.stat().st_mtime_ns == before, "something was written in the working directory")


def googlenet(tenon: Tenon, data: Path) -> str:
    with shell(tenon, data / "caffe/architectures/googlenet_deploy.prototxt") as user:
        for core in (1, 2):
            log = user.type(
                f"{GOOGLENET} --useDLA={core} --allowGPUFallback",
                0,
                f"core {core - 1}",
                '^Input "data": 3x224x224\nOutput "prob": 1000x1x1$',
                rf"{AVERAGE} \[estimated\]$",
            )
            fallen = re.findall("`(.*)` is not running on DLA, and fell back", log)
            require(fallen == ["prob"], f"{fallen} fell back")
        user.type(f"{GOOGLENET} --useDLA=1", 1, "layer `prob`", "^could not build engine$")
        user.type(f"{GOOGLENET} --useDLACore=2 --allowGPUFallback", 1, "2 not available.* has 2 DLA cores")
    return "only `prob` falls back, on either core; with no fallback or no such core it fails"


def large_googlenet(flags: str, mode: str, tenon: Tenon, data: Path) -> str:
    text = (data / "caffe/architectures/googlenet_deploy.prototxt").read_text()
    large = tenon.scratch / "googlenet_1000.prototxt"
    large.write_text(text.replace("dim: 10 dim: 3 dim: 224 dim: 224", "dim: 1 dim: 3 dim: 1000 dim: 1000"))
    with shell(tenon, large) as user:
        line = f"trtexec --deploy={large.name} --output=pool5/7x7_s1 --iterations=1 --avgRuns=2 {flags}"
        user.type(line, 0, '^Input "data": 3x1000x1000$', f"^target +{mode}$", AVERAGE)
    return "runs"


def fcn_alexnet(tenon: Tenon, data: Path) -> str:
    with shell(tenon, data / "caffe/architectures/fcn_alexnet_deploy.prototxt") as user:
        user.type(FCN, 1, "layer `conv1`: padding is 100x100", r"`fit` cures .*`conv1`")
        user.type(f"{FCN} --allowGPUFallback", 0, "`conv1` is not running on DLA", AVERAGE)
    return "`conv1` is refused for its padding, with `fit` as the cure, and can fall back"


def exports(tenon: Tenon, data: Path) -> str:
    model = data / "onnx/super_resolution.onnx"
    picture = np.random.default_rng(0).random((2, 1, 224, 224), np.float32)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    (expected,) = onnxruntime.InferenceSession(model, options).run(None, {"input": picture})
    with shell(tenon, model) as user:
        home = user.folder.parent
        picture.tofile(home / "input.bin")
        user.type(f"trtexec --onnx={model.name} --shapes=input:2x1x224x224 --saveEngine=../net.engine", 0, "PASSED")
        user.type(
            "trtexec --loadEngine=../net.engine --loadInputs=input:../input.bin --exportOutput=../output.json"
            " --exportTimes=../times.json --exportProfile=../profile.json",
            0,
            r"\[I\] Throughput: [\d.]+ qps$",
            "^&&&& PASSED TensorRT.trtexec",
        )
        (output,), times, (count, *layers) = (
            json.loads((home / f"{name}.json").read_text()) for name in ("output", "times", "profile")
        )
    require((output["name"], output["dimensions"]) == ("output", "2x1x672x672"), f"it is {output['dimensions']}")
    error = np.linalg.norm(np.array(output["values"]) - expected.ravel()) / np.linalg.norm(expected)
    require(error < 1e-4, f"the output is off by {error:.1e}")
    require(len(times) >= 10 and all(list(run) == [*TIMES.split(), "latencyMs"] for run in times), str(times[0]))
    require(list(count) == ["count"] and abs(sum(layer["percentage"] for layer in layers) - 100) < 1e-6, str(layers))
    return f"error {error:.1e} against ONNX Runtime"


def typed(name: str, flags: str, precision: str, tenon: Tenon, data: Path) -> str:
    """A model's own types and Q/DQ layers decide, so that no scale is made up."""
    with shell(tenon, data / "onnx" / name) as user:
        log = user.type(f"trtexec --onnx={name} {flags} --duration=0", 0, f"target +cpu .*, {precision}$", "PASSED")
    require("placeholders" not in log, log)
    return "runs as the model has it"


def lenet(tenon: Tenon, data: Path) -> str:
    model, weights = data / "caffe/lenet/lenet.prototxt", data / "caffe/lenet/lenet_iter_9000.caffemodel"
    digits = sorted((data / "images/mnist").glob("*.pgm"))[::10]
    if not digits:
        return "skipped: there are no digits"
    tests = []
    for digit in digits:
        pixels = (255 - np.asarray(Image.open(digit), np.float32).reshape(1, 1, 28, 28)) / 255
        tests += [pixels.ravel(), tenon.run(model, pixels, "--weights", weights, "--output", "ip2")["ip2"].ravel()]
    with shell(tenon, model, weights) as user:
        np.concatenate(tests).tofile(user.folder.parent / "digits.bin")
        user.type(
            f"tensorRT_optimization --modelType=caffe --prototxt={model.name} --caffemodel={weights.name}"
            " --outputBlobs=ip2 --useDLA --testFile=../digits.bin --out=../lenet.bin",
            0,
            "^Fitted to xavier",
            f'^Test {len(digits) - 1}, output "ip2": passed',
        )
        devices = {
            layer["device"] for layer in tenon.call("inspect", user.folder.parent / "lenet.bin")["dla"]["layers"]
        }
    require(devices - {"folded"} == {"dla"}, f"its layers run on {devices}")
    return f"all on the DLA, and {len(digits)} digits match FP32"


CASES: Cases = {
    "googlenet": googlenet,
    "googlenet_1000_half2": partial(large_googlenet, "--half2", "cpu .*, fp16"),
    "googlenet_1000_int8": partial(large_googlenet, "--int8", "cpu .*, int8"),
    "googlenet_1000_dla": partial(large_googlenet, "--fp16 --useDLA=1", "dla .*, fp16"),
    "fcn_alexnet": fcn_alexnet,
    "exports": exports,
    "strongly_typed": partial(typed, "squeezenet_fp16.onnx", "--stronglyTyped", "fp16"),
    "quantised": partial(typed, "squeezenet_qdq.onnx", "--int8 --fp16", "fp16"),
    "lenet": lenet,
}

if __name__ == "__main__":
    sys.exit(run_cases(__doc__, CASES))
