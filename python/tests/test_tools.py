"""Check, fit, calibrate and compare, and their reports."""

import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tenon
from models import DOUBLE, ROAD, SMALL, error, from_text, picture

CHAIN = from_text("""g (float[1, 4] x) => (float[1, 4] z) {
    [rectify] y = Relu(x)
    [root] z = Sqrt(y)
}""")
X = np.array([[-1, 1, 4, 9]], np.float32)


def command_json(*arguments: object) -> Any:
    command = [sys.executable, "-m", "tenon", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=False).stdout)


def assert_within(own: Any, theirs: Any) -> None:
    """Every field has the command's value."""
    if isinstance(own, dict):
        for key, value in own.items():
            assert_within(value, theirs[key])
    elif isinstance(own, list):
        for pair in zip(own, theirs, strict=True):
            assert_within(*pair)
    else:
        assert own == theirs


def test_a_check_names_the_layers_and_rules() -> None:
    check = tenon.check(ROAD, "xavier@7.1")
    refused = {layer.name: layer.findings[0].rule for layer in check.layers if layer.device == "gpu"}
    padded = dict.fromkeys(["up1.deconv", "up2.deconv"], "deconv.padding")
    assert refused == {"dilated16.conv3_3x1": "conv.buffer", **padded}
    assert not check.fits and "does not fit" in repr(check) and "not tried on a board" in repr(check)
    assert_within(check.json, command_json("check", ROAD, "--target", "xavier@7.1"))


def test_a_check_for_the_open_nvdla(network: tenon.Network) -> None:
    check = tenon.check(network, "nvdla-small")
    assert check.fits and check.json["precision"] == "int8"
    assert_within(check.json, command_json("check", ROAD, "--target", "nvdla-small", "--shape", "1x3x32x64"))


def test_a_fit_keeps_the_answers(network: tenon.Network, engine: tenon.Engine, tmp_path: Path) -> None:
    fit = tenon.fit(network, "xavier@7.1")
    assert fit.fits and not fit.remaining
    (part,) = fit.parts
    assert error(tenon.build(part.network).run(picture(0))["scores"], engine.run(picture(0))["scores"]) < 1e-4
    assert fit.save(tmp_path / "own.onnx") == [tmp_path / "own.onnx"]
    assert tenon.check(tmp_path / "own.onnx", "xavier@7.1").fits
    theirs = tmp_path / "theirs.onnx"
    assert_within(fit.json, command_json("fit", ROAD, "--target", "xavier@7.1", "--shape", "1x3x32x64", "-o", theirs))
    assert theirs.read_bytes() == (tmp_path / "own.onnx").read_bytes()


def test_no_result_replaces_its_source(network: tenon.Network, tmp_path: Path) -> None:
    cache, model = tmp_path / "out.cache", tmp_path / "model.onnx"
    tenon.calibrate(network, [picture(0)]).save(cache)
    network.save_onnx(model)
    before = [path.read_bytes() for path in (cache, model)]
    calibrations: list[Path | tenon.Scales] = [cache, tenon.Scales.load(cache)]
    for calibration in calibrations:
        with pytest.raises(tenon.InputError, match=r"out\.cache"):
            tenon.fit(network, "orin", calibration=calibration).save(tmp_path / "out.onnx")
    with pytest.raises(tenon.InputError, match="would replace"):
        tenon.build(network, calibration=cache).save(cache)
    for save in (tenon.Network(model).save_onnx, tenon.build(model).save):
        with pytest.raises(tenon.InputError, match="would replace"):
            save(model)
    assert [path.read_bytes() for path in (cache, model)] == before


def test_what_cannot_fit_is_an_answer_and_can_be_split(tmp_path: Path) -> None:
    model = from_text("""g (float[1, 2, 8, 8] x) => (int64[1, 1, 8, 8] z) <float[2, 2, 1, 1] w = {1, 2, 3, -4}> {
        [mix] y = Conv(x, w)
        [best] z = ArgMax<axis = 1>(y)
    }""")
    fit = tenon.fit(model, "xavier@7.1")
    assert (fit.fits, fit.parts, [layer.name for layer in fit.remaining]) == (False, (), ["best"])
    with pytest.raises(tenon.InputError, match="nothing to write"):
        fit.save(tmp_path / "out.onnx")
    paths = tenon.fit(model, "xavier@7.1", split=True).save(tmp_path / "out.onnx")
    assert [path.name for path in paths if path.exists()] == ["out.1.dla.onnx", "out.2.gpu.onnx"]


