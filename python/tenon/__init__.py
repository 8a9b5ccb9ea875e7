"""An inference engine builder and runtime for CPUs, NVIDIA GPUs and DLAs.

    engine = tenon.build("model.onnx")
    scores = engine.run(image)["scores"]

The names here are the stable interface. The modules under it may change in any release.
"""

from ._compare import Comparison, compare
from ._dla import Check, Finding, Fit, Part, PlacedLayer, check, fit
from ._engine import Context, Engine, ShapeSet, build, load
from ._errors import (
    DeviceError,
    Diagnostic,
    Error,
    InputError,
    InternalError,
    MismatchError,
    TenonWarning,
    UnfitError,
)
from ._int8 import Scales, calibrate
from ._native import VERSION as _VERSION
from ._network import Layer, Network, Port
from ._report import Report

__version__ = _VERSION

__all__ = [
    "Check",
    "Comparison",
    "Context",
    "DeviceError",
    "Diagnostic",
    "Engine",
    "Error",
    "Finding",
    "Fit",
    "InputError",
    "InternalError",
    "Layer",
    "MismatchError",
    "Network",
    "Part",
    "PlacedLayer",
    "Port",
    "Report",
    "Scales",
    "ShapeSet",
    "TenonWarning",
    "UnfitError",
    "build",
    "calibrate",
    "check",
    "compare",
    "fit",
    "load",
]

# Tracebacks and pickles then name nothing private.
for _name in __all__:
    globals()[_name].__module__ = __name__
