"""Synthetic road scenes, each with its exact class map, drawn from a seed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

HEIGHT, WIDTH = 256, 512
LABELS = ("sky", "verge", "road", "marking", "vehicle")
SKY, VERGE, ROAD, MARKING, VEHICLE = range(len(LABELS))

Floats = NDArray[np.float64]
Bytes = NDArray[np.uint8]
Point = tuple[float, float]

# The palettes share greys and browns, so that colour alone does not give the class.
SKIES = ((105, 160, 230), (175, 180, 188), (225, 160, 115), (70, 80, 115), (215, 225, 235))
VERGES = ((80, 130, 60), (150, 135, 85), (55, 85, 50), (205, 210, 215), (120, 115, 105))
ROADS = ((65, 65, 70), (100, 100, 105), (135, 132, 128), (105, 90, 80))
MARKINGS = ((235, 235, 230), (205, 205, 205), (230, 195, 70))


class Canvas:
    """Paints the picture and its class map together, so that they cannot disagree."""

    def __init__(self) -> None:
        self.picture = Image.new("RGB", (WIDTH, HEIGHT))
        self.classes = Image.new("L", (WIDTH, HEIGHT))

    def polygon(self, points: list[Point], colour: Floats, label: int) -> None:
        ImageDraw.Draw(self.picture).polygon(points, fill=tuple(int(c) for c in colour.clip(0, 255)))
        ImageDraw.Draw(self.classes).polygon(points, fill=label)


@dataclass(frozen=True)
class Camera:
    """Perspective over flat ground. `near` is 1 / distance: 0 at the horizon and 1 at the bottom edge."""

    horizon: float
    vanishing_x: float
    bottom_x: float
    bend: float
    lane_width: float

    def project(self, lane: float, near: float) -> Point:
        """The pixel of the point that is `lane` lane widths right of the road's middle."""
        middle = self.vanishing_x + (self.bottom_x - self.vanishing_x) * near + self.bend * (1 - near) ** 3
        return middle + lane * self.lane_width * near, self.horizon + (HEIGHT - self.horizon) * near

    def strip(self, left: float, right: float, far: float = 0.0, near: float = 1.0) -> list[Point]:
        """The outline of a band that follows the road."""
        steps = [far + (near - far) * i / 16 for i in range(17)]
        return [self.project(left, s) for s in steps] + [self.project(right, s) for s in reversed(steps)]


def pick(rng: np.random.Generator, palette: tuple[tuple[int, int, int], ...]) -> Floats:
    colour: Floats = np.array(palette[rng.integers(len(palette))]) + rng.normal(0, 7, 3) + rng.normal(0, 8)
    return colour


def draw_land(canvas: Canvas, rng: np.random.Generator, horizon: float) -> None:
    sky, haze, verge = pick(rng, SKIES), pick(rng, SKIES), pick(rng, VERGES)
    for y in range(0, int(horizon) + 4, 4):
        band: list[Point] = [(0, y), (WIDTH, y), (WIDTH, y + 4), (0, y + 4)]
        canvas.polygon(band, sky + (haze - sky) * 0.6 * y / horizon, SKY)
    xs = np.linspace(0, WIDTH, 65)
    waves = [rng.uniform(0, 24 / k) * (1 + np.sin(xs * k / 130 + rng.uniform(0, 7))) for k in (1, 2, 5)]
    ridge = [(float(x), float(y)) for x, y in zip(xs, horizon - np.sum(waves, axis=0), strict=True)]
    canvas.polygon([*ridge, (WIDTH, horizon), (0, horizon)], verge * rng.uniform(0.6, 1.0), VERGE)
    canvas.polygon([(0, horizon), (WIDTH, horizon), (WIDTH, HEIGHT), (0, HEIGHT)], verge, VERGE)