def test_scales_are_found_saved_and_used(network: tenon.Network, engine: tenon.Engine, tmp_path: Path) -> None:
    scales = tenon.calibrate(network, (picture(seed) for seed in range(3)), method="minmax")
    assert scales["image"] == pytest.approx(max(picture(seed).max() for seed in range(3)) / 127, rel=1e-3)
    scales.save(tmp_path / "road.cache")
    assert tenon.Scales.load(tmp_path / "road.cache") == scales
    quantised = tenon.build(network, calibration=scales)
    assert quantised.precision == "int8"
    assert quantised.to_bytes() == tenon.build(network, calibration=tmp_path / "road.cache").to_bytes()
    assert 1e-4 < error(quantised.run(picture(0))["scores"], engine.run(picture(0))["scores"]) < 0.2
    fit = tenon.fit(network, "xavier@7.1", calibration=scales)
    assert fit.json["precision"] == "int8" and fit.parts[0].scales


def test_calibration_doubts_and_refusals() -> None:
    with pytest.warns(tenon.TenonWarning, match="`x`.* at zero"):
        tenon.calibrate(DOUBLE, [np.zeros((2, 1, 3), np.float32)])
    with pytest.raises(tenon.InputError, match="no sample"):
        tenon.calibrate(DOUBLE, [])
    with pytest.raises(tenon.InputError, match="takes f32 2x1x3"):
        tenon.calibrate(DOUBLE, [picture(0, SMALL)])
    with pytest.raises(tenon.InputError, match="a percentile was given"):
        tenon.calibrate(DOUBLE, [], percentile=99)


def test_an_engine_matches_the_reference_and_another(network: tenon.Network, engine: tenon.Engine) -> None:
    own = tenon.compare(engine)
    assert (own.match, own.first_bad_layer, own.json["judged"]) == (True, None, "engine")
    assert any("seeded" in notice for notice in own.notices)
    half = tenon.compare(engine, picture(0), against=tenon.build(network, precision="fp16"))
    assert half.match and half.json["judged"] == "against" and half.json["outputs"][0]["error"] > 1e-5


def test_the_wrong_layer_of_another_run_is_found(tmp_path: Path) -> None:
    right: dict[str, Any] = {"y": X.clip(0), "z": np.sqrt(X.clip(0))}
    wrong: dict[str, Any] = {**right, "z": right["z"] * 1.5}
    assert tenon.compare(CHAIN, X, against=right).match
    assert tenon.compare(CHAIN, X, against=wrong).first_bad_layer == "root"
    np.savez(tmp_path / "run.npz", x=X, **wrong)
    (tmp_path / "chain.onnx").write_bytes(CHAIN)
    found = tenon.compare(CHAIN, against=tmp_path / "run.npz")
    assert repr(found) == "<tenon.Comparison: the other side is first wrong at `root`>"
    assert_within(found.json, command_json("compare", tmp_path / "chain.onnx", "--against", tmp_path / "run.npz"))
    with pytest.raises(tenon.InputError, match="made elsewhere"):
        tenon.compare(CHAIN, precision="fp16")


class Tags(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.found: list[tuple[str, dict[str, str | None]]] = []
        self.feed(text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.found.append((tag, dict(attrs)))


def test_a_notebook_gets_the_page_in_one_frame(network: tenon.Network, tmp_path: Path) -> None:
    odd = tmp_path / '"><img src=x>.onnx'
    odd.write_bytes(CHAIN)
    for report in tenon.check(odd, "orin"), tenon.compare(odd), tenon.fit(network, "orin"):
        ((tag, attributes),) = Tags(report._repr_html_()).found
        assert (tag, attributes["sandbox"], attributes["srcdoc"]) == ("iframe", "allow-scripts", report.html)
        inner = [tag for tag, _ in Tags(report.html).found]
        assert "script" in inner and "img" not in inner
