"""What the machine can do without protolane: the seconds that one stage of a conversion takes alone.

The work is done outside Python's lock, and in memory that is used again, so that page faults do not slow it.
"""

from __future__ import annotations

import os
import statistics
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from harness import seconds
from inputs import CORES, File, Frame, on_all_threads, scratch, shares

BUFFER_BYTES = 1 << 20
# What zlib makes of this much is small enough for the allocator to use its memory again.
ZLIB_PIECE_BYTES = 64 << 10


def write_one_file(size: int, runs: int) -> float:
    """One thread writes a new file."""
    block = memoryview(os.urandom(4 * BUFFER_BYTES))

    def write(path: Path) -> None:
        with path.open("wb", buffering=0) as output:
            left = size
            while left:
                left -= output.write(block[:left])

    times = []
    for _ in range(runs):
        with scratch() as folder:
            times.append(seconds(partial(write, folder / "file")))
    return statistics.median(times)


def read(file: File) -> None:
    buffer = bytearray(BUFFER_BYTES)
    with file.path.open("rb", buffering=0) as stream:
        while stream.readinto(buffer):
            pass


def inflate_with_zlib(file: File) -> None:
    inflater, size = zlib.decompressobj(wbits=31), 0
    with file.path.open("rb", buffering=0) as stream:
        while piece := stream.read(ZLIB_PIECE_BYTES):
            size += len(inflater.decompress(piece))
    assert size == file.record_bytes


def inflate_with_pyarrow(file: File) -> None:
    buffer, size = bytearray(BUFFER_BYTES), 0
    with pa.input_stream(str(file.path), compression="detect") as stream:
        while count := stream.readinto(buffer):
            size += count
    assert size == file.record_bytes


def inflate_zstd_at_once(file: File) -> None:
    """This saves a copy, and pyarrow's allocator keeps the memory for the next file."""
    with pa.OSFile(str(file.path)) as stream:
        pa.Codec("zstd").decompress(stream.read_buffer(), file.record_bytes)


def read_table(file: File) -> None:
    assert pq.ParquetFile(file.path).read(use_threads=False).num_rows == file.rows


def read_batches(file: File) -> None:
    reader = pq.ParquetFile(file.path, buffer_size=BUFFER_BYTES, pre_buffer=False)
    assert sum(batch.num_rows for batch in reader.iter_batches(8192, use_threads=False)) == file.rows


def fastest(ways: Sequence[Callable[[File], None]], files: Sequence[File], runs: int) -> float:
    """All threads go through the files, in whichever way does best in a short trial."""

    def all_of(some: Sequence[File], way: Callable[[File], None]) -> float:
        return seconds(partial(on_all_threads, way, some))

    trial = files[: max(CORES, len(files) // 8)]
    best = min(ways, key=partial(all_of, trial))
    return statistics.median(all_of(files, best) for _ in range(runs))


def inflate_frames(file: File, frames: Sequence[Frame], runs: int) -> float:
    """All threads inflate the frames of one zstd file, and are told where those start."""

    def inflate(own: Sequence[Frame]) -> None:
        codec, buffer = pa.Codec("zstd"), memoryview(bytearray(max(frame.size for frame in own)))
        with file.path.open("rb", buffering=0) as stream:
            stream.seek(own[0].offset)
            for frame in own:
                stream.readinto(buffer[: frame.size])
                codec.decompress(buffer[: frame.size], frame.inflated_size)

    return statistics.median(seconds(partial(on_all_threads, inflate, shares(frames))) for _ in range(runs))