def draw_road(canvas: Canvas, rng: np.random.Generator, camera: Camera, lanes: int) -> None:
    half = lanes / 2
    shoulder = rng.uniform(0.08, 0.25)
    canvas.polygon(camera.strip(-half - shoulder, half + shoulder), pick(rng, ROADS), ROAD)
    paint, thickness = pick(rng, MARKINGS), rng.uniform(0.025, 0.045)
    for line in range(lanes + 1):
        left, right = line - half - thickness, line - half + thickness
        if line in (0, lanes) or rng.random() < 0.2:
            canvas.polygon(camera.strip(left, right, far=0.08), paint, MARKING)
            continue
        period = rng.uniform(0.8, 1.4)
        for distance in np.arange(rng.uniform(0.6, 1.4), 10, period).tolist():
            canvas.polygon(camera.strip(left, right, 1 / (distance + period / 2), 1 / distance), paint, MARKING)


def draw_vehicle(canvas: Canvas, rng: np.random.Generator, foot: Point, width: float) -> None:
    """A car or a lorry from behind, standing on `foot`."""
    lorry = rng.random() < 0.25
    height = width * (rng.uniform(1.0, 1.3) if lorry else rng.uniform(0.7, 0.9))
    body = rng.uniform(20, 240, 3) if rng.random() < 0.6 else np.full(3, rng.uniform(30, 240))
    dark = np.full(3, rng.uniform(10, 40))

    def part(middle: float, bottom: float, top: float, below: float, above: float, colour: Floats) -> None:
        corners = ((middle - below, bottom), (middle + below, bottom), (middle + above, top), (middle - above, top))
        canvas.polygon([(foot[0] + x * width, foot[1] - y * height) for x, y in corners], colour, VEHICLE)

    part(0, 0.12, 0.6, 0.5, 0.5, body)
    if lorry:
        part(0, 0.4, 1, 0.5, 0.5, body * rng.uniform(0.8, 1.2))
    else:
        part(0, 0.6, 1, 0.47, 0.34, body * 0.9)
        part(0, 0.64, 0.92, 0.38, 0.3, dark + rng.uniform(10, 70))
    part(0, 0.22, 0.31, 0.12, 0.12, pick(rng, MARKINGS))
    for side in (-0.37, 0.37):
        part(side, 0, 0.16, 0.09, 0.09, dark)
        part(side, 0.36, 0.47, 0.09, 0.09, np.array([rng.uniform(150, 255), 30, 25]))


def blotches(rng: np.random.Generator, rows: int, columns: int) -> NDArray[np.float32]:
    """Smooth noise of about unit size."""
    coarse = Image.fromarray(rng.standard_normal((rows, columns), dtype=np.float32))
    return np.asarray(coarse.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR))


def scene(seed: int) -> tuple[Bytes, Bytes]:
    """An RGB picture (height x width x 3) and its class numbers (height x width)."""
    rng = np.random.default_rng(seed)
    camera = Camera(
        horizon=rng.uniform(80, 140),
        vanishing_x=rng.uniform(180, 330),
        bottom_x=rng.uniform(150, 360),
        bend=rng.uniform(-110, 110),
        lane_width=rng.uniform(140, 220),
    )
    lanes = int(rng.integers(2, 5))
    canvas = Canvas()
    draw_land(canvas, rng, camera.horizon)
    draw_road(canvas, rng, camera, lanes)
    # Farthest first, so that near vehicles hide far ones.
    for near in sorted(rng.uniform(0.14, 0.85, rng.integers(0, 5)).tolist()):
        lane = int(rng.integers(lanes)) - (lanes - 1) / 2 + rng.uniform(-0.15, 0.15)
        draw_vehicle(canvas, rng, camera.project(lane, near), camera.lane_width * near * rng.uniform(0.5, 0.65))

    classes = np.array(canvas.classes)
    roughness = rng.uniform((0, 0.02, 0, 0, 0), (0.01, 0.1, 0.05, 0.04, 0.02)).astype(np.float32)
    light = 1 + rng.uniform(0.02, 0.14) * blotches(rng, 4, 6) + roughness[classes] * blotches(rng, 48, 48)
    tint = (rng.uniform(0.6, 1.15) * rng.uniform(0.9, 1.1, 3)).astype(np.float32)
    grain = rng.uniform(0, 7) * rng.standard_normal((HEIGHT, WIDTH, 1), dtype=np.float32)
    picture = np.asarray(canvas.picture) * light[..., None] * tint + grain
    return picture.clip(0, 255).astype(np.uint8), classes
