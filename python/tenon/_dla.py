"""Which layers reach a DLA, and the rewrites that bring the others there."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from . import _native
from ._int8 import Calibration, Scales, as_scales, sources_of
from ._network import Model, Network, as_network
from ._report import Report
from ._types import File


@dataclass(frozen=True)
class Finding:
    """A rule that is broken or in doubt, with the layer's own numbers."""

    rule: str
    grade: Literal["fails", "at-risk", "hazard", "note"]
    message: str
    fix: str | None


@dataclass(frozen=True)
class PlacedLayer:
    name: str
    op: str
    device: Literal["dla", "gpu", "folded"]
    findings: tuple[Finding, ...]


def _findings(described: Iterable[Mapping[str, Any]]) -> tuple[Finding, ...]:
    return tuple(Finding(it["rule"], it["grade"], it["message"], it["fix"]) for it in described)


class Check(Report):
    """`fits` means that nothing is on the GPU, and no finding is worse than a note.

    `findings` are those about the network as a whole.
    """

    def __init__(self, texts: tuple[str, str]) -> None:
        super().__init__(texts)
        self.fits: bool = self.json["fits"]
        self.findings = _findings(self.json["findings"])
        self.layers = tuple(
            PlacedLayer(it["name"], it["op"], it["device"], _findings(it["findings"])) for it in self.json["layers"]
        )

    def __repr__(self) -> str:
        on_dla, elsewhere = (sum(layer.device == device for layer in self.layers) for device in ("dla", "gpu"))
        verdict = "fits" if self.fits else "does not fit"
        layers = f"{on_dla} layers on the DLA, {elsewhere} off it"
        return f"<tenon.Check for {self.json['target']}: {verdict}; {layers}; {self.json['basis']}>"


def check(model: Model, target: str, *, precision: Literal["fp16", "int8"] | None = None) -> Check:
    """Says which layers reach the DLA of `target`, such as `xavier@7.1`, `orin` or `nvdla-full`, and why others do not.

    For a board this is a prediction from published rules.
    """
    network = as_network(model, random_weights=True)
    return Check(_native.check(network._native, network._subject, target, precision))


@dataclass(frozen=True)
class Part:
    """A fitted network, or a piece of one. It reads the inputs and the outputs of earlier parts, by name."""

    device: Literal["dla", "gpu"]
    network: Network
    scales: Scales | None


class Fit(Report):
    """`fits` means that the whole network passes the check, as one part.

    `parts` are in running order, and empty if the fitting could not be finished. `remaining` are the layers that stay
    off the DLA.
    """

    def __init__(self, native: _native.Fit, subject: str) -> None:
        super().__init__(native.texts(subject))
        self._native = native
        self.fits: bool = self.json["fits"]
        self.remaining = tuple(
            PlacedLayer(it["name"], it["op"], "gpu", _findings(it["findings"])) for it in self.json["remaining"]
        )
        self.parts = tuple(
            Part(it["device"], Network.__new__(Network)._adopt(network, subject), as_scales(scales))
            for it, (network, scales) in zip(self.json["parts"], native.parts(), strict=True)
        )

    def save(self, path: File) -> list[Path]:
        """Writes the parts as ONNX, each with any scales beside it as `NAME.cache`, and returns their paths.

        One part goes to `path`, and several to names such as `NAME.2.gpu.onnx`. Having none is an error.
        """
        return self._native.save(path)

    def __repr__(self) -> str:
        verdict = "fits" if self.fits else "does not fit whole"
        counts = f"rewrites: {len(self.json['rewrites'])}, parts: {len(self.parts)}, remaining: {len(self.remaining)}"
        return f"<tenon.Fit for {self.json['target']}: {verdict}; {counts}; {self.json['basis']}>"


def fit(
    model: Model,
    target: str,
    *,
    precision: Literal["fp16", "int8"] | None = None,
    calibration: Calibration | None = None,
    split: bool = False,
    approximate: bool = False,
) -> Fit:
    """Rewrites a network until a board's DLA takes it, and proves that the answers are kept.

    `split` allows several parts, and `approximate` rewrites that change the values. A network that cannot fit is not
    an error.
    """
    network = as_network(model)
    native = _native.Fit(network._native, target, precision, as_scales(calibration), split, approximate)
    for source in sources_of(calibration):
        native.protect(source)
    return Fit(native, network._subject)
