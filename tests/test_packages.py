"""What `scripts/package` builds loads on glibc 2.28, and works outside the checkout.

PROTOLANE_PACKAGES   the folder of packages; the tests skip without it
PROTOLANE_FROM_GIT   when set, the last commit is also installed from a git URL, which builds it again
"""

import io
import os
import re
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import START, M, records
from stream_tools import messages

ROOT = Path(__file__).resolve().parents[1]
TOOLCHAIN = Path(os.environ.get("PROTOLANE_MANYLINUX", ROOT / "target/manylinux")) / "x86_64/gcc"
GLIBC_FLOOR = (2, 28)
# Every manylinux system has these.
SYSTEM_LIBRARIES = re.compile(r"(libc|libm|libdl|librt|libpthread|libutil|libgcc_s|ld-linux-[\w-]+)\.so\.\d")


@pytest.fixture(scope="module")
def packages():
    folder = os.environ.get("PROTOLANE_PACKAGES") or pytest.skip(
        "PROTOLANE_PACKAGES does not name scripts/package's folder"
    )
    return START / folder


def unpack(package, folder):
    """Gives the native programs and libraries in it."""
    if package.name.endswith(".tar.gz"):
        with tarfile.open(package) as archive:
            archive.extractall(folder, filter="data")
        return list(folder.glob("*/protolane"))
    with zipfile.ZipFile(package) as archive:
        return [Path(archive.extract(name, folder)) for name in archive.namelist() if name.endswith(".so")]


def on_old_glibc(*line):
    """Runs a program with the loader and the libraries of glibc 2.28."""
    system = TOOLCHAIN / "x86_64-conda-linux-gnu/sysroot/lib64"
    loader = [system / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", f"{system}:{TOOLCHAIN / 'lib'}"]
    done = subprocess.run([*loader, *line], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("pattern", ["*.tar.gz", "*.whl", "*.jar"])
def test_nothing_needs_more_than_the_floor(packages, pattern):
    binaries = [path for package in packages.glob(pattern) for path in unpack(package, Path(package.name).absolute())]
    assert binaries
    for binary in binaries:
        headers = subprocess.check_output(["readelf", "--wide", "--file-header", "--dynamic", "-V", binary], text=True)
        newest = max((int(major), int(minor)) for major, minor in re.findall(r"GLIBC_(\d+)\.(\d+)", headers))
        assert newest <= GLIBC_FLOOR, binary
        needed = re.findall(r"\(NEEDED\).*\[(.*)\]", headers)
        assert needed and all(map(SYSTEM_LIBRARIES.fullmatch, needed)), (binary, needed)
        assert "(RPATH)" not in headers and "(RUNPATH)" not in headers, binary
        if "X86-64" in headers:
            assert "not found" not in on_old_glibc("--list", binary)


def test_the_command_runs_on_the_floor(packages):
    (package,) = packages.glob("*-x86_64.tar.gz")
    (program,) = unpack(package, Path("unpacked").absolute())
    on_old_glibc(program, "convert", records(messages(range(100))), *M, "-o", "out.parquet", "--device", "cpu")
    assert pq.read_table("out.parquet")["a"].to_pylist() == list(range(100))


@pytest.fixture(params=["wheel", "git"])
def installed(request, packages):
    """The folder of programs of a new environment that has the package. It borrows only pyarrow."""
    if request.param == "wheel":
        (source,) = packages.glob("*_x86_64.whl")
    elif os.environ.get("PROTOLANE_FROM_GIT"):
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("PROTOLANE_FROM_GIT is not set")
    venv.create("env")
    programs = Path("env/bin").absolute()
    (site,) = Path("env").glob("lib/*/site-packages")
    (site / "pyarrow").symlink_to(Path(pa.__file__).parent)
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", programs / "python", "install", "-q", "--no-deps", source], check=True
    )
    return programs


@pytest.mark.timeout(3600)
def test_an_install_does_the_three_jobs(installed, s3, new_topic):
    def run(program, *args):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | s3.env
        done = subprocess.run([installed / program, *args], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def numbers_in(prefix):
        keys = [key for key in s3.keys() if key.startswith(prefix) and key.endswith(".parquet")]
        return sorted(a for key in keys for a in pq.read_table(io.BytesIO(s3.get(key)))["a"].to_pylist())

    run("protolane", "convert", records(messages(range(100))), *M, "-o", "out.parquet")
    assert pq.read_table("out.parquet")["a"].to_pylist() == list(range(100))
    script = "import protolane; print(protolane.__file__, protolane.read_parquet('out.parquet').num_rows)"
    place, rows = run("python", "-c", script).split()
    assert Path(place).is_relative_to(installed.parent) and rows == "100"

    for first in 0, 100:
        s3.put(f"in/{first}.bin", Path(records(messages(range(first, first + 100)))).read_bytes())
        run("protolane", "convert", s3.url("in/"), *M, "-o", s3.url("dataset/"), "--append")
    assert numbers_in("dataset/") == list(range(200))

    topic = new_topic()
    topic.produce(messages(range(300)))
    run("protolane", "stream", topic.url, *M, "-o", s3.url("topic/"), "--until", "end")
    assert numbers_in("topic/") == list(range(300))
