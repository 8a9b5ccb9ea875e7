"""Bad input gives an exception with diagnostics, and leaves the objects usable."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tenon
from models import DOUBLE, ROAD, TWO_BY_TWO, from_text

X = np.ones((2, 3), np.float32)


def test_an_exception_names_the_file_and_the_layer(tmp_path: Path) -> None:
    path = tmp_path / "odd.onnx"
    path.write_bytes(from_text("g (float[2] x) => (float[2] y) { [strange] y = Unheard(x) }"))
    with pytest.raises(tenon.InputError) as caught:
        tenon.build(path)
    (diagnostic,) = caught.value.diagnostics
    assert (diagnostic.code, diagnostic.file, diagnostic.layer) == ("onnx.operator", path, "strange")
    assert str(caught.value).startswith(f"error[onnx.operator]: {path}: layer `strange`: ")
    again = pickle.loads(pickle.dumps(caught.value))
    assert type(again) is tenon.InputError and again.diagnostics == caught.value.diagnostics


def test_every_layer_that_misses_the_dla_is_named() -> None:
    with pytest.raises(tenon.UnfitError) as caught:
        tenon.build(ROAD, target="xavier@7.1")
    assert all(name in str(caught.value) for name in ["dilated16.conv3_3x1", "up1.deconv", "up2.deconv"])


def test_a_missing_compiler_is_a_device_error(tmp_path: Path) -> None:
    with pytest.raises(tenon.DeviceError, match="needs NVRTC"):
        tenon.build(DOUBLE, device="cuda", gpu_arch="sm_87", nvrtc=tmp_path)


def test_a_damaged_engine_is_refused(engine: tenon.Engine) -> None:
    with pytest.raises(tenon.InputError):
        tenon.load(engine.to_bytes()[:-100])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"device": "tpu"}, "`tpu` is not a device"),
        ({"precision": "half"}, "`half` is not a precision"),
        ({"layer_precisions": {"nothing*": "fp16"}}, "nothing"),
        ({"threads": 0}, "threads"),
        ({"target": "nano"}, "nano"),
        ({"calibration": {"x": float("nan")}}, "the scale of `x` is NaN"),
        ({"calibration": "absent.cache"}, "absent.cache"),
    ],
)
def test_bad_settings(settings: dict[str, Any], words: str) -> None:
    with pytest.raises(tenon.InputError, match=words):
        tenon.build(DOUBLE, **settings)


def outputs(change: Callable[[Any], Any]) -> list[Any]:
    return [X.copy(), change(X.copy())]


@pytest.mark.parametrize(
    ("inputs", "out", "code", "words"),
    [
        (X, None, "input.missing", "1 tensor given for 2 inputs"),
        ({"a": X}, None, "input.missing", "the input `b`"),
        ({"a": X, "b": X, "c": X}, None, "name", "no input named `c`"),
        ([X, X.tolist()], None, "tensor.type", "`b` cannot be used: it is a `list`"),
        ([X, X.astype(np.float64)], None, "input.type", "`b` takes float32, but was given float64"),
        ([X, X.astype(">f4")], None, "tensor.type", ">f4"),
        ([X, X.astype(object)], None, "tensor.type", "object"),
        ([X, np.zeros((2, 3), "V2")], None, "tensor.type", "V2"),
        ([X, X.T], None, "input.shape", "`b` takes 2x3, and was given 3x2"),
        ([X, X], X.copy(), "output.missing", "1 tensor given for 2 outputs"),
        ([X, X], outputs(np.ravel), "output.shape", "`difference` needs 2x3"),
        ([X, X], outputs(lambda x: x.astype(np.int32)), "output.type", "int32"),
        ([X, X], outputs(np.asfortranarray), "tensor.layout", "row-major"),
        ([X, X], outputs(lambda x: np.broadcast_to(x, x.shape)), "tensor.layout", "read-only"),
        ([X, X], [X.copy()] * 2, "tensor.layout", "share memory"),
    ],
)
def test_bad_tensors(inputs: Any, out: Any, code: str, words: str) -> None:
    context = tenon.build(TWO_BY_TWO).context()
    with pytest.raises(tenon.InputError, match=words) as caught:
        context.run(inputs, out)
    assert caught.value.diagnostics[0].code == code
    np.testing.assert_array_equal(context.run([X, X])["sum"], 2 * X)


def test_an_index_out_of_range_is_reported() -> None:
    engine = tenon.build(from_text("g (float[2, 3] x, int64[1] i) => (float[1, 3] y) { [pick] y = Gather(x, i) }"))
    with pytest.raises(tenon.InputError, match="pick"):
        engine.run([X, np.array([2], np.int64)])
