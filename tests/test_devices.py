"""What the command says and does when a GPU cannot be used. A mock stands in for NVIDIA's driver."""

import ctypes
import gzip
import os
import shutil
import subprocess
import sys
from pathlib import Path

import protolane
import pytest
from harness import M, convert, records, run, stats, write
from wire import delimited, field

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="GPUs are used on Linux only")

USABLE = {"VERSION": 12080, "INIT_STATUS": 0, "DEVICES": 1, "CAPABILITY": 75, "HAS_POOLS": 1, "NVRTC_MAJOR": 12}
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
        subprocess.run([compiler, "-shared", "-fPIC", *defines, source, "-o", "libcuda.so", "-ldl"], check=True)
        monkeypatch.setenv("LD_LIBRARY_PATH", os.getcwd())
        monkeypatch.setenv("PROTOLANE_CACHE_DIR", os.path.abspath("cache"))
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
    assert "`pip install nvidia-cuda-nvrtc-cu12`" in run("devices").stdout
    shutil.copy("libcuda.so", "libnvrtc.so.12")
    assert run("devices").stdout.endswith("compute capability 7.5\n")


def test_a_wrong_path_to_nvrtc(driver, monkeypatch):
    driver()
    monkeypatch.setenv("PROTOLANE_NVRTC", "./absent.so")
    assert_explained("not usable: PROTOLANE_NVRTC names ./absent.so, which cannot be loaded")


def test_an_nvrtc_that_is_newer_than_the_driver(driver):
    driver(NVRTC_MAJOR=13)
    assert_explained("NVRTC 13.4 is too new for CUDA 12. Run `pip install nvidia-cuda-nvrtc-cu12`")


def test_the_builtins_beside_nvrtc_are_loaded_for_it(driver, monkeypatch):
    driver()
    Path("wheel").mkdir()
    monkeypatch.setenv("PROTOLANE_NVRTC", os.path.abspath(shutil.copy("libcuda.so", "wheel/libnvrtc.so.12")))
    on_gpu = ("cat", records(["08 07"]), *M, "--device", "gpu")
    assert "NVRTC cannot compile the kernels: the mock has no builtins" in run(*on_gpu, status=1).stderr
    soname = "libnvrtc-builtins.so.12.4"
    empty = write("empty.c", "int unused;")
    subprocess.run(["cc", "-shared", f"-Wl,-soname,{soname}", empty, "-o", f"wheel/{soname}"], check=True)
    assert "the mock found its builtins" in run(*on_gpu, status=1).stderr


CPU_TOOK_OVER = "NVRTC cannot compile the kernels: the mock has no builtins, so the CPU took over"


def test_a_scan_under_auto_goes_on_when_compiling_fails(driver):
    driver()
    # The first input is slow for its size, which promises a long run, and so the GPU is started.
    slow = write("1.bin.gz", gzip.compress(bytes(30_000_000)))
    quick = write("2.bin", delimited([field(9, 2, bytes(1 << 20))] * 64))
    run("convert", slow, quick, *M, "-o", "out.parquet", "--stats", "stats.json", "--device", "auto", "--threads", 1)
    assert (stats()["rows"], stats()["device"]) == (30_000_064, "cpu")
    assert CPU_TOOK_OVER in stats()["warnings"]


DECODE_FROM_THE_GPU = """
import sys, protolane, pyarrow
rows = protolane.DeviceArray.from_arrow(pyarrow.array([bytes([8, 7]), None]))
decoder = protolane.Decoder("m.proto", device=sys.argv[1], threads=int(sys.argv[2]))
print(decoder.decode(rows)["a"].to_pylist(), decoder.decode_device(rows).to_pyarrow()["a"].to_pylist())
"""


@pytest.mark.parametrize("threads", ["1", "2"])
def test_arrays_under_auto_go_on_when_compiling_fails(driver, monkeypatch, threads):
    driver()
    monkeypatch.setenv("PYTHONPATH", str(Path(protolane.__file__).parents[1]))
    auto, gpu = (
        subprocess.run([sys.executable, "-c", DECODE_FROM_THE_GPU, device, threads], capture_output=True, text=True)
        for device in ["auto", "gpu"]
    )
    assert auto.stdout == "[7, None] [7, None]\n", auto.stderr
    assert f"DataWarning: {CPU_TOOK_OVER}" in auto.stderr
    assert gpu.returncode == 1 and "GpuError: NVRTC cannot compile" in gpu.stderr


