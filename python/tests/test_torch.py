"""PyTorch's CUDA tensors, in and out. It needs a GPU, and also runs as a plain script, without pytest."""

import importlib
import sys
import unittest
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tenon

ROAD = Path(__file__).resolve().parents[2] / "examples/road/road.onnx"
SHAPE = (1, 3, 64, 128)
# About 0.3 seconds: so long that work which did not wait for it would come first.
DELAY_CYCLES = 500_000_000


@cache
def gpu() -> tuple[Any, tenon.Engine]:
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        raise unittest.SkipTest("PyTorch is not installed") from None
    if not torch.cuda.is_available():
        raise unittest.SkipTest("PyTorch sees no GPU")
    return torch, tenon.build(tenon.Network(ROAD, shapes=SHAPE, batch_range=(1, 1, 4)), device="cuda", precision="fp16")


def job(seed: int, batch: int = 1) -> tuple[Any, Any, Any]:
    """An input and an output on the GPU, and the result that the host's path gives."""
    torch, engine = gpu()
    image = np.random.default_rng(seed).uniform(0, 255, (batch, *SHAPE[1:])).astype(np.float32)
    expected = torch.from_numpy(engine.run(image)["scores"])
    x, y = torch.from_numpy(image).cuda(), torch.full(expected.shape, float("nan"), device="cuda")
    torch.cuda.synchronize()
    return x, y, expected


def warm_context() -> tenon.Context:
    context = gpu()[1].context()
    context.run(*job(99)[:2])
    return context


def test_a_tensor_goes_in_and_out() -> None:
    torch, engine = gpu()
    for batch in 1, 3, 4:
        x, y, expected = job(batch, batch)
        assert engine.run(x, y)["scores"] is y
        assert torch.equal(y.cpu(), expected)


def test_nothing_crosses_to_the_host() -> None:
    (torch, _), context, (x, y, expected) = gpu(), warm_context(), job(0)

    def traced(inputs: Any, out: Any) -> list[str]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
                context.run(inputs, out)
            return [event.name for event in profile.events() if "HtoD" in event.name or "DtoH" in event.name]

    if not traced(x.cpu().numpy(), None):
        raise unittest.SkipTest("PyTorch's profiler cannot see transfers on this machine")
    assert traced(x, y) == []
    assert torch.equal(y.cpu(), expected)


def test_a_run_is_ordered_on_its_stream() -> None:
    (torch, _), context = gpu(), warm_context()
    for stream in torch.cuda.Stream(), torch.cuda.default_stream():
        source, y, expected = job(1)
        x, after = torch.zeros_like(source), torch.zeros_like(y)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(DELAY_CYCLES)
            x.copy_(source)
            context.enqueue(x, y, stream=stream)
            # So the input did not exist yet, and cannot have gone through the host.
            assert not stream.query()
            after.copy_(y)
        stream.synchronize()
        assert torch.equal(after.cpu(), expected)
        assert context.wait() == {"scores": tuple(y.shape)}


def test_a_run_waits_for_the_producers_stream() -> None:
    (torch, _), context = gpu(), warm_context()
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    for is_enqueued in True, False:
        source, y, expected = job(2)
        x = torch.zeros_like(source)
        torch.cuda.synchronize()
        with torch.cuda.stream(producer):
            torch.cuda._sleep(DELAY_CYCLES)
            x.copy_(source)
            if is_enqueued:
                context.enqueue(x, y, stream=consumer)
                context.wait()
            else:
                context.run(x, y)
        assert torch.equal(y.cpu(), expected)


def test_a_dropped_input_lasts_for_its_run_and_no_longer() -> None:
    (torch, _), context, (x, y, expected) = gpu(), warm_context(), job(3)
    stream, size, before = torch.cuda.Stream(), x.numel() * 4, torch.cuda.memory_allocated()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(DELAY_CYCLES)
    context.enqueue(x.clone(), y, stream=stream)
    assert torch.cuda.memory_allocated() >= before + size
    # This would get the dropped input's memory.
    torch.zeros_like(x)
    context.wait()
    assert torch.cuda.memory_allocated() == before
    assert torch.equal(y.cpu(), expected)
    for _ in range(100):
        context.enqueue(x.clone(), y, stream=stream)
        assert torch.cuda.memory_allocated() <= before + 10 * size
    context.wait()
    assert torch.equal(y.cpu(), expected)


def test_pinned_and_ordinary_host_tensors() -> None:
    (torch, _), context, (x, y, expected) = gpu(), warm_context(), job(4)
    pinned = y.cpu().pin_memory()
    context.enqueue(x.cpu().pin_memory(), pinned, stream=torch.cuda.Stream())
    context.wait()
    assert torch.equal(pinned, expected)
    assert torch.equal(context.run(x.cpu(), y.cpu())["scores"], expected)


def test_what_a_stream_cannot_use_is_refused() -> None:
    (torch, _), context, (x, y, _) = gpu(), warm_context(), job(5)
    for inputs, out, words in [
        (x, None, "no place for the outputs"),
        (x.cpu(), y, "ordinary memory"),
        (x.half(), y, "given float16"),
        (x.contiguous(memory_format=torch.channels_last), y, "row-major"),
    ]:
        with unittest.TestCase().assertRaisesRegex(tenon.InputError, words):
            context.run(inputs, out)


def main() -> int:
    tests = [unittest.FunctionTestCase(test) for name, test in globals().items() if name.startswith("test_")]
    return 0 if unittest.TextTestRunner(verbosity=2).run(unittest.TestSuite(tests)).wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main())
