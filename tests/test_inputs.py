"""Files, folders, compression, framings, columns and envelopes."""

import gzip
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import M, convert, json_lines, proto, records, run, stats, write
from wire import STREAM_FRAMINGS, delimited, field, framed, varint


def rows(*numbers):
    return [field(1, 0, varint(number)) if number else b"" for number in numbers]


def column_a(*args, **options):
    return convert(*args, *M, **options)["a"].to_pylist()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def write_table(name, **columns):
    table = pa.table(columns)
    if name.endswith(".parquet"):
        pq.write_table(table, name, row_group_size=2)
    else:
        with pa.ipc.new_file(name, table.schema) as writer:
            writer.write_table(table, max_chunksize=2)
    return name


def test_files_folders_and_globs_keep_their_order():
    for number, name in enumerate(["d/a.bin", "d/b.bin", "d/sub/c.bin", "odd[1].bin"], 1):
        records(rows(number), name)
    for name in ["d/_SUCCESS", "d/a.bin.crc", "d/.hidden", "d/.git/config"]:
        write(name, b"\xff\xff")
    assert column_a("d") == [1, 2, 3]
    assert column_a("odd[1].bin", "d/*.bin", "d/a.bin") == [4, 1, 2, 1]
    assert column_a("d/**/*.bin") == [1, 2, 3]
    assert column_a("d/*") == [1, 2, 3]


@pytest.mark.parametrize("name", ["missing.bin", "missing*.bin"])
def test_a_missing_input_is_named(name):
    assert name in run("cat", name, *M, status=1).stderr


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstd])
def test_compression_is_found_by_content_and_members_are_joined(compress):
    data = delimited(rows(1, 2, 3))
    data = compress(data[:4]) + compress(b"") + compress(data[4:])
    assert column_a(write("in.dat", data), "-", stdin=data) == [1, 2, 3] * 2


def test_zstd_that_starts_with_a_skippable_frame():
    assert column_a(write("in.zst", struct.pack("<III", 0x184D2A50, 4, 0) + zstd(delimited(rows(1))))) == [1]


@pytest.mark.parametrize("framing, size", [("u32le", 0x8B1F), ("tfrecord", 0x8B1F), ("u32le", 0x088B1F)])
def test_a_length_that_looks_like_gzip(framing, size):
    row = field(2, 2, b"x" * (size - 4))
    assert column_a(write("in.bin", framed(framing, [row])), "--framing", framing) == [0]


@pytest.mark.parametrize("compress", [gzip.compress, zstd])
def test_truncated_compression_fails(compress):
    name = write("in.bin", compress(delimited(rows(1, 2, 3)))[:-3])
    error = run("cat", name, *M, "--on-error", "skip", status=1).stderr
    assert "in.bin" in error and "damaged or cut short" in error


@pytest.mark.parametrize("framing", STREAM_FRAMINGS)
def test_framings(framing):
    assert column_a(write("in.bin", framed(framing, rows(1, 0, 300, 0))), "--framing", framing) == [1, 0, 300, 0]
    assert column_a(write("in.bin", b""), "--framing", framing) == []


def test_single_takes_one_message_from_each_file():
    names = [write("a.pb", b"\x08\x05"), write("b.pb", b""), write("c.pb.gz", gzip.compress(b"\x08\x06"))]
    assert column_a(*names, "--framing", "single") == [5, 0, 6]


def test_tfrecord_is_the_default_for_its_extension():
    data = framed("tfrecord", rows(1))
    assert column_a(write("a.tfrecord", data), write("b.tfrecord.gz", gzip.compress(data)), records(rows(2))) == [
        1,
        1,
        2,
    ]


@pytest.mark.parametrize("at", [8, 13, 14])
def test_tfrecord_checksums(at):
    data = bytearray(framed("tfrecord", rows(1, 2)))
    data[18 + at] ^= 1
    assert "checksum" in run("cat", write("in.tfrecord", data), *M, status=1).stderr


def test_compressed_grpc_messages():
    packed = gzip.compress(b"\x08\x02")
    data = framed("grpc", rows(1)) + struct.pack(">BI", 1, len(packed)) + packed
    assert column_a(write("in.bin", data), "--framing", "grpc") == [1, 2]


@pytest.mark.parametrize("threads", [1, 3])
def test_many_batches_keep_their_order(threads):
    data = delimited(row + field(2, 2, b"x" * 400) for row in rows(*range(60_000)))
    assert column_a("-", "--threads", threads, stdin=data, output="out.arrow") == list(range(60_000))