WRITE_FROM_THE_GPU = """
import sys, protolane, pyarrow, pyarrow.parquet
rows = protolane.DeviceArray.from_arrow(pyarrow.array([{"a": 7}, {"a": None}]))
protolane.write_parquet(rows, sys.argv[1] + ".parquet", device=sys.argv[1])
print(pyarrow.parquet.read_table(sys.argv[1] + ".parquet")["a"].to_pylist())
"""


def test_writing_parquet_under_auto_goes_on_when_compiling_fails(driver, monkeypatch):
    driver()
    monkeypatch.setenv("PYTHONPATH", str(Path(protolane.__file__).parents[1]))
    auto, gpu = (
        subprocess.run([sys.executable, "-c", WRITE_FROM_THE_GPU, device], capture_output=True, text=True)
        for device in ["auto", "gpu"]
    )
    assert auto.stdout == "[7, None]\n", auto.stderr
    assert f"DataWarning: {CPU_TOOK_OVER}" in auto.stderr
    assert gpu.returncode == 1 and "GpuError: NVRTC cannot compile" in gpu.stderr
    assert [path.name for path in Path().glob("*.par*")] == ["auto.parquet"]


def test_reading_parquet_under_auto_needs_no_kernels(driver):
    driver()
    table = convert(records(["08 07"]), *M, "--device", "cpu", output="in.parquet")
    assert convert("in.parquet", "--device", "auto") == table
    assert (stats()["device"], stats()["warnings"]) == ("cpu", [])


FORK_AFTER_CUDA = """
import ctypes, gc, os, sys, warnings, protolane, pyarrow, pytest
from forking import in_child

warnings.simplefilter("error")
rows, held = pyarrow.array([bytes([8, 7])]), {}
auto = protolane.Decoder("m.proto")
if sys.argv[1] == "protolane":
    held = {"array": protolane.DeviceArray.from_arrow(rows), "decoder": protolane.Decoder("m.proto", device="gpu")}
    held["export"] = held["array"].__arrow_c_device_array__()
elif sys.argv[1] == "another library":
    ctypes.CDLL("libcuda.so").cuInit(0)

def child():
    if sys.argv[1] == "nobody":
        assert protolane.DeviceArray.from_arrow(rows).to_pyarrow() == rows
        return
    calls = [
        lambda: protolane.Decoder("m.proto", device="gpu"),
        lambda: auto.decode_device(rows),
        lambda: protolane.DeviceArray.from_arrow(rows),
        lambda: protolane.scan("1.bin.gz", "m.proto", device="gpu"),
        lambda: protolane.write_parquet({"a": [1]}, "gpu.parquet", device="gpu"),
    ]
    if held:
        calls += [lambda: held["array"].to_pyarrow(), lambda: held["decoder"].decode(rows)]
    for call in calls:
        with pytest.raises(protolane.GpuError, match='forked after it had started.*`spawn`.*`device="cpu"`'):
            call()
    assert auto.decode(rows)["a"].to_pylist() == [7]
    if held:
        held.clear()
        gc.collect()
        with warnings.catch_warnings(action="ignore"):
            stats = protolane.convert(["1.bin.gz", "2.bin"], "out.parquet", "m.proto", threads=1)
        assert (stats["rows"], stats["device"]) == (30_000_064, "cpu")

in_child(child)
assert protolane.DeviceArray.from_arrow(rows).to_pyarrow() == rows
"""


@pytest.mark.parametrize("starter", ["protolane", "another library", "nobody"])
def test_a_child_has_no_gpu_if_its_parent_had_started_cuda(driver, monkeypatch, starter):
    driver()
    # Under `auto` these start a GPU, as in the test above.
    write("1.bin.gz", gzip.compress(bytes(30_000_000), 1))
    write("2.bin", delimited([field(9, 2, bytes(1 << 20))] * 64))
    monkeypatch.setenv("PYTHONPATH", f"{Path(protolane.__file__).parents[1]}:{Path(__file__).parent}")
    done = subprocess.run([sys.executable, "-c", FORK_AFTER_CUDA, starter], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
