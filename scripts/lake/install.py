"""Fetches the servers: jars from Maven Central, and MinIO and kcat from conda-forge.

PROTOLANE_SERVERS  the folder that they are kept in (default: target/servers)
PROTOLANE_MINIO    a MinIO program to use instead
PROTOLANE_KCAT     likewise, for kcat
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("PROTOLANE_SERVERS") or SOURCES.parents[1] / "target/servers").absolute()
# The conda-forge package of each program.
PACKAGES = {"minio": "minio-server", "kcat": "kafkacat"}
# The Maven profiles, and the Java files that go with each.
JAVA_FILES = {
    "kafka": [],
    "catalog": ["CatalogServer.java"],
    "spark": [],
    "spark-connectors": [],
    "connect": ["ScalarsConverter.java"],
}
PARTS = [*PACKAGES, *JAVA_FILES]


class NotInstalled(Exception):
    def __init__(self, part: str) -> None:
        super().__init__(f"{part} is not installed; run `scripts/servers install {part}`")


def program(part: str) -> str:
    chosen = os.environ.get(f"PROTOLANE_{part.upper()}") or CACHE / part / "bin" / part
    found = shutil.which(chosen) or shutil.which(part)
    if not found:
        raise NotInstalled(part)
    return os.path.abspath(found)


def pom(part: str) -> str:
    return "spark-connectors.xml" if part == "spark-connectors" else "pom.xml"


def jar_folder(part: str) -> Path:
    """The name changes with the sources, so that old jars are never taken for new ones."""
    sources = b"".join((SOURCES / name).read_bytes() for name in [pom(part), *JAVA_FILES[part]])
    return CACHE / f"{part}-{hashlib.sha256(sources).hexdigest()[:12]}"


def class_path(part: str) -> str:
    folder = jar_folder(part)
    if not folder.is_dir():
        raise NotInstalled(part)
    return os.pathsep.join(map(str, [folder, *sorted(folder.glob("*.jar"))]))


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)


def install(part: str) -> None:
    """Does nothing if the part is there already."""
    if part in PACKAGES:
        try:
            program(part)
        except NotInstalled:
            run("micromamba", "create", "-y", "-q", "-p", CACHE / part, "-c", "conda-forge", PACKAGES[part])
        return
    folder = jar_folder(part)
    if folder.is_dir():
        return
    print(f"Installing {part} in {CACHE}", file=sys.stderr)
    partial = CACHE / f"{part}.partial"
    shutil.rmtree(partial, ignore_errors=True)
    copying = ["dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
    run("mvn", "-B", "-q", "-f", SOURCES / pom(part), "-P", part, *copying)
    for name in JAVA_FILES[part]:
        run("javac", "-proc:none", "-cp", partial / "*", "-d", partial, SOURCES / name)
    partial.rename(folder)
