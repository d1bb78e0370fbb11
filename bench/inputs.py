"""Large inputs for whole commands, in each form that people hold.

A maker takes the seeds of a workload, a folder to fill, and a size. It makes each distinct file once, and copies it
on all threads. The seeds take turns, so a row comes again only several row groups later.

    [flat] = seeds(bench, "flat")
    with scratch() as folder:
        files = gzip_files(flat, folder, gigabytes=4)
"""

from __future__ import annotations

import gzip
import json
import os
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import variants
from harness import MEMORY, Bench
from numpy.typing import NDArray
from workloads import delimited

CORES = len(os.sched_getaffinity(0))
SEEDS = 13
SEEDS_IN_A_FILE = 4
SMALL_FILE_ROWS = 4000
FRAME_BYTES = 4 << 20

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class File:
    """`record_bytes` is the size of the file's records when they are plain and delimited."""

    path: Path
    rows: int
    record_bytes: int


def on_all_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(work, items))


def shares(items: Sequence[Item]) -> list[Sequence[Item]]:
    """An even run of neighbours for each core."""
    count = min(CORES, len(items))
    return [items[len(items) * at // count : len(items) * (at + 1) // count] for at in range(count)]


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder in memory, which is removed on all threads."""
    folder = Path(tempfile.mkdtemp(dir=MEMORY))
    try:
        yield folder
    finally:
        on_all_threads(Path.unlink, [path for path in folder.rglob("*") if path.is_file()])
        shutil.rmtree(folder)


def seeds(bench: Bench, *names: str) -> list[list[File]]:
    """The seeds of each workload. They are generated once, and kept in the data folder."""

    def described(path: Path) -> File:
        manifest = json.loads(path.with_suffix(".json").read_text())
        return File(path, manifest["rows"], manifest["bytes"])

    return [[described(path) for path in paths] for paths in bench.distinct(names, SEEDS)]


def total_bytes(files: Iterable[File]) -> int:
    return sum(file.record_bytes for file in files)


def total_rows(files: Iterable[File]) -> int:
    return sum(file.rows for file in files)


def file_count(gigabytes: float, bytes_in_each: float) -> int:
    """Where there are more files than cores, each core gets as many as the next."""
    count = max(1, round(gigabytes * 1e9 / bytes_in_each))
    return count if count < CORES else round(count / CORES) * CORES


def file_path(folder: Path, number: int, suffix: str) -> Path:
    return folder / f"{number:06}{suffix}"


def with_copies(originals: Sequence[File], count: int, suffix: str) -> list[File]:
    """`count` files: the originals, and then copies of them in turn."""

    def copy(number: int) -> File:
        original = originals[number % len(originals)]
        path = file_path(original.path.parent, number, suffix)
        shutil.copyfile(original.path, path)
        return replace(original, path=path)

    return [*originals, *on_all_threads(copy, range(len(originals), count))]


def large_files(
    seeds: Sequence[File], folder: Path, gigabytes: float, suffix: str, write: Callable[[list[File], Path], object]
) -> list[File]:
    """Files of about 160 MB of records. `write` puts the records of some seeds into one."""

    def make(number: int) -> File:
        own = [seeds[(number * SEEDS_IN_A_FILE + at) % len(seeds)] for at in range(SEEDS_IN_A_FILE)]
        path = file_path(folder, number, suffix)
        write(own, path)
        return File(path, total_rows(own), total_bytes(own))

    count = file_count(gigabytes, SEEDS_IN_A_FILE * total_bytes(seeds) / len(seeds))
    return with_copies(on_all_threads(make, range(min(count, len(seeds)))), count, suffix)


def contents(files: Iterable[File]) -> bytes:
    return b"".join(file.path.read_bytes() for file in files)


def gzipped(data: bytes) -> bytes:
    """At the default level of the `gzip` command."""
    return gzip.compress(data, compresslevel=6)


def zstd_frame(data: bytes) -> bytes:
    """At the default level of the `zstd` command."""
    return bytes(pa.Codec("zstd", compression_level=3).compress(data, asbytes=True))


def plain_files(seeds: Sequence[File], folder: Path, gigabytes: float) -> list[File]:
    def write(own: list[File], path: Path) -> None:
        with path.open("wb") as output:
            for seed in own:
                output.write(seed.path.read_bytes())

    return large_files(seeds, folder, gigabytes, ".bin", write)


def gzip_files(seeds: Sequence[File], folder: Path, gigabytes: float) -> list[File]:
    """Each is one member."""
    return large_files(seeds, folder, gigabytes, ".bin.gz", lambda own, path: path.write_bytes(gzipped(contents(own))))


def zstd_files(seeds: Sequence[File], folder: Path, gigabytes: float) -> list[File]:
    """Each is one frame."""

    def write(own: list[File], path: Path) -> None:
        path.write_bytes(zstd_frame(contents(own)))

    return large_files(seeds, folder, gigabytes, ".bin.zst", write)


@dataclass(frozen=True)
class Frame:
    offset: int
    size: int
    inflated_size: int


def one_zstd_file(seeds: Sequence[File], folder: Path, gigabytes: float) -> tuple[File, list[Frame]]:
    """One file of many frames. As with `pzstd`, a frame ends at any byte, and so mostly inside a record."""
    records = contents(seeds)
    pieces = [records[at : at + FRAME_BYTES] for at in range(0, len(records), FRAME_BYTES)]
    compressed = on_all_threads(zstd_frame, pieces)
    rounds = max(1, round(gigabytes * 1e9 / len(records)))
    path, frames = file_path(folder, 0, ".bin.zst"), []
    with path.open("wb") as output:
        for _ in range(rounds):
            for piece, frame in zip(pieces, compressed, strict=True):
                frames.append(Frame(output.tell(), len(frame), len(piece)))
                output.write(frame)
    return File(path, rounds * total_rows(seeds), rounds * len(records)), frames


def small_gzip_files(seeds: Sequence[File], folder: Path, gigabytes: float) -> list[File]:
    """Files of 4,000 rows, which for `flat` are about 1 MB of records."""
    rows = [row for seed in seeds for row in variants.read_rows(seed.path)]

    def make(number: int) -> File:
        own = rows[number * SMALL_FILE_ROWS : (number + 1) * SMALL_FILE_ROWS]
        path, records = file_path(folder, number, ".bin.gz"), b"".join(map(delimited, own))
        path.write_bytes(gzipped(records))
        return File(path, len(own), len(records))

    count = file_count(gigabytes, SMALL_FILE_ROWS * total_bytes(seeds) / len(rows))
    distinct = min(count, len(rows) // SMALL_FILE_ROWS)
    return with_copies(on_all_threads(make, range(distinct)), count, ".bin.gz")


def masked_crcs(values: Sequence[bytes]) -> NDArray[np.uint32]:
    """TFRecord's checksum of each value. Python has no CRC-32C, so NumPy takes one byte of all values at a time."""
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = (table >> 1) ^ ((table & 1) * np.uint32(0x82F63B78))
    data = np.frombuffer(b"".join(values), np.uint8)
    lengths = np.array([len(value) for value in values])
    # With the longest first, the values that still have bytes are always at the front.
    order = np.argsort(-lengths)
    starts = (np.cumsum(lengths) - lengths)[order]
    crcs = np.full(len(values), 0xFFFFFFFF, np.uint32)
    for at in range(lengths.max()):
        live = np.count_nonzero(lengths > at)
        crcs[:live] = table[(crcs[:live] ^ data[starts[:live] + at]) & 0xFF] ^ (crcs[:live] >> 8)
    crcs = ~crcs[np.argsort(order)]
    return ((crcs >> 15) | (crcs << 17)) + np.uint32(0xA282EAD8)


def tfrecords(seed: File) -> bytes:
    rows = variants.read_rows(seed.path)
    lengths = [struct.pack("<Q", len(row)) for row in rows]
    parts = zip(lengths, masked_crcs(lengths).tolist(), rows, masked_crcs(rows).tolist(), strict=True)
    return b"".join(
        length + struct.pack("<I", length_crc) + row + struct.pack("<I", row_crc)
        for length, length_crc, row, row_crc in parts
    )


def tfrecord_files(seeds: Sequence[File], folder: Path, gigabytes: float) -> list[File]:
    framed = dict(zip(seeds, on_all_threads(tfrecords, seeds), strict=True))

    def write(own: list[File], path: Path) -> None:
        with path.open("wb") as output:
            output.writelines(framed[seed] for seed in own)

    return large_files(seeds, folder, gigabytes, ".tfrecord", write)


def dump_files(seeds: Sequence[File], folder: Path, gigabytes: float) -> list[File]:
    """Parquet files with the columns `value` and `offset`, as pyarrow writes them by default."""
    values = {seed: pa.array(variants.read_rows(seed.path), pa.binary()) for seed in seeds}

    def write(own: list[File], path: Path) -> None:
        value = pa.chunked_array([values[seed] for seed in own])
        pq.write_table(pa.table({"value": value, "offset": np.arange(len(value))}), path)

    return large_files(seeds, folder, gigabytes, ".parquet", write)
