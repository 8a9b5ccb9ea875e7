"""Finds the NVRTC of the `cuda` extra, in an environment that has not been activated, such as a notebook's."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ._errors import DeviceError
from ._types import File

T = TypeVar("T")


def with_nvrtc(work: Callable[[File | None], T], given: File | None) -> T:
    """Tries tenon's usual places first, as the command does, and then each wheel that this Python could import."""
    if given is not None or os.environ.get("TENON_NVRTC"):
        return work(given)
    try:
        return work(None)
    except DeviceError as error:
        if not _lacks_nvrtc(error):
            raise
        for library in (found for folder in sys.path for found in Path(folder).glob("nvidia/cu*/lib/libnvrtc.so.*")):
            try:
                return work(library.absolute())
            except DeviceError as later:
                if not _lacks_nvrtc(later):
                    raise later from None
        raise


def _lacks_nvrtc(error: DeviceError) -> bool:
    return error.diagnostics[0].code == "cuda.nvrtc"
