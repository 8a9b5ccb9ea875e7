#!/usr/bin/env python3
"""Times ViT-B/16 in FP16 on the GPU, in tenon and in PyTorch, and prints one JSON line for each batch.

    pip install torch timm onnx onnxscript
    python benchmarks/gpu_transformer.py --tenon target/release/tenon [--batch 1 32] [--compile] [--tune]

The weights are seeded. PyTorch uses its fused attention and replays one CUDA graph; with --compile it also runs through
torch.compile. tenon builds from PyTorch's own ONNX export. Times are medians on the device, in milliseconds, and errors
are relative L2 distances from PyTorch in FP32.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch

WARMUP_RUNS = 100
TIMED_RUNS = 500
# FP16's tolerance in docs/engines.md.
TOLERANCE = 5e-3


def seeded_model() -> torch.nn.Module:
    torch.manual_seed(0)
    model = timm.create_model("vit_base_patch16_224").eval()
    # Biases start at 0 and scales at 1, which an exporter would fold away.
    for parameter in model.parameters():
        parameter.add_(0.02 * torch.randn_like(parameter))
    return model


def replay_ms(forward: Callable[[torch.Tensor], torch.Tensor], images: torch.Tensor) -> float:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            forward(images)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        forward(images)
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(WARMUP_RUNS + TIMED_RUNS)]
    for start, end in events:
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in events[WARMUP_RUNS:])


def call(tenon: str, *arguments: str | Path) -> dict[str, Any]:
    return json.loads(subprocess.run([tenon, *arguments, "--json"], stdout=subprocess.PIPE, check=True).stdout)


def error(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float((found.to(expected) - expected).norm() / expected.norm())


def measure(options: argparse.Namespace, batch: int, folder: Path) -> dict[str, float]:
    model, images = seeded_model(), torch.randn(batch, 3, 224, 224)
    onnx, engine, given, saved = (folder / f"vit{batch}.{kind}" for kind in ("onnx", "engine", "npy", "npz"))
    with contextlib.redirect_stdout(sys.stderr):
        torch.onnx.export(model, (images,), onnx, output_names=["scores"], verbose=False)
    np.save(given, images.numpy())
    expected = model.cuda()(images.cuda())

    model, halves = model.half(), images.cuda().half()
    figures = {"batch": batch, "pytorch_ms": replay_ms(model, halves), "pytorch_error": error(model(halves), expected)}
    if options.compile:
        figures["compiled_ms"] = replay_ms(torch.compile(model, dynamic=False), halves)

    for name, flags in [("tenon", []), ("tuned", ["--tune"])][: 1 + options.tune]:
        built = call(options.tenon, "build", onnx, "--device", "cuda", "--precision", "fp16", *flags, "-o", engine)
        call(options.tenon, "run", engine, "--input", given, "--save", saved)
        figures[f"{name}_ms"] = call(options.tenon, "bench", engine, "--input", given, "--seconds", "1")["compute_ms"]
        figures[f"{name}_error"] = error(torch.from_numpy(np.load(saved)["scores"]), expected)
        figures[f"{name}_build_s"] = built["build_ms"] / 1000
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tenon", required=True)
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--tune", action="store_true", help="also time a tuned engine")
    parser.add_argument("--keep", type=Path, help="an existing folder in which to leave the models and engines")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    print(json.dumps({"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}))
    is_accurate = True
    with tempfile.TemporaryDirectory() as scratch:
        for batch in options.batch:
            figures = measure(options, batch, options.keep or Path(scratch))
            print(json.dumps({name: float(f"{value:.4g}") for name, value in figures.items()}), flush=True)
            is_accurate &= all(figures.get(f"{name}_error", 0) <= TOLERANCE for name in ("tenon", "tuned"))
    return 0 if is_accurate else 1


if __name__ == "__main__":
    sys.exit(main())
