#!/usr/bin/env python3
"""Times ONNX models on the CPU in tenon, ONNX Runtime, OpenVINO and MNN, side by side.

    pip install numpy onnx onnxruntime openvino MNN && pip uninstall -y openvino-telemetry
    python benchmarks/networks.py zoo
    python benchmarks/cpu.py zoo/*.onnx --tenon target/release/tenon

Each runtime has a process of its own and the rounds are interleaved, so that drift hits all alike. A figure is the
best round's median, in ms, from host inputs to host outputs. Every runtime's answers are checked against ONNX
Runtime's; one that fails or is wrong shows as `-`, with the cause on standard error. Above 1, tenon is ahead.
The last column is the median of each round's own ratio. If the two differ much, the machine drifts: take more rounds.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

Arrays = dict[str, Any]
TOLERANCES = {"fp32": 1e-3, "bf16": 3e-2, "int8": 0.2}
# Of each element. Noise can drive a last sigmoid so far out that ONNX Runtime gives only its own rounding.
SIGMOID_ERROR = 2.4e-7


@dataclass
class Job:
    model: Path
    threads: int
    is_bf16: bool
    folder: Path

    def arrays(self, name: str) -> Arrays:
        return dict(np.load(self.folder / f"{name}.npz"))


def load_onnxruntime(job: Job, inputs: Arrays, outputs: list[str]) -> Callable[[], list[Any]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = job.threads, 3
    session = onnxruntime.InferenceSession(job.model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(outputs, inputs)


def load_openvino(job: Job, inputs: Arrays, outputs: list[str]) -> Callable[[], list[Any]]:
    import openvino

    core = openvino.Core()
    model = core.read_model(job.model)
    model.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {"INFERENCE_NUM_THREADS": job.threads, "PERFORMANCE_HINT": "LATENCY"}
    settings["INFERENCE_PRECISION_HINT"] = "bf16" if job.is_bf16 else "f32"
    request = core.compile_model(model, "CPU", settings).create_infer_request()

    def infer() -> list[Any]:
        results = request.infer(inputs, share_inputs=True, share_outputs=True)
        return [results[name] for name in outputs]

    return infer


def load_mnn(job: Job, inputs: Arrays, outputs: list[str]) -> Callable[[], list[Any]]:
    import MNN

    converted, expr = job.folder / "model.mnn", MNN.expr
    if not converted.exists():
        import _tools  # The converter itself: its command-line wrapper uploads usage logs.

        _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", str(job.model), "--MNNModel", str(converted)])
    runtime = MNN.nn.create_runtime_manager(({"backend": 0, "precision": "high", "numThread": job.threads},))
    module = MNN.nn.load_module_from_file(str(converted), list(inputs), outputs, runtime_manager=runtime)
    typed = [(x, expr.float) if x.dtype.kind == "f" else (x.astype(np.int32), expr.int) for x in inputs.values()]

    def infer() -> list[Any]:
        results = module.forward([expr.const(x, list(x.shape), expr.NCHW, kind) for x, kind in typed])
        return [expr.convert(y, expr.NCHW).read().copy() for y in results]

    return infer


PEERS = {"onnxruntime": load_onnxruntime, "openvino": load_openvino, "mnn": load_mnn}


def time_peer(peer: str, job: Job, seconds: float) -> None:
    """Runs in the peer's own process, and leaves its answers and its time in the job's folder."""
    outputs = list(job.arrays("expected"))
    infer = PEERS[peer](job, job.arrays("inputs"), outputs)
    infer()
    np.savez(job.folder / "answers.npz", **dict(zip(outputs, infer(), strict=True)))
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        infer()
        times.append(time.perf_counter() - start)
    (job.folder / "time").write_text(str(1e3 * statistics.median(times)))


def prepare(job: Job, shapes: dict[str, list[int]]) -> None:
    """Saves seeded inputs and ONNX Runtime's answers to them. An open dimension is 1 unless `shapes` sets it."""
    graph, random = onnx.load(job.model).graph, np.random.default_rng(0)
    constants = {tensor.name for tensor in graph.initializer}
    inputs: Arrays = {}
    for port in (port for port in graph.input if port.name not in constants):
        tensor = port.type.tensor_type
        shape = shapes.get(port.name, shapes.get("", [max(extent.dim_value, 1) for extent in tensor.shape.dim]))
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        # 0 and 1 are valid as tokens, types and masks alike.
        values = (
            random.random(shape) if dtype.kind == "f" else random.integers(0, 256 if dtype == np.uint8 else 2, shape)
        )
        inputs[port.name] = values.astype(dtype)
    outputs = [port.name for port in graph.output]
    np.savez(job.folder / "inputs.npz", **inputs)
    np.savez(job.folder / "expected.npz", **dict(zip(outputs, load_onnxruntime(job, inputs, outputs)(), strict=True)))


