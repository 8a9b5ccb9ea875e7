"""A program against the Python module of 0.1.0. It never changes, and every later release must pass it."""

import json
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import tenon

HERE = Path(__file__).parent
X = ((np.arange(192) * 7 + 3) % 17 / 8 - 1).astype(np.float32).reshape(1, 3, 8, 8)
Y = np.array(json.loads((HERE / "fp32.answers").read_text())["runs"][0]["outputs"][0][1]).reshape(1, 4, 4, 4)


def is_right(outputs: dict[str, Any], tolerance: float = 1e-4) -> bool:
    return bool(np.linalg.norm(outputs["head"] - Y) <= tolerance * np.linalg.norm(Y))


stored = tenon.load(HERE / "fp32.engine", threads=1, self_test=True)
assert (stored.device, stored.precision) == ("cpu", "fp32")
assert [(port.name, port.dtype, port.shape) for port in stored.inputs] == [("x", "float32", (1, 3, 8, 8))]
assert is_right(stored.run(X)) and is_right(pickle.loads(pickle.dumps(stored)).run([X]))

network = tenon.Network(HERE / "small.onnx", shapes={"x": (1, 3, 8, 8)})
assert [layer.op for layer in network.layers] == ["Conv", "Relu", "MaxPool", "Conv"]
assert network.save_onnx("copy.onnx", opset=13) == 13
batched = tenon.Network(Path("copy.onnx").read_bytes(), batch_range=(1, 1, 2), outputs="head")
tenon.build(batched, device="cpu", precision="fp32", threads=2).save("a.engine")
engine = tenon.load(tenon.load("a.engine").to_bytes())
assert sorted(shapes.inputs[0].shape[0] for shapes in engine.shapes) == [1, 2]
out = np.empty((2, 4, 4, 4), np.float32)
engine.context().run({"x": np.concatenate([X, X])}, out={"head": out})
assert is_right({"head": out[1:]})

scales = tenon.calibrate(network, [X], method="minmax")
scales.save("a.cache")
assert tenon.Scales.load("a.cache")["x"] == np.float32(1 / 127)
assert is_right(tenon.build(network, calibration=scales, layer_precisions={"head": "fp32"}).run(X), 0.05)
tenon.build(network, tune=True, threads=1).save_timing_cache("timings.json")
assert is_right(tenon.build(network, timing_cache="timings.json").run(X))

assert tenon.compare(stored, X).match
assert tenon.compare(stored, X, against={"head": np.zeros((1, 4, 4, 4), np.float32)}).first_bad_layer == "body"

check = tenon.check(network, "orin@8.6.12", precision="fp16")
assert check.fits and check.json["dla_subgraphs"] == 1 and "<html" in check.html
assert {layer.device for layer in check.layers} == {"dla"}
fit = tenon.fit(network, "xavier@7.1", split=True)
assert fit.fits and not fit.remaining and fit.save("fitted.onnx") == [Path("fitted.onnx")]
assert is_right(tenon.build(fit.parts[0].network).run(X))
assert is_right(tenon.build(network, target="nvdla-full", fallback="cpu", layer_devices={"head": "cpu"}).run(X), 1e-2)

try:
    stored.run(X[:, :2])
except tenon.InputError as error:
    assert isinstance(error, tenon.Error) and error.diagnostics[0].code == "input.shape"
else:
    raise AssertionError("an input of the wrong shape was taken")
