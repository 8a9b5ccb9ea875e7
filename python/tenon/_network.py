"""A model as it was read, before any optimisation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from . import _native
from ._sources import Sources, files_among, refuse_to_replace
from ._types import File

Shapes: TypeAlias = Sequence[int] | Sequence[Sequence[int]]


@dataclass(frozen=True)
class Port:
    """An input or output. `dtype` is the name that NumPy and PyTorch have for its elements, such as `float32`."""

    name: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    """A layer as the model's author wrote it."""

    name: str
    op: str
    outputs: tuple[Port, ...]


class Network:
    """A model of any supported format, from a file or a file's contents, with the shapes that it is to take.

    `shapes` has a shape, or a list of them, for each input by name; the name may be left out if there is one input.
    `batch_range` is the least, the usual and the largest batch. `outputs` cuts the model at those tensors or layers.
    `weights` are those of a Caffe model, and `random_weights` allows a model that has none.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    notices: tuple[str, ...]
    _sources: Sources = ()

    def __init__(
        self,
        model: File | bytes,
        *,
        shapes: Shapes | Mapping[str, Shapes] | None = None,
        batch_range: tuple[int, int, int] | None = None,
        outputs: str | Iterable[str] = (),
        weights: File | None = None,
        random_weights: bool = False,
    ) -> None:
        named = [] if shapes is None else shapes.items() if isinstance(shapes, Mapping) else [(None, shapes)]
        pairs = [(name, shape) for name, given in named for shape in _each_shape(given)]
        names = [outputs] if isinstance(outputs, str) else list(outputs)
        subject = subject_of(model)
        self._adopt(_native.Network(model, weights, pairs, batch_range, names, random_weights), subject)
        self._sources = files_among(model, weights)

    def _adopt(self, native: _native.Network, subject: str) -> "Network":
        self._native, self._subject = native, subject
        self.inputs, self.outputs = map(ports, native.ports())
        self.notices = tuple(native.notices())
        return self

    @property
    def layers(self) -> tuple[Layer, ...]:
        """In the order in which they run."""
        return tuple(Layer(name, op, ports(outputs)) for name, op, outputs in self._native.layers())

    def save_onnx(self, path: File, *, opset: int | None = None) -> int:
        """Writes an ONNX model. Returns the opset: the one given, or else the lowest from 13 up that serves."""
        refuse_to_replace(path, self._sources)
        return self._native.save_onnx(path, opset)

    def __repr__(self) -> str:
        return f"<tenon.Network {self._subject}: {signature(self.inputs, self.outputs)}>"


Model: TypeAlias = Network | File | bytes


def as_network(model: Model, *, random_weights: bool = False) -> Network:
    return model if isinstance(model, Network) else Network(model, random_weights=random_weights)


def subject_of(source: File | bytes) -> str:
    """Without the folder, since reports are passed on."""
    return "model" if isinstance(source, bytes) else Path(source).name.encode(errors="replace").decode()


def ports(described: Iterable[tuple[str, str, list[int]]]) -> tuple[Port, ...]:
    return tuple(Port(name, dtype, tuple(shape)) for name, dtype, shape in described)


def signature(*sides: Iterable[Port]) -> str:
    return " -> ".join(", ".join(f"{port.name} {port.dtype}{list(port.shape)}" for port in side) for side in sides)


def _each_shape(given: Sequence[Any]) -> list[Sequence[int]]:
    return list(given) if len(given) > 0 and isinstance(given[0], Sequence) else [given]
