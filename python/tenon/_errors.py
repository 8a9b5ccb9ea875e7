"""Exceptions, which carry the diagnostics that the command would print."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Diagnostic:
    """One finding. `code` is a stable identifier, such as `onnx.operator`, and `layer` a name in the model."""

    code: str
    message: str
    file: Path | None = None
    layer: str | None = None
    help: str | None = None

    def __str__(self) -> str:
        file = "" if self.file is None else f"{self.file}: "
        layer = "" if self.layer is None else f"layer `{self.layer}`: "
        way_out = "" if self.help is None else f"\n  help: {self.help}"
        return f"error[{self.code}]: {file}{layer}{self.message}{way_out}"


class Error(Exception):
    """The base of tenon's exceptions. `diagnostics` is never empty."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class InputError(Error, ValueError):
    """A file, an option or a tensor cannot be used as given."""


class DeviceError(Error):
    """The device, its driver or its compiler is missing or failed."""


class MismatchError(Error):
    """An engine's answers differ from the reference's."""


class UnfitError(Error):
    """The device cannot run some of the layers, and they may not fall back."""


class InternalError(Error):
    """A fault in tenon."""


class TenonWarning(UserWarning):
    """A doubt about a result that was still made."""
