"""Building, loading and running on NumPy's arrays."""

import gc
import multiprocessing
import pickle
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tenon
from models import DOUBLE, NONZERO, ROAD, SMALL, TWO_BY_TWO, error, from_text, picture
from PIL import Image

A = np.arange(6, dtype=np.float32).reshape(2, 3)
B = A * A


def test_the_example_is_segmented() -> None:
    image = np.asarray(Image.open(ROAD.with_name("road.png")).convert("RGB"), np.float32)
    scores = tenon.build(ROAD).run(image.transpose(2, 0, 1)[None])["scores"]
    truth = np.asarray(Image.open(ROAD.with_name("road_truth.png")))
    assert (scores[0].argmax(0) == truth).mean() > 0.98


def test_a_network_describes_itself(network: tenon.Network, tmp_path: Path) -> None:
    assert network.inputs == (tenon.Port("image", "float32", SMALL),)
    assert network.outputs == (tenon.Port("scores", "float32", (1, 5, 32, 64)),)
    layer = next(layer for layer in network.layers if layer.op == "Conv")
    assert tenon.Network(ROAD, shapes={"image": SMALL}, outputs=layer.outputs[0].name).outputs == layer.outputs
    assert network.save_onnx(tmp_path / "again.onnx", opset=17) == 17
    assert tenon.Network(tmp_path / "again.onnx").inputs == network.inputs


def test_an_engine_survives_a_file_bytes_and_pickle(engine: tenon.Engine, tmp_path: Path) -> None:
    path = tmp_path / "road.engine"
    engine.save(path)
    assert path.read_bytes() == engine.to_bytes()
    expected = engine.run(picture(0))["scores"]
    for other in tenon.load(path, self_test=True), tenon.load(engine.to_bytes()), pickle.loads(pickle.dumps(engine)):
        assert (other.device, other.precision, other.inputs) == ("cpu", "fp32", engine.inputs)
        np.testing.assert_array_equal(other.run(picture(0))["scores"], expected)


def test_other_devices_agree(network: tenon.Network, engine: tenon.Engine) -> None:
    expected = engine.run(picture(0))["scores"]
    assert error(tenon.build(network, device="reference").run(picture(0))["scores"], expected) < 1e-4
    simulated = tenon.build(network, target="nvdla-full", self_test=False)
    assert (simulated.device, simulated.precision) == ("dla", "fp16")
    assert 0 < error(simulated.run(picture(0))["scores"], expected) < 1e-2


def test_a_tuned_build_is_repeated_from_its_cache(tmp_path: Path) -> None:
    first = next(layer for layer in tenon.Network(ROAD).layers if layer.op == "Conv")
    network = tenon.Network(ROAD, shapes=SMALL, outputs=first.name)
    tuned = tenon.build(network, tune=True, threads=1)
    tuned.save_timing_cache(tmp_path / "times.json")
    assert tenon.build(network, timing_cache=tmp_path / "times.json", threads=1).to_bytes() == tuned.to_bytes()


def test_inputs_go_by_name_or_in_order() -> None:
    context = tenon.build(TWO_BY_TWO).context()
    givens: list[Any] = [{"b": B, "a": A}, [A, B], (A, B), [np.asfortranarray(A), B[::-1].copy()[::-1]]]
    for given in givens:
        outputs = context.run(given)
        assert list(outputs) == ["sum", "difference"]
        np.testing.assert_array_equal(outputs["difference"], A - B)


def test_outputs_are_the_callers_own() -> None:
    context = tenon.build(TWO_BY_TWO).context()
    first = context.run([A, B])["sum"]
    context.run([B, B])
    del context
    gc.collect()
    first += 1
    np.testing.assert_array_equal(first, A + B + 1)
    assert first.flags.aligned and first.flags.c_contiguous


def test_numpy_copies_only_an_input_that_is_not_row_major(engine: tenon.Engine) -> None:
    def peak(image: Any) -> int:
        tracemalloc.start()
        assert engine.run(image, out)["scores"] is out
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    image, out = picture(0), np.zeros(engine.outputs[0].shape, np.float32)
    expected = engine.run(image)["scores"]
    assert peak(image) < image.nbytes / 4 < image.nbytes < peak(np.asfortranarray(image))
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("onnx_type", "dtype"),
    [("float", "float32"), ("double", "float64"), ("bool", "bool")]
    + [(name, name) for name in ["float16", "bfloat16", "int8", "int16", "int32", "int64"]]
    + [(name, name) for name in ["uint8", "uint16", "uint32", "uint64"]],
)
def test_every_type_goes_in_and_out(onnx_type: str, dtype: str) -> None:
    engine = tenon.build(from_text(f"g ({onnx_type}[2, 3] x) => ({onnx_type}[3, 2] y) {{ y = Transpose(x) }}"))
    result = engine.run(A.astype(dtype))["y"]
    assert result.dtype.name == engine.outputs[0].dtype == dtype
    np.testing.assert_array_equal(result, A.astype(dtype).T)