def time_once(runtime: str, job: Job, args: argparse.Namespace) -> float:
    def run(*command: object) -> str:
        # Of the peers, only OpenVINO can be capped.
        environment = os.environ | ({"ONEDNN_MAX_CPU_ISA": "AVX2"} if args.isa else {})
        return subprocess.run(
            list(map(str, command)), capture_output=True, text=True, check=True, env=environment
        ).stdout

    common = [job.model, "--threads", job.threads, *(["--precision", "bf16"] if job.is_bf16 else [])]
    try:
        if runtime == "tenon":
            common += ["--input", job.folder / "inputs.npz", *(["--isa", args.isa] if args.isa else [])]
            run(args.tenon, "run", *common, "--save", job.folder / "answers.npz")
            milliseconds = json.loads(run(args.tenon, "bench", *common, "--seconds", args.seconds, "--json"))[
                "median_ms"
            ]
        else:
            run(sys.executable, __file__, *common, "--seconds", args.seconds, "--peer", runtime, "--folder", job.folder)
            milliseconds = float((job.folder / "time").read_text())
    except subprocess.CalledProcessError as failure:
        print(f"{runtime} fails on {job.model}: {failure.stderr.strip()[-200:]}", file=sys.stderr)
        return math.inf
    answers = job.arrays("answers")
    for name, expected in job.arrays("expected").items():
        answer, expected = answers[name].astype(float).ravel(), expected.astype(float).ravel()
        allowed = TOLERANCES[args.precision] * np.linalg.norm(expected) + SIGMOID_ERROR * math.sqrt(expected.size)
        if answer.size != expected.size or not np.linalg.norm(answer - expected) <= allowed:
            print(f"{runtime} gives another `{name}` on {job.model}", file=sys.stderr)
            return math.inf
    return milliseconds


def compare(args: argparse.Namespace) -> None:
    runtimes, ratios = [*(["openvino"] if args.isa or args.precision == "bf16" else args.peers.split(",")), "tenon"], []
    print(f"{'ms':20}" + "".join(f"{name:>13}" for name in runtimes))
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            job = Job(model, args.threads, args.precision == "bf16", Path(folder))
            prepare(job, dict(args.shape))
            rounds = [[time_once(runtime, job, args) for runtime in runtimes] for _ in range(args.rounds)]
        best = [min(times) for times in zip(*rounds, strict=True)]
        if math.isinf(best[-1]) or math.isinf(min(best[:-1])):
            sys.exit(f"{model} has no pair of times to compare")
        ratios.append(min(best[:-1]) / best[-1])
        cells = "".join(f"{'-':>13}" if math.isinf(ms) else f"{ms:13.2f}" for ms in best)
        by_round = statistics.median(min(times[:-1]) / times[-1] for times in rounds)
        print(f"{model.stem:20}{cells}{ratios[-1]:8.2f}x{by_round:8.2f}x", flush=True)
    print(f"fastest peer / tenon: geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


def shape(text: str) -> tuple[str, list[int]]:
    name, _, extents = text.rpartition("=")
    return name, [int(extent) for extent in extents.split("x")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--tenon", default="tenon")
    parser.add_argument("--peers", default=",".join(PEERS), help="default: %(default)s")
    parser.add_argument("--shape", type=shape, action="append", default=[], help="[NAME=]1x3x224x224, for open inputs")
    parser.add_argument(
        "--precision", choices=TOLERANCES, default="fp32", help="int8 is for Q/DQ models, and bf16 runs OpenVINO alone"
    )
    parser.add_argument("--isa", choices=["avx2"], help="caps tenon and OpenVINO, and leaves out the others")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        time_peer(args.peer, Job(args.models[0], args.threads, args.precision == "bf16", args.folder), args.seconds)
    else:
        compare(args)


if __name__ == "__main__":
    main()
