"""--on-broken-file salvage, and --exclude-files."""

import os
import subprocess
import zlib
from pathlib import Path

import protolane
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from compressors import DETECTED, framed_snappy, pieces, zstd
from harness import DEVICE, M, command, records, run, stats, write
from samples import converted, noisy_rows, printed, refusal, rows
from wire import delimited, framed, split_delimited

SALVAGE = ("--on-broken-file", "salvage")
# A limit on memory makes the size of a chunk depend on the threads.
LANES = [["--threads", 1], ["--threads", 3], *(["--threads", count, "--memory-limit", "1GiB"] for count in (3, 8))]


def broken_names():
    return [own["file"] for own in stats()["broken_files"]]


def salvaged(*args):
    """Column `a`, which must be the same on any lanes, as must the broken files."""
    results = [(converted(*args, *SALVAGE, *lanes), broken_names()) for lanes in LANES]
    assert all(result == results[0] for result in results)
    return results[0][0]


def test_small_files_that_share_a_chunk():
    for number in range(40):
        data = delimited(rows(number, 100 + number))
        write(f"d/{number:02}.bin", data[:-1] if number % 3 == 0 else data)
    expected = [own for number in range(40) for own in ([number] if number % 3 == 0 else [number, 100 + number])]
    assert salvaged("d") == expected
    assert broken_names() == [f"d/{number:02}.bin" for number in range(0, 40, 3)]
    cause = "broken frame at byte 3, after 1 records: the input ends 1 bytes short of a record of 2"
    assert stats()["broken_files"][0] == {"file": "d/00.bin", "cause": cause}
    [warning] = stats()["warnings"]
    assert warning.startswith("14 of the files broke") and f"d/00.bin: {cause}" in warning
    assert "d/00.bin" in refusal("d")


def test_whole_files_leave_no_trace():
    assert converted(records(rows(1)), *SALVAGE) == [1]
    assert stats()["broken_files"] == stats()["warnings"] == []


def test_a_break_in_one_range_of_a_large_file():
    all_rows = noisy_rows(14_000)
    write("1.bin", delimited(all_rows[:5000]) + b"\xff" * 10 + delimited(all_rows[5000:]))
    write("2.bin", delimited(rows(-1, -2))[:-1])
    assert salvaged("1.bin", "2.bin", records(rows(-3))) == [*range(5000), -1, -3]
    assert broken_names() == ["1.bin", "2.bin"]


@pytest.mark.parametrize("name", DETECTED)
def test_a_compressed_file_that_is_cut_or_has_more_after_it(name):
    first, second = DETECTED[name](delimited(rows(1, 2))), DETECTED[name](delimited(rows(3)))
    names = [write("cut", first + second[:11]), write("more", first + b"and some other bytes"), write("whole", second)]
    assert converted(*names, *SALVAGE) == [1, 2, 1, 2, 3]
    assert broken_names() == ["cut", "more"]


def test_a_cut_gzip_file_gives_every_row_that_zlib_can_reach():
    stored = DETECTED["gzip"](delimited(noisy_rows(1000)))[:300_000]
    reached = list(split_delimited(zlib.decompressobj(31).decompress(stored)))
    assert salvaged(write("in.gz", stored)) == list(range(len(reached) - 1))


@pytest.mark.parametrize("codec", ["zstd", "snappy"])
def test_damage_in_a_compressed_file_that_is_read_in_ranges(codec):
    data = delimited(noisy_rows(12_000))
    parts = [bytearray({"zstd": zstd, "snappy": framed_snappy}[codec](own)) for own in pieces(data, 700_000)]
    # In zstd, which has no checksum here, the type of the second block becomes one that does not exist.
    first_block = 9 if parts[9][4] & 0x20 else 10
    second_block = first_block + 3 + (int.from_bytes(parts[9][first_block : first_block + 3], "little") >> 3)
    parts[9][second_block if codec == "zstd" else 150_000] |= 0x86
    found = salvaged(write("in.dat", b"".join(parts)), records(rows(-1)))
    assert found == [*range(len(found) - 1), -1]
    assert 9 * 700_000 < len(delimited(noisy_rows(12_000)[: len(found)])) < 10 * 700_000
    assert broken_names() == ["in.dat"]


def test_with_compressed_records_and_from_a_pipe():
    data = delimited(map(zstd, rows(1, 2)))
    assert converted("-", write("in.bin", data), "--record-compression", "zstd", *SALVAGE, stdin=data[:-1]) == [1, 1, 2]
    assert broken_names() == ["<stdin>"]


def test_the_warning_has_the_hint_and_causes_name_flags():
    name = write("in.bin", framed("u32le", rows(1, 2)))
    assert converted(name, "--framing", "u32be", "--max-message-size", 100, *SALVAGE) == []
    assert "--framing u32le" in " ".join(stats()["warnings"])
    assert "--max-message-size" in stats()["broken_files"][0]["cause"]


def table(name, values, **options):
    pq.write_table(pa.table({"value": values}), name, compression="none", use_dictionary=False, **options)
    return name


def test_tables_that_cannot_be_opened():
    whole = Path(table("whole.parquet", rows(1))).read_bytes()
    write("d/0.parquet", whole[:-5])
    write("d/1.parquet", b"")
    table("d/2.parquet", rows(2))
    write("d/3.parquet.gz", DETECTED["gzip"](whole)[:-20])
    table("d/4.parquet", rows(4))
    write("d/5.parquet", whole[:20])
    assert salvaged("d", "--column", "value") == [2, 4]
    assert broken_names() == ["d/0.parquet", "d/1.parquet", "d/3.parquet.gz", "d/5.parquet"]


