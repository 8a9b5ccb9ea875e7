"""The Ray example, on a local cluster of a head and two workers."""

import io
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
import tenon
from models import ROOT, picture
from PIL import Image

PICTURES = 48


@pytest.fixture
def address(monkeypatch: pytest.MonkeyPatch) -> Iterator[str]:
    """Of a cluster that talks to nothing but itself."""
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray") as home:
        settings = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            # Ray still reports that reporting is off, unless this is no URL.
            "RAY_USAGE_STATS_REPORT_URL": "none",
            # It then listens on the loopback, and does not look for a route to the internet.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        # Without this file, Ray asks each cloud's metadata service where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        cluster = pytest.importorskip("ray.cluster_utils", reason="Ray is not installed").Cluster()
        try:
            cluster.add_node(num_cpus=0, include_dashboard=False, node_ip_address="127.0.0.1")
            for _ in range(2):
                cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1")
            yield cluster.address
        finally:
            cluster.shutdown()


def test_two_workers_segment_a_folder(address: str, engine: tenon.Engine, tmp_path: Path) -> None:
    folder, expected = tmp_path / "pictures", {}
    folder.mkdir()
    for number in range(PICTURES):
        # Blocks of colour, which give each picture its own mask.
        image = picture(number, (1, 3, 4, 8)).round().repeat(8, 2).repeat(8, 3)
        Image.fromarray(image[0].transpose(1, 2, 0).astype(np.uint8)).save(folder / f"{number}.png")
        expected[f"{number}.png"] = engine.run(image)["scores"][0].argmax(0)
    assert len({mask.tobytes() for mask in expected.values()}) > PICTURES / 2
    (folder / "broken.png").write_bytes(b"no picture")
    (folder / "notes.txt").write_text("left alone")
    engine.save(tmp_path / "road.engine")

    example = [sys.executable, ROOT / "examples/ray/segment_folder.py", "--address", address]
    subprocess.run([*map(str, example), "road.engine", "pictures", "results"], cwd=tmp_path, check=True, timeout=900)

    rows = pytest.importorskip("pyarrow.parquet").read_table(tmp_path / "results").to_pylist()
    assert sorted(Path(row["path"]).name for row in rows) == sorted([*expected, "broken.png"])
    for row in rows:
        name = Path(row["path"]).name
        assert bool(row["error"]) == (name == "broken.png")
        if not row["error"]:
            np.testing.assert_array_equal(np.asarray(Image.open(io.BytesIO(row["mask_png"]))), expected[name])
    assert len({row["load_id"] for row in rows}) == 2
