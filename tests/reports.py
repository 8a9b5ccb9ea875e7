#!/usr/bin/env python3
"""Opens each kind of `--report` page in headless Chromium, and uses it as a reader would.

    pip install numpy onnx playwright
    python tests/reports.py --tenon target/release/tenon [--screenshots DIR]

It drives the `chromium` on the PATH. A console error, a script error or a request for anything but the page fails it.
"""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from playwright.sync_api import Browser, Error, Locator, Page, expect, sync_playwright

ROAD = Path(__file__).resolve().parent.parent / "examples/road/road.onnx"
PICTURE = ("--input", ROAD.with_suffix(".png"))
XAVIER = ("--target", "xavier@7.1")
BRIEFLY = ("--seconds", "0.1", "--warmup", "0")
LAPTOP, PHONE = (1366, 768), (390, 844)
AWKWARD_NAMES = [
    "</script><script>document.title = 'ran'</script>",
    "<!-- <script>",
    "\"quoted\" 'twice' \\ &amp; `ticks` ${data} {script}",
    "<img src=x onerror=\"document.title = 'ran'\">",
    "long/" * 60,
]
MOST_BYTES_FOR_1000_LAYERS = 1_000_000

OVERLAPS = """() => {
    const boxes = [...document.querySelectorAll(".node")].map((node) => node.getBoundingClientRect());
    const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    return boxes.filter((box, at) => boxes.slice(at + 1).some((other) => meet(box, other))).length;
}"""
CUT_OFF = """() => [document.documentElement, ...document.querySelectorAll(".card, .inspector")]
    .filter((element) => element.scrollWidth > element.clientWidth).map((element) => element.className)"""
SHADES = """(canvas) => {
    const image = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return new Set(new Uint32Array(image.data.buffer)).size;
}"""


@dataclass
class Desk:
    program: str
    browser: Browser
    scratch: Path
    screenshots: Path | None

    def tenon(self, status: int, *arguments: str | Path) -> dict[str, Any]:
        command = [self.program, *map(str, arguments), "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=self.scratch)
        assert done.returncode == status, f"exit status {done.returncode}: {done.stderr}"
        return dict(json.loads(done.stdout))

    @contextmanager
    def report(self, name: str, status: int, *arguments: str | Path) -> Iterator[tuple[Page, dict[str, Any]]]:
        """Yields the page at a laptop's width, and the command's JSON. Then tries it on a phone."""
        path = self.scratch / f"{name}.html"
        document = self.tenon(status, *arguments, "--report", path)
        faults: list[str] = []
        with self.browser.new_context(offline=True) as context:
            page = context.new_page()
            page.set_default_timeout(15_000)
            page.on("console", lambda message: faults.append(f"console: {message.text}"))
            page.on("pageerror", lambda error: faults.append(f"script: {error}"))
            page.on("request", lambda it: None if it.url == path.as_uri() else faults.append(f"request: {it.url}"))
            try:
                self.open(page, path, LAPTOP)
                yield page, document
                self.open(page, path, PHONE)
            finally:
                assert not faults, "; ".join(faults)

    def open(self, page: Page, path: Path, size: tuple[int, int]) -> None:
        page.set_viewport_size({"width": size[0], "height": size[1]})
        page.goto(path.as_uri())
        expect(page.locator("h1")).to_be_in_viewport()
        expect(page.locator(".plot .bar").first).to_be_attached()
        assert page.evaluate(CUT_OFF) == [], f"it overflows sideways at {size[0]} pixels"
        assert page.evaluate(OVERLAPS) == 0, "boxes of the graph overlap"
        if self.screenshots:
            page.screenshot(path=self.screenshots / f"{path.stem}-{size[0]}.png", full_page=True)


def node(page: Page, name: str) -> Locator:
    return page.locator(".stage").get_by_title(name, exact=True)


def section(page: Page, title: str) -> Locator:
    return page.get_by_role("region", name=title, exact=True)


def residual_network(path: Path, names: list[str]) -> None:
    """Blocks of a convolution, an activation, a convolution and a sum. Every tenth has a Sin, which a DLA refuses."""
    random, nodes, weights = np.random.default_rng(0), [], []
    for at, name in enumerate(names):
        op = ["Conv", "Sin" if at % 40 == 1 else "Relu", "Conv", "Add"][at % 4]
        inputs = [f"t{at}", *{"Conv": [f"w{at}"], "Add": [f"t{at - 3}"]}.get(op, [])]
        nodes.append(helper.make_node(op, inputs, [f"t{at + 1}"], name))
        if op == "Conv":
            weights.append(numpy_helper.from_array(random.normal(0, 0.05, (4, 4, 1, 1)).astype(np.float32), f"w{at}"))
    ports = [[helper.make_tensor_value_info(f"t{at}", TensorProto.FLOAT, [1, 4, 8, 8])] for at in (0, len(names))]
    graph = helper.make_graph(nodes, "blocks", ports[0], ports[1], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)]), path)


