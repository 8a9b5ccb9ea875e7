"""Builds, loads and runs engines."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from . import _native
from ._errors import TenonWarning
from ._int8 import Calibration, as_scales, sources_of
from ._network import Model, Port, as_network, ports, signature, subject_of
from ._nvrtc import with_nvrtc
from ._sources import Sources, refuse_to_replace
from ._types import Device, File, Precision, Stream, Tensors


@dataclass(frozen=True)
class ShapeSet:
    """Shapes that the inputs can have together, and the outputs that they give."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


class Context:
    """The memory and threads for one run at a time, from `Engine.context`. Calls from several threads take turns."""

    def __init__(self, engine: "Engine") -> None:
        self._native = engine._native.context()
        self._names = [port.name for port in engine.outputs]

    def run(self, inputs: Tensors, out: Tensors | None = None) -> dict[str, Any]:
        """Runs without the GIL, and returns the outputs by name: new NumPy arrays, or the tensors of `out`, filled.

        Give tensors by name, in a list in the ports' order, or bare if there is one. Their types must be the ports'.
        With tensors on the GPU, `out` is needed, and the run has ended when this returns.
        """
        return self._native.run(inputs, out)

    def enqueue(self, inputs: Tensors, out: Tensors, *, stream: Stream) -> None:
        """Puts a run on a CUDA stream, and returns without waiting. Later work on that stream sees `out` filled.

        The tensors must be on the GPU or in pinned memory, and are kept alive for the run. `stream` is a stream of
        PyTorch, an object with `__cuda_stream__`, or a live `cudaStream_t` as a number.
        """
        self._native.enqueue(inputs, out, _handle(stream))

    def wait(self) -> dict[str, tuple[int, ...]]:
        """Waits for what was enqueued, and returns the true shape of each output of the last run.

        Only this reports that run's faults in the data, such as an index out of range.
        """
        return dict(zip(self._names, map(tuple, self._native.wait()), strict=True))


def _handle(stream: Stream) -> int:
    if isinstance(stream, int):
        return stream
    if hasattr(stream, "cuda_stream"):
        return stream.cuda_stream
    if hasattr(stream, "__cuda_stream__"):
        return stream.__cuda_stream__()[1]
    raise TypeError(f"`stream` must be a CUDA stream or its handle, not a `{type(stream).__name__}`")


class Engine:
    """A network that is ready to run on one device, from `build` or `load`. Threads may share it, and it pickles.

    `inputs` and `outputs` are those of the first of `shapes`. `target` is the instruction set, GPU architecture or DLA
    of its plan. `notices` are what a user should be told, such as that the plan was rebuilt for this machine.
    """

    def __init__(self, native: _native.Engine, subject: str, machine: Mapping[str, Any], sources: Sources = ()) -> None:
        self._sources = sources
        self._native, self._subject, self._machine = native, subject, machine
        self._idle: list[Context] = []
        self.device, self.precision, self.target = native.setting()
        self.shapes = tuple(ShapeSet(ports(inputs), ports(outputs)) for inputs, outputs in native.shapes())
        self.inputs, self.outputs = self.shapes[0].inputs, self.shapes[0].outputs
        self.notices = tuple(native.notices())
        for warning in native.warnings():
            warnings.warn(warning, TenonWarning, stacklevel=3)

    def context(self) -> Context:
        return Context(self)

    def run(self, inputs: Tensors, out: Tensors | None = None) -> dict[str, Any]:
        """As `Context.run`. The engine keeps as many contexts as there have been calls at once."""
        try:
            context = self._idle.pop()
        except IndexError:
            context = None
        context = context or self.context()
        try:
            return context._native.run(inputs, out)
        finally:
            self._idle.append(context)

    def save(self, path: File) -> None:
        """Replaces the file in one step, so a failure leaves what was there."""
        refuse_to_replace(path, self._sources)
        self._native.save(path)

    def save_timing_cache(self, path: File) -> None:
        """Writes the `timing_cache` that `build` was given, with what `tune` added."""
        refuse_to_replace(path, self._sources)
        self._native.save_timing_cache(path)

    def to_bytes(self) -> bytes:
        """What `save` would write, for `load`."""
        return self._native.to_bytes()

    def __reduce__(self) -> tuple[Callable[..., "Engine"], tuple[Any, ...]]:
        # The paths belong to this machine.
        kept = {name: self._machine[name] for name in ("threads", "dla_core", "exact")}
        return _restore, (self.to_bytes(), kept)

    def __repr__(self) -> str:
        setting = f"{self.device} {self.precision}"
        return f"<tenon.Engine {self._subject}, {setting}: {signature(self.inputs, self.outputs)}>"


def _restore(contents: bytes, settings: Mapping[str, Any]) -> Engine:
    return load(contents, **settings)


def build(
    model: Model,
    *,
    device: Device | None = None,
    precision: Precision | None = None,
    layer_precisions: Mapping[str, Precision] | None = None,
    calibration: Calibration | None = None,
    symmetric: bool = False,
    target: str | None = None,
    fallback: Device | None = None,
    layer_devices: Mapping[str, Device] | None = None,
    fit: bool = False,
    dla_core: int | None = None,
    exact: bool = False,
    gpu_arch: str | None = None,
    nvrtc: File | None = None,
    kernel_cache: File | None = None,
    tune: bool = False,
    timing_cache: File | None = None,
    threads: int | None = None,
    self_test: bool = True,
) -> Engine:
    """Builds an engine, and tests it against the reference. The keywords are the options of `tenon build`.

    As there, `target` implies the DLA, and `calibration` INT8. Otherwise it is the CPU, in FP32.
    The keys of `layer_precisions` and `layer_devices` are names, or patterns such as `head/*`; later ones win.
    """
    network = as_network(model)
    machine = {"threads": threads, "self_test": self_test, "dla_core": dla_core, "exact": exact}
    settings = {
        "device": device or ("dla" if target else "cpu"),
        "precision": precision or (None if calibration is None else "int8"),
        "layer_precisions": list((layer_precisions or {}).items()),
        "calibration": as_scales(calibration),
        "symmetric": symmetric,
        "target": target,
        "fallback": fallback,
        "layer_devices": list((layer_devices or {}).items()),
        "fit": fit,
        "gpu_arch": gpu_arch,
        "tune": tune,
        "timing_cache": timing_cache,
    }

    def attempt(nvrtc: File | None) -> _native.Engine:
        return _native.build(network._native, {**machine, "nvrtc": nvrtc, "kernel_cache": kernel_cache}, settings)

    return Engine(with_nvrtc(attempt, nvrtc), network._subject, machine, network._sources + sources_of(calibration))


def load(
    engine: File | bytes,
    *,
    threads: int | None = None,
    self_test: bool = False,
    dla_core: int | None = None,
    exact: bool = False,
    nvrtc: File | None = None,
    kernel_cache: File | None = None,
) -> Engine:
    """Loads an engine from a file or a file's contents. It keeps the device and precision that it was built with."""
    subject = subject_of(engine)
    machine = {"threads": threads, "self_test": self_test, "dla_core": dla_core, "exact": exact}

    def attempt(nvrtc: File | None) -> _native.Engine:
        return _native.load(engine, {**machine, "nvrtc": nvrtc, "kernel_cache": kernel_cache})

    return Engine(with_nvrtc(attempt, nvrtc), subject, machine)
