"""The installed package: its command, its types, its extra and its manual."""

import importlib.metadata
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tenon
from models import DOUBLE, ROAD, ROOT

COMMAND = Path(sys.executable).with_name("tenon")
# As for a notebook's kernel, whose environment was never activated.
BARE = {"PATH": os.defpath, "TENON_KERNEL_CACHE": "off"}


def run(*command: object, folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=folder, env=BARE, check=False)


def test_the_versions_agree() -> None:
    assert tenon.__version__ == importlib.metadata.version("tenon-rt")
    assert run(COMMAND, "--version").stdout == f"tenon {tenon.__version__}\n"


def test_the_command_keeps_its_exit_status(tmp_path: Path) -> None:
    assert run(COMMAND, "inspect", ROAD).returncode == 0
    assert run(COMMAND, "check", ROAD, "--target", "xavier@7.1").returncode == 1
    misuse = run(COMMAND, "check", "--json")
    assert misuse.returncode == 2 and '"usage"' in misuse.stdout
    assert run(COMMAND, "build", ROAD, "-o", tmp_path / "e", "--device", "cuda", "--nvrtc", tmp_path).returncode == 3


def test_the_command_takes_any_file_name(tmp_path: Path) -> None:
    odd = tmp_path / os.fsdecode(b"\xff.onnx")
    odd.write_bytes(DOUBLE)
    assert run(COMMAND, "inspect", odd).returncode == 0
    assert tenon.build(odd).inputs[0].name == "x"


def test_the_command_answers_to_trtexec(tmp_path: Path) -> None:
    (tmp_path / "trtexec").symlink_to(COMMAND)
    (tmp_path / "double.onnx").write_bytes(DOUBLE)
    result = run(tmp_path / "trtexec", "--onnx=double.onnx", "--duration=0", "--warmUp=0", folder=tmp_path)
    assert result.returncode == 0 and "PASSED" in result.stdout


def test_an_interrupt_ends_the_command() -> None:
    command = [str(COMMAND), "bench", str(ROAD), "--precision", "fp16", "--threads", "1", "--seconds", "60"]
    # A shell starts its background jobs with the signal ignored, which the command would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.PIPE) as bench:
        assert bench.stderr and b"note" in bench.stderr.readline()
        bench.send_signal(signal.SIGINT)
        assert bench.communicate()[0] == b"" and bench.returncode == -signal.SIGINT


def test_the_stubs_describe_the_module(tmp_path: Path) -> None:
    result = run(sys.executable, "-m", "mypy.stubtest", "tenon._native", folder=tmp_path)
    assert result.returncode == 0, result.stdout


def test_the_extras_nvrtc_is_found(tmp_path: Path) -> None:
    if not any(Path(sys.prefix).glob("lib/*/site-packages/nvidia/cu*/lib/libnvrtc.so.*")):
        pytest.skip("the `cuda` extra is not installed")
    (tmp_path / "double.onnx").write_bytes(DOUBLE)
    code = "import tenon; print(tenon.build('double.onnx', device='cuda', gpu_arch='sm_87').target)"
    assert run(sys.executable, "-c", code, folder=tmp_path).stdout == "sm_87\n"
    options = ["--device", "cuda", "--gpu-arch", "sm_87", "-o", "double.engine"]
    assert run(COMMAND, "build", "double.onnx", *options, folder=tmp_path).returncode == 0


def test_the_manuals_examples_run(tmp_path: Path) -> None:
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    runnable = [block for block in blocks if "torch" not in block]
    assert len(runnable) >= 4
    shutil.copytree(ROAD.parent, tmp_path / "examples/road")
    for arguments in ["-c", "".join(runnable)], [str(ROOT / "examples/python/segment.py"), ROAD.with_name("road.png")]:
        result = run(sys.executable, *arguments, folder=tmp_path)
        assert result.returncode == 0, result.stderr
    assert "marking" in result.stdout