def check(desk: Desk) -> None:
    with desk.report("check", 1, "check", ROAD, *XAVIER) as (page, document):
        inspector, refused = page.locator(".inspector"), [it for it in document["layers"] if it["device"] == "gpu"]
        expect(page.locator("h1")).to_have_text("Does not fit")
        expect(page.locator(".node.gpu")).to_have_count(3)
        expect(section(page, "Time per layer").locator(".basis")).to_have_text("estimated")
        for layer in reversed(refused):
            node(page, layer["name"]).click()
            expect(node(page, layer["name"])).to_contain_text("GPU")
            for key in ("rule", "message", "fix"):
                expect(inspector).to_contain_text(layer["findings"][0][key].replace("`", ""))

        page.keyboard.press("/")
        page.keyboard.type("deconv.padding")
        expect(page.locator(".tally")).to_have_text("2 found")
        page.keyboard.press("Enter")
        expect(inspector.locator(".title")).to_have_text("up2.deconv")
        expect(node(page, "up2.deconv")).to_be_in_viewport()
        page.get_by_label("Search layers").clear()
        source = inspector.locator("dl .link").first.inner_text()
        page.locator(".stage").press("ArrowUp")
        expect(inspector.locator(".title")).to_have_text(source)

        page.get_by_role("button", name="List", exact=True).click()
        page.get_by_label("Filter").select_option("gpu")
        expect(page.locator(".row:visible .name")).to_have_text([layer["name"] for layer in refused])
        page.emulate_media(color_scheme="dark")
        expect(page.locator("html")).to_have_css("color-scheme", "dark")
        page.get_by_label("Light or dark").click()
        expect(page.locator("html")).to_have_css("color-scheme", "light")
        page.emulate_media(color_scheme="light")

        page.set_viewport_size({"width": PHONE[0], "height": PHONE[1]})
        page.reload()
        expect(inspector).to_be_hidden()
        section(page, "Findings").get_by_role("button", name="up1.deconv").first.click()
        expect(inspector.get_by_text("deconv.padding")).to_be_in_viewport()
        expect(node(page, "up1.deconv")).to_be_in_viewport()


def fit(desk: Desk) -> None:
    with desk.report("fit", 0, "fit", ROAD, *XAVIER, "-o", "road_dla.onnx") as (page, document):
        expect(page.locator("h1")).to_have_text("Fits")
        expect(section(page, "Rewrites").locator("tbody tr")).to_have_count(len(document["rewrites"]))
        expect(page.locator(".node.gpu")).to_have_count(3)
        section(page, "Rewrites").get_by_role("button", name="up1.deconv").first.click()
        expect(page.locator(".inspector")).to_contain_text(document["rewrites"][1]["steps"][0])
        page.get_by_role("button", name="After", exact=True).click()
        written = desk.tenon(0, "check", "road_dla.onnx", *XAVIER)["layers"]
        expect(page.locator(".node.dla")).to_have_count(len(written))
        expect(page.locator(".node.gpu")).to_have_count(0)


def bench(desk: Desk) -> None:
    with desk.report("bench", 0, "bench", ROAD, *BRIEFLY) as (page, document):
        chart, slowest = section(page, "Time per layer"), max(document["profile"], key=lambda step: step["ms"])
        expect(chart.locator(".basis")).to_have_text("measured")
        expect(chart.locator(".bar")).to_have_count(len(document["profile"]))
        chart.locator(".plot").press("Enter")
        expect(page.locator(".inspector .title")).to_have_text(slowest["layers"][0])
        expect(page.locator(".inspector")).to_contain_text(slowest["kernel"])
        # Any step may be the slowest, even the copy of an output.
        steps = document["profile"]
        assert steps[-1]["layers"] == ["scores"]
        chart.locator(".plot").press("Home")
        for step in steps:
            chart.locator(".plot").press("Enter")
            expect(page.locator(".inspector .title")).to_have_text(step["layers"][0])
            expect(page.locator(".inspector")).to_contain_text(step["kernel"])
            chart.locator(".plot").press("ArrowRight")


def compare(desk: Desk) -> None:
    """The other side is a run in which a deconvolution loses the second half of its 16 channels."""
    model = onnx.load(ROAD)
    deconvolution = next(it for it in model.graph.node if it.name == "up1.deconv")
    for weight in (it for it in model.graph.initializer if it.name == deconvolution.input[1]):
        values = numpy_helper.to_array(weight).copy()
        values[:, 8:] = 0
        weight.CopyFrom(numpy_helper.from_array(values, weight.name))
    onnx.save(model, desk.scratch / "faulty.onnx")
    desk.tenon(0, "run", "faulty.onnx", *PICTURE, "--precision", "fp16", "--save-tensors", "board.npz")
    arguments = ("compare", ROAD, "--against", "board.npz", "--precision", "fp16")
    with desk.report("compare", 1, *arguments) as (page, document):
        expect(section(page, "Error by depth").locator("text.mark")).to_have_text("first bad: up1.deconv")
        expect(node(page, "up1.deconv")).to_contain_text("first bad")
        lost, columns = document["fault"]["symptoms"][0]["positions"], page.locator(".triptych > div")
        expect(columns.nth(1).locator(".tile.wrong")).to_have_text([f"✕ {channel}" for channel in lost])
        flat = [[it.evaluate(SHADES) == 1 for it in columns.nth(kind).locator(".tile canvas").all()] for kind in (1, 2)]
        assert all(flat[0][8:]) and not all(flat[0][:8]), "the lost channels are not the flat ones"
        assert not all(flat[1][8:]), "the difference does not show"
        columns.nth(1).locator(".tile").nth(3).click()
        expect(columns.locator("h3").first).to_contain_text("channel 3")
        page.get_by_role("button", name="Output scores").click()
        expect(columns.first.locator(".tile")).to_have_count(5)


