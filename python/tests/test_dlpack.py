"""DLPack without a GPU: NumPy's tensors, and a producer that only claims to be on one. `test_torch.py` needs one."""

import ctypes
import weakref
from typing import Any

import numpy as np
import pytest
import tenon
from models import DOUBLE

CPU, CUDA, PINNED, VULKAN = 1, 2, 3, 7
SHAPE = (2, 1, 3)

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Header(ctypes.Structure):
    """DLPack's `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Producer:
    """Exports an array with some fields changed, and notes the stream that it was told of."""

    def __init__(self, array: Any, device: tuple[int, int] = (CPU, 0), **changes: Any) -> None:
        self.array, self.device, self.streams = array, device, list[int | None]()
        self.changes = {"device_type": device[0], "device_id": device[1], **changes}

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device

    def __dlpack__(self, *, stream: int | None = None, max_version: Any = None, **others: Any) -> object:
        self.streams.append(stream)
        capsule = self.array.__dlpack__(max_version=(1, 0))
        header = Header.from_address(capsule_pointer(capsule, b"dltensor_versioned"))
        for field, value in self.changes.items():
            setattr(header, field, value)
        return capsule


class OldProducer:
    """From before DLPack had versions."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU, 0

    def __dlpack__(self, stream: int | None = None) -> object:
        return self.array.__dlpack__()


@pytest.fixture(scope="module")
def context() -> tenon.Context:
    return tenon.build(DOUBLE).context()


def ramp() -> Any:
    return np.arange(6, dtype=np.float32).reshape(SHAPE)


@pytest.mark.parametrize("wrap", [Producer, OldProducer])
def test_tensors_are_used_in_place_and_then_freed(context: tenon.Context, wrap: Any) -> None:
    x, y = wrap(ramp()), wrap(np.zeros(SHAPE, np.float32))
    assert context.run(x, y)["y"] is y
    np.testing.assert_array_equal(y.array, 2 * ramp())
    alive = [weakref.ref(x.array), weakref.ref(y.array)]
    del x, y
    assert [array() for array in alive] == [None, None]


def test_layouts(context: tenon.Context) -> None:
    longer = np.arange(-2, 6, dtype=np.float32)
    for x in [
        Producer(longer[:6].reshape(SHAPE), byte_offset=8),
        Producer(np.asfortranarray(ramp())),
        Producer(ramp(), strides=None),
        # As PyTorch gives pinned memory.
        Producer(ramp(), (PINNED, 0), device_type=CPU),
    ]:
        np.testing.assert_array_equal(context.run(x)["y"], 2 * ramp())
        assert set(x.streams) == {None}
    out = Producer(ramp(), strides=(ctypes.c_int64 * 3)(3, 99, 1))
    np.testing.assert_array_equal(context.run(ramp(), out)["y"].array, 2 * ramp())


@pytest.mark.parametrize(
    ("out", "words"),
    [
        (Producer(ramp(), flags=1), "read-only"),
        (Producer(ramp(), flags=2), "read-only"),
        (Producer(ramp(), version=(2, 0)), "version 2"),
        (Producer(ramp(), lanes=2), "no type"),
        (Producer(ramp(), code=4, bits=16), "given bfloat16"),
        (Producer(ramp(), rank=-1), "dimensions"),
        (Producer(ramp(), shape=(ctypes.c_int64 * 3)(2, -1, 3)), "negative"),
        (Producer(ramp(), data=None), "no memory"),
        (Producer(ramp(), device_type=CUDA), "different devices"),
        (Producer(ramp(), (CUDA, 1)), "GPU 1"),
        (Producer(ramp(), (VULKAN, 0)), "type 7"),
        (Producer(np.asfortranarray(ramp()), (CUDA, 0)), "row-major"),
        (Producer(ramp(), (CUDA, 0)), "cpu device takes neither"),
    ],
)
def test_what_cannot_be_written_is_refused(context: tenon.Context, out: Producer, words: str) -> None:
    with pytest.raises(tenon.InputError, match=words):
        context.run(ramp(), out)
    np.testing.assert_array_equal(out.array, ramp())


class TorchStream:
    cuda_stream = 0x7000


class OtherStream:
    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, 0x8000


@pytest.mark.parametrize(
    ("stream", "told"), [(0, 1), (1, 1), (2, 2), (0x6000, 0x6000), (TorchStream(), 0x7000), (OtherStream(), 0x8000)]
)
def test_producers_on_the_gpu_are_told_the_stream(context: tenon.Context, stream: Any, told: int) -> None:
    x, y = Producer(ramp(), (CUDA, 0)), Producer(ramp(), (CUDA, 0))
    with pytest.raises(tenon.InputError, match="cpu device takes neither"):
        context.enqueue(x, y, stream=stream)
    assert x.streams == y.streams == [told]
    alive = weakref.ref(x.array)
    del x
    assert alive() is None


def test_work_on_the_host_refuses_the_gpus_memory() -> None:
    with pytest.raises(tenon.InputError, match="`x` is on the GPU"):
        tenon.calibrate(DOUBLE, [Producer(ramp(), (CUDA, 0))])


def test_waiting_needs_a_run(context: tenon.Context) -> None:
    with pytest.raises(tenon.InputError, match="not enqueued"):
        context.wait()