@pytest.mark.parametrize("name", ["in.parquet", "in.arrow"])
@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary_view(), "dictionary"], ids=str)
def test_a_binary_column_with_tombstones(name, kind):
    value = pa.array([b"\x08\x05", None, b""], pa.binary() if kind == "dictionary" else kind)
    write_table(name, value=value.dictionary_encode() if kind == "dictionary" else value, k=[1, 2, 3], other=[0] * 3)
    table = convert(name, *M, "--column", "value", "--keep", "k")
    assert table.to_pydict() == {"k": [1, 2, 3], "a": [5, None, 0], "s": ["", None, ""]}
    assert stats()["bad_rows"] == 0


@pytest.mark.parametrize("extension", ["parquet", "arrow"])
def test_every_one_of_several_tables_is_read(extension):
    names = [write_table(f"part-{n}.{extension}", value=rows(n), k=[n]) for n in range(1, 5)]
    assert column_a(*names, "--column", "value") == [1, 2, 3, 4]
    assert convert(*names)["k"].to_pylist() == [1, 2, 3, 4]


def test_tables_whose_kept_columns_disagree_are_refused():
    names = [write_table("a.parquet", value=[b""], k=["x"]), write_table("b.parquet", value=[b""], k=[1])]
    assert "b.parquet" in run("cat", *names, *M, "--column", "value", "--keep", "k", status=1).stderr


@pytest.mark.parametrize("output", ["out.parquet", "out.arrow"])
def test_a_kept_dictionary_column_may_change_its_dictionary(output):
    names = [write_table(f"{k}.parquet", value=[b""], k=pa.array([k]).dictionary_encode()) for k in "abc"]
    assert convert(*names, *M, "--column", "value", "--keep", "k", output=output)["k"].to_pylist() == list("abc")


def test_kept_columns_follow_their_rows():
    name = write_table("in.parquet", value=[b"\x08", None, b"\x08\x05"], a=[[1], None, [3]])
    flags = [name, *M, "--column", "value", "--keep", "a"]
    assert "--nest" in run("cat", *flags, status=2).stderr
    assert convert(*flags, "--nest", "n", "--on-error", "null").to_pydict() == {
        "a": [[1], None, [3]],
        "n": [None, None, {"a": 5, "s": ""}],
        "_malformed": [True, False, False],
    }
    assert convert(*flags, "--nest", "n", "--on-error", "skip")["a"].to_pylist() == [None, [3]]


def test_column_mistakes():
    name = write_table("in.parquet", value=[b""], k=[1])
    assert "value" in run("cat", name, *M, "--column", "valeu", status=2).stderr
    assert "binary" in run("cat", name, *M, "--column", "k", status=2).stderr
    assert "nope" in run("cat", name, *M, "--column", "value", "--keep", "nope", status=2).stderr
    assert "--column" in run("cat", name, *M, status=2).stderr


def test_a_table_without_a_schema_is_rewritten():
    name = write_table("in.parquet", value=[b"x", None, b""], k=[[1], None, []])
    assert convert(name, output="out.arrow") == pq.read_table(name)
    assert convert("out.arrow") == pq.read_table(name)


def test_confluent_envelope():
    proto("message A {} message M { int32 a = 1; message N { int32 a = 1; } }")
    head = bytes.fromhex("00 00 00 00 07")
    value = [head + bytes.fromhex(tail) for tail in ["02 02 08 05", "00", "04 02 00 08 06"]] + [
        None,
        b"\0\0",
        b"\x08\x05",
    ]
    flags = [
        write_table("in.parquet", value=value),
        "--column",
        "value",
        "--envelope",
        "confluent",
        "--on-error",
        "null",
    ]
    assert column_a(*flags, "--message", "N") == [None, None, 6, None, None, None]
    assert column_a(*flags, "--message", "M", "--rejects", "bad.jsonl") == [5, None, None, None, None, None]
    with open("bad.jsonl") as file:
        rejects = json_lines(file.read())
    assert [reject["row"] for reject in rejects] == [1, 2, 4, 5]
    assert "A" in rejects[0]["error"] and "M.N" in rejects[1]["error"]


def test_skip_envelope():
    name = records([b"\xff" * 19 + b"\x08\x05", b"\xff" * 19, b"\xff" * 18])
    assert column_a(name, "--envelope", "skip:19", "--on-error", "null") == [5, 0, None]