def simulated(desk: Desk) -> None:
    """What comes from the simulator says so, for a model and for a bare loadable."""
    residual_network(desk.scratch / "small.onnx", [f"layer{at}" for at in range(8)])
    on_dla = ("small.onnx", "--target", "nvdla-full")
    with desk.report("check-nvdla", 1, "check", *on_dla) as (page, _):
        expect(page.locator(".node.cpu .name")).to_have_text(["layer1"])
    with desk.report("compare-nvdla", 0, "compare", *on_dla, "--fallback", "cpu") as (page, _):
        expect(page.locator("h1")).to_have_text("Matches")
        expect(section(page, "Error by depth").locator(".basis")).to_have_text("simulated")
        node(page, "layer1").click()
        expect(page.locator(".inspector dt:text-is('Device') + dd")).to_have_text("cpu")
    desk.tenon(0, "build", *on_dla, "--output", "layer0", "--standalone", "-o", "small.nvdla")
    for name, engine in [("bench-nvdla", (*on_dla, "--fallback", "cpu")), ("loadable", ("small.nvdla", *on_dla[1:]))]:
        with desk.report(name, 0, "bench", *engine, *BRIEFLY) as (page, _):
            expect(page.locator(".figures .basis")).to_have_text(["estimated", "simulated"])


def awkward_names(desk: Desk) -> None:
    model = desk.scratch / "<b>&amp;.onnx"
    residual_network(model, AWKWARD_NAMES)
    commands = {"check": XAVIER, "fit": (*XAVIER, "--split", "-o", "out.onnx"), "bench": BRIEFLY, "compare": ()}
    for command, options in commands.items():
        with desk.report(f"names-{command}", int(command == "check"), command, model, *options) as (page, _):
            expect(page.locator(".subject")).to_have_text(model.name)
            expect(page.locator(".node:not(.port) .name")).to_have_text(AWKWARD_NAMES)
            for box, name in zip(page.locator(".node:not(.port)").all(), AWKWARD_NAMES, strict=True):
                box.click()
                expect(page.locator(".inspector .title")).to_have_text(name)
            assert page.locator("script, img").count() == 2 and page.title().endswith(command), "a name became markup"


def thousand_layers(desk: Desk) -> None:
    residual_network(desk.scratch / "deep.onnx", [f"block{at // 4}/layer{at}" for at in range(1000)])
    for command, status, options in [("check", 1, XAVIER), ("compare", 0, ())]:
        with desk.report(f"deep-{command}", status, command, "deep.onnx", *options) as (page, _):
            expect(page.locator(".node:not(.port)")).to_have_count(1000)
            page.get_by_label("Search layers").fill("layer961")
            node(page, "block240/layer961").click()
            expect(page.locator(".inspector")).to_contain_text("Sin")
            size = (desk.scratch / f"deep-{command}.html").stat().st_size
            assert size < MOST_BYTES_FOR_1000_LAYERS, f"the page has {size} bytes"
            loaded = page.evaluate("performance.getEntriesByType('navigation')[0].loadEventEnd")
            print(f"  {command} of 1,000 layers: {size // 1000} kB, loaded in {loaded:.0f} ms")


CASES: list[Callable[[Desk], None]] = [check, fit, bench, compare, simulated, awkward_names, thousand_layers]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tenon", required=True, type=Path, help="the tenon program")
    parser.add_argument("--screenshots", type=Path, help="a folder for a picture of each page at each width")
    parser.add_argument("--only", default="", help="run only the cases whose names hold this text")
    arguments = parser.parse_args()
    chromium = shutil.which("chromium") or sys.exit("there is no `chromium` on the PATH")
    cases, failures = [case for case in CASES if arguments.only in case.__name__], 0
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        desk = Desk(str(arguments.tenon.resolve()), browser, Path(scratch), arguments.screenshots)
        for case in cases:
            try:
                case(desk)
                print(f"{case.__name__:<28}passed", flush=True)
            except (AssertionError, Error) as failure:
                print(f"{case.__name__:<28}FAILED: {failure}", flush=True)
                failures += 1
    print(f"{len(cases) - failures} of {len(cases)} passed")
    return int(failures > 0 or not cases)


if __name__ == "__main__":
    sys.exit(main())
