"""Finds the first layer at which an engine, or a run that was made elsewhere, goes wrong."""

from collections.abc import Mapping

from . import _native
from ._engine import Engine, build
from ._int8 import Calibration, as_scales
from ._network import Model
from ._report import Report
from ._types import File, Precision, Tensor, Tensors


class Comparison(Report):
    """`match` means that rounding explains every error. Otherwise `first_bad_layer` has a name in the model."""

    def __init__(self, texts: tuple[str, str]) -> None:
        super().__init__(texts)
        self.match: bool = self.json["match"]
        self.first_bad_layer: str | None = self.json["first_bad_layer"]

    def __repr__(self) -> str:
        side = "the engine" if self.json["judged"] == "engine" else "the other side"
        verdict = "matches" if self.match else f"is first wrong at `{self.first_bad_layer}`"
        return f"<tenon.Comparison: {side} {verdict}>"


def compare(
    engine: Engine | Model,
    inputs: Tensors | None = None,
    *,
    against: Engine | Mapping[str, Tensor] | File | None = None,
    precision: Precision | None = None,
    calibration: Calibration | None = None,
) -> Comparison:
    """Judges each step of an engine against the reference, and then each step of `against`. A model is built first.

    `against` is another engine, or the tensors of a run made elsewhere: by name, or in a file or folder as
    `tenon compare` reads them. `precision` and `calibration` are those of that run; by default, the engine's precision.
    Without `inputs`, that run's own are used, or else seeded ones. A mismatch is not an error.
    """
    if not isinstance(engine, Engine):
        engine = build(engine, self_test=False)
    other = (
        against._native
        if isinstance(against, Engine)
        else list(against.items())
        if isinstance(against, Mapping)
        else against
    )
    return Comparison(
        _native.compare(engine._native, engine._subject, inputs, other, precision, as_scales(calibration))
    )
