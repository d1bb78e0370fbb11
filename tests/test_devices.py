"""What the command says and does when a GPU cannot be used. A mock stands in for NVIDIA's driver."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import M, convert, records, run, stats, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="GPUs are used on Linux only")

USABLE = {"VERSION": 12080, "INIT_STATUS": 0, "DEVICES": 1, "CAPABILITY": 75, "HAS_POOLS": 1}
NO_DEVICE, DRIVER_MISMATCH = 100, 803


def can_load(*libraries):
    for library in libraries:
        try:
            return bool(ctypes.CDLL(library))
        except OSError:
            pass
    return False


@pytest.fixture
def driver(monkeypatch):
    """Builds and installs a driver that differs from a usable one by the given facts."""

    def install(**facts):
        compiler = shutil.which("cc") or pytest.skip("the mock driver needs a C compiler")
        defines = [f"-D{name}={value}" for name, value in (USABLE | facts).items()]
        source = Path(__file__).with_name("mock_driver.c")
        subprocess.run([compiler, "-shared", "-fPIC", *defines, source, "-o", "libcuda.so"], check=True)
        monkeypatch.setenv("LD_LIBRARY_PATH", os.getcwd())
        # Until a kernel is compiled, any library will do as NVRTC.
        monkeypatch.setenv("PROTOLANE_NVRTC", os.path.abspath("libcuda.so"))

    return install


def assert_explained(reason):
    """`devices` gives the reason, asking for a GPU fails with it, and `auto` works on the CPU in silence."""
    cpu, gpu = run("devices").stdout.splitlines()
    assert cpu.startswith("cpu") and reason in gpu

    refused = run("convert", records(["08 07"]), *M, "-o", "out.parquet", "--device", "gpu", status=2)
    assert reason in refused.stderr and not Path("out.parquet").exists()
    assert convert("in.bin", *M, "--device", "auto").to_pylist() == [{"a": 7, "s": ""}]
    assert stats()["device"] == "cpu"

    # `auto` tries a GPU only when much time is left. This input is sparse, and a bad row stops the run after a while.
    os.truncate(write("large.bin", bytes(8_000_000) + b"\x01\x08"), 64 << 30)
    stopped = run("convert", "large.bin", *M, "-o", "large.parquet", "--device", "auto", "--threads", 1, status=1)
    assert "row 8000000" in stopped.stderr and "GPU" not in stopped.stderr


def test_a_usable_gpu_is_listed_with_no_problem(driver):
    driver(DEVICES=2)
    expected = [f"gpu:{number}  Mock {number}, 16 GiB, compute capability 7.5" for number in range(2)]
    assert run("devices").stdout.splitlines()[1:] == expected
    assert "there is no gpu:2" in run("cat", records([""]), *M, "--device", "gpu:2", status=2).stderr


def test_no_driver():
    if can_load("libcuda.so", "libcuda.so.1"):
        pytest.skip("this machine has an NVIDIA driver")
    assert_explained("no NVIDIA driver is installed")


@pytest.mark.parametrize(
    "facts, reason",
    [
        ({"VERSION": 11080}, "the NVIDIA driver supports CUDA 11 only; 12 is needed"),
        ({"INIT_STATUS": DRIVER_MISMATCH}, "the NVIDIA driver did not start (CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)"),
        ({"INIT_STATUS": NO_DEVICE}, "the NVIDIA driver sees no GPU"),
        ({"CAPABILITY": 70}, "not usable: it is too old: compute capability 7.5 is needed"),
        ({"HAS_POOLS": 0}, "not usable: its driver has no stream-ordered allocator"),
    ],
    ids=["old driver", "broken driver", "no device", "old GPU", "no memory pools"],
)
def test_a_driver_or_gpu_that_cannot_be_used(driver, facts, reason):
    driver(**facts)
    assert_explained(reason)


def test_no_nvrtc(driver, monkeypatch):
    if can_load("libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so.12"):
        pytest.skip("this machine has NVRTC where it is always found")
    driver()
    for name in ["PROTOLANE_NVRTC", "CUDA_HOME", "CUDA_PATH"]:
        monkeypatch.delenv(name, raising=False)
    # One that is newer than the driver does not count.
    shutil.copy("libcuda.so", "libnvrtc.so.13")
    assert_explained("not usable: NVRTC for CUDA 12 was not found. Install the CUDA toolkit")
    shutil.copy("libcuda.so", "libnvrtc.so.12")
    assert run("devices").stdout.endswith("compute capability 7.5\n")


def test_a_wrong_path_to_nvrtc(driver, monkeypatch):
    driver()
    monkeypatch.setenv("PROTOLANE_NVRTC", "./absent.so")
    assert_explained("not usable: PROTOLANE_NVRTC names ./absent.so, which cannot be loaded")
