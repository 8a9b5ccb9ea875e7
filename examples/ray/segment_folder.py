"""Segments a folder of pictures on a Ray cluster. Each worker loads the engine once, and keeps it for all its batches.

    pip install "ray[data]" pillow
    tenon build examples/road/road.onnx -o road.engine
    python examples/ray/segment_folder.py road.engine pictures/ results/ --workers 2

The results are Parquet files with a row for each picture. On several machines, both folders must be visible to all of
them. The engine travels through Ray's object store, and is planned again on a machine of another kind.
"""

import argparse
import io
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import ray
import tenon
from PIL import Image, ImageOps

SUFFIXES = {".png", ".jpg", ".jpeg"}


class Segmenter:
    """For a network with one NCHW input of RGB values from 0 to 255, and a score for each class and pixel."""

    def __init__(self, contents: Any, threads: int) -> None:
        engine = tenon.load(ray.get(contents), threads=threads)
        self.context, self.input, self.output = engine.context(), engine.inputs[0], engine.outputs[0]
        self.load_id = uuid.uuid4().hex

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        masks, errors = zip(*map(self.segment, batch["path"]), strict=True)
        return {
            "path": batch["path"],
            "mask_png": np.array(masks, object),
            "error": list(errors),
            "load_id": [self.load_id] * len(masks),
        }

    def segment(self, path: str) -> tuple[bytes, str]:
        """The class of each pixel, as a grey picture. One unreadable file does not stop the others."""
        height, width = self.input.shape[2:]
        try:
            picture = ImageOps.exif_transpose(Image.open(path))
            if picture.mode.startswith("I;16"):
                # `convert` would clip 16-bit grey to white.
                picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
            picture = picture.convert("RGB").resize((width, height))
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as cause:
            return b"", f"it cannot be read as a picture: {cause}"
        image = np.asarray(picture).transpose(2, 0, 1)[None].astype(self.input.dtype, order="C")
        classes = self.context.run(image)[self.output.name][0].argmax(0)
        mask = io.BytesIO()
        Image.fromarray(classes.astype(np.uint8)).save(mask, "PNG")
        return mask.getvalue(), ""


def main() -> None:
    parser = argparse.ArgumentParser(description="Segments a folder of pictures with Ray Data.")
    parser.add_argument("engine", type=Path)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("results", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="for each worker")
    parser.add_argument("--gpus", type=float, default=0, help="for each worker, if the engine is for a GPU")
    parser.add_argument("--address", help="of the cluster; by default Ray finds or starts one")
    options = parser.parse_args()
    if options.results.exists():
        parser.error(f"{options.results} exists already")
    paths = sorted(str(path) for path in options.pictures.resolve().rglob("*") if path.suffix.lower() in SUFFIXES)
    if not paths:
        parser.error(f"{options.pictures} has no PNG or JPEG pictures")

    ray.init(options.address)
    # Ray would let one worker take a small job alone, if it is ready first or the batches come to it one by one. So all
    # the workers are awaited, all the paths are there from the start, and a worker holds one batch at a time.
    ray.data.DataContext.get_current().wait_for_min_actors_s = 600
    results = ray.data.from_items([{"path": path} for path in paths]).map_batches(
        Segmenter,
        fn_constructor_args=(ray.put(options.engine.read_bytes()), options.threads),
        compute=ray.data.ActorPoolStrategy(size=options.workers, max_tasks_in_flight_per_actor=1),
        batch_size=4,
        num_cpus=options.threads,
        num_gpus=options.gpus,
    )
    # Writing reserves no CPU, so the workers may hold them all.
    results.write_parquet(str(options.results.resolve()), ray_remote_args={"num_cpus": 0})


if __name__ == "__main__":
    main()