def test_no_row_group_after_a_damaged_one_is_kept():
    name = table("1.parquet", noisy_rows(25_000), row_group_size=5000)
    data, footer = bytearray(Path(name).read_bytes()), pq.read_metadata(name)
    for group in (1, 3):
        start = footer.row_group(group).column(0).data_page_offset
        data[start : start + 20] = b"\xff" * 20
    write(name, data)
    assert salvaged(name, table("2.parquet", rows(-1)), "--column", "value") == [*range(5000), -1]
    assert broken_names() == [name]
    whole = table("3.parquet", noisy_rows(25_000), row_group_size=5000)
    assert converted(whole, "--column", "value", "--threads", 4, *SALVAGE) == list(range(25_000))


def test_an_arrow_stream_that_is_cut():
    with pa.ipc.new_stream("in.arrows", pa.schema({"value": pa.binary()})) as writer:
        for number in range(3):
            writer.write(pa.record_batch({"value": rows(number)}))
    write("cut.arrows", Path("in.arrows").read_bytes()[:-20])
    assert salvaged("cut.arrows", "in.arrows", "--column", "value") == [0, 1, 0, 1, 2]
    assert broken_names() == ["cut.arrows"]


def test_what_is_not_a_broken_file_still_fails():
    good = records(rows(1))
    assert "row 0" in refusal(good, records(["08"], "bad.bin"), *SALVAGE)
    assert "gone.bin" in refusal(good, "gone.bin", *SALVAGE)
    assert "--framing u32be" in refusal(good, write("be.bin", framed("u32be", rows(1, 2))), *SALVAGE)
    assert "--column" in refusal(good, table("1.parquet", rows(1)), *SALVAGE, status=2)
    pq.write_table(pa.table({"value": rows(1), "k": [1]}), "2.parquet")
    pq.write_table(pa.table({"value": rows(1), "k": ["one"]}), "3.parquet")
    assert "no column" in refusal("2.parquet", "1.parquet", "--column", "value", "--keep", "k", *SALVAGE, status=2)
    assert "3.parquet" in refusal("2.parquet", "3.parquet", "--column", "value", "--keep", "k", *SALVAGE)


@pytest.mark.parametrize("flags", [[], ["--input-compression", "gzip"], ["--column", "value"]])
def test_an_error_of_the_machine_still_fails(flags):
    """A terminal whose other end is closed gives an I/O error, even to root."""
    near, far = os.openpty()
    os.close(far)
    line = ["cat", "-", *M, *SALVAGE, *flags]
    done = subprocess.run(command(*line), stdin=near, capture_output=True, text=True)
    os.close(near)
    assert done.returncode == 1 and "Input/output error" in done.stderr


def test_a_table_that_does_not_fit_the_memory_limit_is_not_called_broken():
    big = pa.table({"value": [bytes(1 << 20)]})
    with pa.ipc.new_file("in.arrow", big.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write(pa.concat_tables([big] * 200).combine_chunks())
    flags = ["--column", "value", "--memory-limit", "256MiB", "--device", "cpu"]
    assert "--memory-limit" in refusal("in.arrow", *flags, *SALVAGE)


def test_files_are_excluded_by_name_or_by_path():
    for number, name in enumerate(["d/a.bin", "d/b.tmp", "d/old/a.bin", "d/old/deep/c.bin", "d/x.tmp/a.bin"]):
        records(rows(number), name)

    def without(*globs, inputs=("d",)):
        return printed(*inputs, *(word for glob in globs for word in ["--exclude-files", glob]))

    assert without("*.tmp") == [0, 2, 3, 4]
    assert without("a.bin", "c.*") == [1]
    assert without("d/old/*") == without("*/old/*") == without("**/old/**") == without("./d/old/*") == [0, 1, 4]
    assert without(f"{Path.cwd()}/d/old/*") == without("d/old/*", inputs=["./d"]) == [0, 1, 4]
    assert without("*.tmp", inputs=["d/b.tmp", "d/a.bin"]) == without("*.tmp", "*/*/*", inputs=["d/*"]) == [0]
    assert without("*") == []
    Path("d/link.tmp").symlink_to("nowhere")
    assert without("*.tmp", "*/*/*") == converted("d", "--exclude-files", "*.tmp", "--exclude-files", "*/*/*") == [0]
    assert "--exclude-files" in refusal("d", "--exclude-files", "[", status=2)


@pytest.mark.parametrize("flag", ["-o", "--rejects", "--stats"])
def test_no_output_replaces_an_excluded_file(flag):
    records(rows(1), "d/a.bin")
    name = write("d/notes.jsonl", "Not records.")
    outputs = [word for pair in {"-o": "out.parquet", flag: name}.items() for word in pair]
    assert name in run("convert", "d", *M, "--exclude-files", "*.jsonl", "--force", *outputs, status=2).stderr
    assert Path(name).read_text() == "Not records."


def test_from_python():
    write("d/1.bin", delimited(rows(1, 2))[:-1])
    write("d/README.md", "Not records.")
    options = {"on_broken_file": "salvage", "exclude_files": "*.md", "device": DEVICE}
    with pytest.warns(protolane.DataWarning, match="1 of the files broke"):
        result = protolane.convert("d", "out.parquet", "m.proto", **options)
    assert result["rows"] == 1 and [own["file"] for own in result["broken_files"]] == ["d/1.bin"]
    with pytest.warns(protolane.DataWarning, match="d/1.bin"):
        assert protolane.scan("d", "m.proto", **options).read_all()["a"].to_pylist() == [1]
