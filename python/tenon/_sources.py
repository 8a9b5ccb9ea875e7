"""Keeps a result from replacing a file that it was made from."""

from pathlib import Path
from typing import TypeAlias

from ._errors import Diagnostic, InputError
from ._types import File

Sources: TypeAlias = tuple[Path, ...]


def files_among(*given: File | bytes | None) -> Sources:
    return tuple(Path(source).absolute() for source in given if not isinstance(source, bytes | None))


def refuse_to_replace(path: File, sources: Sources) -> None:
    if Path(path).exists() and any(source.exists() and source.samefile(path) for source in sources):
        message = "the result was made from this file, and would replace it"
        raise InputError([Diagnostic("file.write", message, Path(path), help="choose another name")])
