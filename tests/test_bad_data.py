"""Bad rows, broken frames, limits on data, and the hints that go with them."""

import base64
import gzip
import os
import struct
from pathlib import Path

import pytest
from harness import M, convert, json_lines, proto, records, run, stats, write
from wire import STREAM_FRAMINGS, field, framed, prefix

POLICIES = ["fail", "skip", "null"]


def test_fail_names_the_first_bad_row():
    proto("message M { message I { string name = 1; } int32 a = 1; I inner = 2; }")
    records(["08 01"] * 3, "good.bin")
    records(["", "08 01 12 03 0a 01 ff", "08"])
    error = run("convert", "good.bin", "in.bin", *M, "-o", "out.parquet", status=1).stderr
    for part in ["in.bin", "row 1", "byte offset 4", "inner.name", "UTF-8"]:
        assert part in error
    assert sorted(os.listdir()) == ["good.bin", "in.bin", "m.proto"]


def test_skip_and_null():
    name = records(["08 80", "", "08 09"])
    assert convert(name, *M, "--on-error", "skip").to_pydict() == {"a": [0, 9], "s": ["", ""]}
    assert stats()["bad_rows"] == 1
    assert convert(name, *M, "--on-error", "null").to_pydict() == {
        "a": [None, 0, 9],
        "s": [None, "", ""],
        "_malformed": [True, False, False],
    }


def test_a_field_named_malformed_is_a_clash():
    proto("message M { int32 _malformed = 1; }")
    assert "_malformed" in run("cat", records([""]), *M, "--on-error", "null", status=2).stderr


@pytest.mark.parametrize("policy", ["skip", "null"])
def test_rejects_hold_every_bad_row_byte_for_byte(policy):
    bad = [b"HH\x08", b"H", b"HH" + field(2, 2, bytes(range(256)) * 400)]
    names = [records([b"HH", bad[0], bad[1]], "a.bin"), records([bad[2], b"HH"], "b.bin")]
    convert(*names, *M, "--envelope", "skip:2", "--on-error", policy, "--rejects", "bad.jsonl")
    rejects = json_lines(Path("bad.jsonl").read_text())
    assert [base64.b64decode(reject["data"]) for reject in rejects] == bad
    assert [(reject["file"], reject["row"]) for reject in rejects] == [("a.bin", 1), ("a.bin", 2), ("b.bin", 0)]
    assert all({"offset", "path", "error"} <= reject.keys() for reject in rejects)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("framing", STREAM_FRAMINGS)
def test_a_broken_frame_always_fails(framing, policy):
    good, cut = framed(framing, [b"\x08\x01"] * 5), framed(framing, [bytes(200)])
    for tail in (cut[:1], cut[:-1]):
        flags = ["--framing", framing, "--on-error", policy, "-o", "out.parquet"]
        assert f"byte {len(good)}" in run("convert", write("in.bin", good + tail), *M, *flags, status=1).stderr
        assert sorted(os.listdir()) == ["in.bin", "m.proto"]


def test_the_first_bad_row_is_reported_before_a_later_broken_frame():
    assert "row 0" in run("cat", write("in.bin", b"\x01\x08\x05"), *M, status=1).stderr


@pytest.mark.parametrize("framing", [*STREAM_FRAMINGS, "single"])
def test_the_wrong_framing_suggests_the_right_one(framing):
    row = b"\x08\x05" + field(2, 2, b"hello")
    name = write("in.bin", row if framing == "single" else framed(framing, [row] * 3))
    for wrong in {*STREAM_FRAMINGS, "single"} - {framing}:
        flags = [] if wrong == "delimited" else ["--framing", wrong]
        assert f"--framing {framing}" in run("cat", name, *M, *flags, status=1).stderr, wrong


@pytest.mark.parametrize("policy", POLICIES)
def test_confluent_bytes_suggest_the_envelope(policy):
    name = records(["00 00 00 00 07 00 08 05"])
    assert "--envelope confluent" in run("cat", name, *M, "--on-error", policy, status=int(policy == "fail")).stderr


def test_mostly_unknown_bytes_give_a_warning():
    done = run("convert", records([field(9, 2, bytes(50))] * 3), *M, "-o", "a.parquet")
    assert "3 unknown fields" in done.stderr and "warning" in done.stderr
    done = run("convert", records([field(2, 2, bytes(50)) + b"\x48\x01"]), *M, "-o", "b.parquet")
    assert "1 unknown field" in done.stderr and "warning" not in done.stderr


@pytest.mark.parametrize("framing", STREAM_FRAMINGS)
def test_a_lying_length_is_refused(framing):
    name = write("in.bin", prefix(framing, 2**31 - 2) + b"abc")
    for flags in [], ["--max-message-size", 2**31 - 1]:
        error = run("cat", name, *M, "--framing", framing, *flags, status=1).stderr
        assert "broken frame at byte 0" in error and f"{2**31 - 2} bytes" in error


def test_message_size_limit():
    row = field(2, 2, bytes(998))
    packed = gzip.compress(row)
    grpc = write("grpc.bin", struct.pack(">BI", 1, len(packed)) + packed)
    for source in [records([row])], [write("one.pb", row), "--framing", "single"], [grpc, "--framing", "grpc"]:
        run("cat", *source, *M, "--max-message-size", 1001)
        assert "--max-message-size" in run("cat", *source, *M, "--max-message-size", 1000, status=1).stderr
    assert "below 2 GiB" in run("cat", "in.bin", *M, "--max-message-size", "2GiB", status=2).stderr
