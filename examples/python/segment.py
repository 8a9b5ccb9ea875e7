"""Segments a picture with the example network, in FP32 and in INT8, and says how the network suits Xavier's DLA.

pip install pillow
python examples/python/segment.py examples/road/road.png
"""

import argparse
from pathlib import Path

import numpy as np
import tenon
from PIL import Image, ImageOps

ROAD = Path(__file__).resolve().parents[1] / "road"


def main() -> None:
    parser = argparse.ArgumentParser(description="Segments a picture with the example network.")
    parser.add_argument("picture", type=Path)
    path = parser.parse_args().picture

    network = tenon.Network(ROAD / "road.onnx")
    height, width = network.inputs[0].shape[2:]
    with Image.open(path) as picture:
        upright = ImageOps.exif_transpose(picture).convert("RGB")
    image = np.asarray(upright.resize((width, height)), np.float32).transpose(2, 0, 1)[None]

    classes = tenon.build(network).run(image)["scores"][0].argmax(0)
    for number, label in enumerate((ROAD / "labels.txt").read_text().split()):
        print(f"{label:8} {(classes == number).mean():6.1%}")

    # A real calibration takes a few hundred pictures.
    quantised = tenon.build(network, calibration=tenon.calibrate(network, [image]))
    print(f"INT8 agrees on {(quantised.run(image)['scores'][0].argmax(0) == classes).mean():.1%} of the pixels")

    for layer in tenon.check(network, "xavier@7.1").layers:
        if layer.device == "gpu":
            print(f"{layer.name} misses the DLA: {layer.findings[0].message}")


if __name__ == "__main__":
    main()