def test_a_scalar_keeps_its_rank() -> None:
    result = tenon.build(from_text("g (float x) => (float y) { y = Neg(x) }")).run(np.array(2, np.float32))["y"]
    assert (result.shape, result) == ((), -2)


def test_a_size_that_depends_on_the_data_is_trimmed() -> None:
    engine = tenon.build(NONZERO)
    for x in A % 2, A * 0, A + 1:
        out = np.zeros(engine.outputs[0].shape, np.int64)
        for result in engine.run(x), engine.run(x, out):
            np.testing.assert_array_equal(result["y"], np.array(x.nonzero()), strict=True)


def test_the_inputs_choose_among_shapes() -> None:
    model = from_text("g (float[N, W] x) => (float[N, W] y) { y = Neg(x) }")
    engine = tenon.build(tenon.Network(model, shapes=[(1, 4), (1, 7)], batch_range=(1, 2, 5)))
    assert len(engine.shapes) == 10
    for shapes in engine.shapes:
        x = picture(1, shapes.inputs[0].shape)
        np.testing.assert_array_equal(engine.run(x)["y"], -x, strict=True)


def test_two_threads_are_inside_two_contexts_at_once() -> None:
    """A short run starts after a long one has read its input, and ends before that has written its output."""
    large = (1, 3, 256, 512)
    engine = tenon.build(tenon.Network(ROAD, shapes=[large, SMALL]), threads=1, self_test=False)
    slow, quick, small = engine.context(), engine.context(), picture(1)
    expected, expected_small = slow.run(picture(0, large))["scores"], quick.run(small)["scores"]

    def overlap_is_seen() -> bool:
        image, out = picture(0, large), np.full_like(expected, np.nan)
        thread = threading.Thread(target=slow.run, args=(image, out))
        thread.start()
        for _ in range(5):
            quick.run(small)
        image[...] = 0
        result = quick.run(small)["scores"]
        was_unfinished = bool(np.isnan(out[0, 0, 0, 0]))
        thread.join()
        np.testing.assert_array_equal(result, expected_small)
        return was_unfinished and np.array_equal(out, expected)

    # The scheduler may hide the overlap in one attempt, but a lock would prevent it in all.
    assert any(overlap_is_seen() for _ in range(50))


def test_long_work_lets_other_threads_run(network: tenon.Network) -> None:
    """Python is told never to take the GIL from a thread, so the other can go on only if tenon gives it up."""
    interval = sys.getswitchinterval()
    for work in lambda: tenon.build(network), lambda: tenon.fit(network, "xavier@7.1"):
        go, went = threading.Event(), threading.Event()

        def follow(go: threading.Event = go, went: threading.Event = went) -> None:
            go.wait()
            went.set()

        thread = threading.Thread(target=follow)
        sys.setswitchinterval(1000)
        try:
            thread.start()
            go.set()
            work()
            assert went.is_set()
        finally:
            sys.setswitchinterval(interval)
            thread.join()


def test_threads_may_share_an_engine_or_a_context(engine: tenon.Engine) -> None:
    images = [picture(seed) for seed in range(24)]
    expected = [engine.run(image)["scores"] for image in images]
    for run in engine.run, engine.context().run:
        with ThreadPoolExecutor(4) as pool:
            np.testing.assert_array_equal([outputs["scores"] for outputs in pool.map(run, images)], expected)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_builds_and_runs() -> None:
    engine, x = tenon.build(DOUBLE, threads=2), A.reshape(2, 1, 3)
    engine.run(x)
    contexts = [engine.context()]
    contexts[0].run(x)

    def work() -> None:
        for own in engine, tenon.build(DOUBLE), tenon.build(DOUBLE, device="reference"):
            np.testing.assert_array_equal(own.run(x)["y"], 2 * x)
        contexts.clear()
        gc.collect()

    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_writing_over_a_file_leaves_what_was_read_from_it(tmp_path: Path) -> None:
    model, saved, image = tmp_path / "road.onnx", tmp_path / "road.engine", picture(0)
    model.write_bytes(ROAD.read_bytes())
    network = tenon.Network(model, shapes=SMALL)
    tenon.build(network, device="reference").save(saved)
    loaded = tenon.load(saved)
    expected = loaded.run(image)["scores"]
    for path in model, saved:
        path.write_bytes(bytes(path.stat().st_size))
    for engine in loaded, tenon.build(network, device="reference"):
        np.testing.assert_array_equal(engine.run(image)["scores"], expected)
