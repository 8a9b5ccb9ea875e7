"""The types of arguments. Nothing here imports NumPy, so that the command starts without it."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias


class Tensor(Protocol):
    """A NumPy array, or a tensor of PyTorch, CuPy or another library that speaks DLPack."""

    def __dlpack_device__(self) -> object: ...


class StreamObject(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


class TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


Stream: TypeAlias = int | StreamObject | TorchStream
Tensors: TypeAlias = Tensor | list[Any] | tuple[Tensor, ...] | Mapping[str, Tensor]
File: TypeAlias = str | PathLike[str]
Device: TypeAlias = Literal["cpu", "cuda", "dla", "reference"]
Precision: TypeAlias = Literal["fp32", "fp16", "bf16", "int8"]
