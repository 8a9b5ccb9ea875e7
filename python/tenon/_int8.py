"""INT8 scales from sample inputs."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

from . import _native
from ._errors import TenonWarning
from ._network import Model, as_network
from ._sources import Sources, files_among
from ._types import File, Tensors

Calibration: TypeAlias = Mapping[str, float] | File


class Scales(dict[str, float]):
    """The value of one INT8 step, for each tensor by name."""

    _sources: Sources = ()

    @classmethod
    def load(cls, path: File) -> "Scales":
        """Reads a TensorRT calibration cache or an NVDLA JSON table."""
        scales = cls(_native.load_scales(path))
        scales._sources = files_among(path)
        return scales

    def save(self, path: File) -> None:
        """Writes an NVDLA table if the name ends in `.json`, and otherwise a TensorRT cache."""
        _native.save_scales(self, path)


def as_scales(calibration: Calibration | None) -> Scales | None:
    if calibration is None:
        return None
    return Scales(calibration) if isinstance(calibration, Mapping) else Scales.load(calibration)


def sources_of(calibration: Calibration | None) -> Sources:
    if isinstance(calibration, Scales):
        return calibration._sources
    return () if isinstance(calibration, Mapping) else files_among(calibration)


def calibrate(
    model: Model,
    samples: Iterable[Tensors],
    *,
    method: Literal["mse", "entropy", "percentile", "minmax"] = "mse",
    percentile: float | None = None,
    target: str | None = None,
    threads: int | None = None,
) -> Scales:
    """Finds scales by running each sample in FP32 on the CPU. A sample is what `Engine.run` takes, on the host.

    It has the network's first shape. The samples are read one at a time, and not kept. With a `target`,
    scales are shared as that DLA requires.
    """
    calibrator = _native.Calibrator(as_network(model)._native, method, percentile, target, threads)
    for sample in samples:
        calibrator.add(sample)
    scales, silent = calibrator.finish()
    if silent:
        names = ", ".join(f"`{name}`" for name in silent)
        warnings.warn(f"the samples left {names} at zero, so a range of 1 was assumed", TenonWarning, stacklevel=2)
    return Scales(scales)
