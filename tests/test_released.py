"""The command and the Python package of release 0.1.0, and files that it wrote, which are in released/.

Additions need no change here, and a change that needs one breaks users' programs: leave this file as it is.
"""

import inspect
import json
import os
import pickle
import re
import signal
import struct
import subprocess
import time
from pathlib import Path

import protolane
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import BINARY

STORED = Path(__file__).resolve().parent / "released"
M = "--schema m.proto"
RECORDS = b"\x02\x08\x01\x06\x08\x02\x12\x02hi"
ROWS = [{"a": 1, "s": ""}, {"a": 2, "s": "hi"}]

FRAMINGS = "delimited single u32be u32le grpc tfrecord"
# Each flag with its listed choices, if it has any.
MAPPING = {
    **dict.fromkeys("--schema -I --include --message --select --envelope --max-recursion".split(), ""),
    "--on-error": "fail skip null",
    "--enums": "name number",
    "--defaults": "declared none all",
    "--maps": "map list",
    "--time-unit": "us ns struct",
    "--any": "struct json",
    "--dialect": "protobuf spark",
    "--option": "",
    "--spark-version": "",
}
RESOURCES = {"--device": "", "--engine": "auto compiled table", "--threads": ""}
PARQUET = {"--compression": "snappy zstd none", "--row-group-rows": "", "--page-rows": ""}
SOURCE = {
    **dict.fromkeys("--force --stats --rejects --column --keep --nest --max-message-size --memory-limit".split(), ""),
    "--framing": FRAMINGS,
    **MAPPING,
    **RESOURCES,
}
COMMANDS = {
    "convert": {"-o": "", "--output": "", **SOURCE, **PARQUET},
    "cat": {"--limit": "", **SOURCE},
    "encode": {
        **dict.fromkeys("-o --output --force --schema -I --include --message --ignore-extra-columns".split(), ""),
        "--framing": FRAMINGS,
        "--stats": "",
        "--memory-limit": "",
        **RESOURCES,
    },
    "schema": {"--json": "", **MAPPING},
    "inspect": {"--rows": "", "--json": ""},
    "bench": {
        **dict.fromkeys("--size --rows --collect --from-host --json".split(), ""),
        "--framing": FRAMINGS,
        "--stage": "decode write read convert encode",
        **MAPPING,
        **RESOURCES,
        **PARQUET,
    },
    "devices": {},
    "completions": {},
}
COUNTS = """rows bad_rows unknown_fields unknown_bytes times_truncated strings_repaired bytes output_bytes
    kernel_launches host_waits rows_repaired_on_host indexed_files unindexed_files""".split()


@pytest.fixture(autouse=True)
def inputs(scratch):
    Path("m.proto").write_text('syntax = "proto3"; message M { int32 a = 1; string s = 2; }')
    Path("in.bin").write_bytes(RECORDS)
    Path("bad.bin").write_bytes(RECORDS + b"\x01\x08")


def shell(line, status=0):
    done = subprocess.run([BINARY, *line.split()], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == status, done.stderr
    return done


def printed_rows(line):
    return [json.loads(row) for row in shell(line).stdout.splitlines()]


def check_stats(stats):
    assert all(type(stats[key]) is int for key in COUNTS)
    assert all(type(stats["seconds"][stage]) is float for stage in ["read", "decode", "write", "total"])
    assert (stats["rows"], stats["bytes"], stats["device"], stats["warnings"]) == (2, 8, "cpu", [])


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_and_choice(name):
    text = shell(f"{name} -h").stdout
    for flag, choices in COMMANDS[name].items():
        assert re.search(rf"^ +(-\w, )?{flag}\b(?!-)", text, re.MULTILINE), flag
        for choice in choices.split():
            # Values are checked from left to right, so a refused one is reported before the help is shown.
            shell(f"{name} {flag} {choice} --help")
        if choices:
            shell(f"{name} {flag} no-such-choice --help", status=2)


def test_convert_cat_and_encode():
    shell(f"convert in.bin {M} -o out.parquet --stats stats.json")
    check_stats(json.loads(Path("stats.json").read_text()))
    assert pq.read_table("out.parquet").to_pylist() == ROWS
    shell("convert out.parquet --output out.arrow")
    shell("convert out.arrow -o out.jsonl")
    assert Path("out.jsonl").read_text() == '{"a":1,"s":""}\n{"a":2,"s":"hi"}\n'
    assert printed_rows(f"cat in.bin {M} --limit 1 --select a --nest m") == [{"m": {"a": 1}}]
    shell(f"encode out.parquet {M} -o again.bin --stats stats.json")
    check_stats(json.loads(Path("stats.json").read_text()))
    assert Path("again.bin").read_bytes() == RECORDS


def test_rejects():
    assert printed_rows(f"cat bad.bin {M} --on-error skip --rejects bad.jsonl") == ROWS
    reject = json.loads(Path("bad.jsonl").read_text())
    assert reject.items() >= {"file": "bad.bin", "row": 2, "offset": 0, "path": "a", "data": "CA=="}.items()
    assert reject["error"]


@pytest.mark.parametrize("size", ["536870912", "512MB", "512m", "0.5GiB", "1gi", "1G", "600000kB", "600000KiB"])
def test_sizes(size):
    assert printed_rows(f"cat in.bin {M} --memory-limit {size} --max-message-size {size} --device cpu") == ROWS
    assert protolane.scan("in.bin", "m.proto", memory_limit=size).read_all().to_pylist() == ROWS


def test_the_other_commands():
    columns = json.loads(shell(f"schema {M} --json").stdout)["columns"]
    assert columns[0].items() >= {"name": "a", "type": "int32", "nullable": True}.items()
    assert shell(f"schema {M}").stdout == "a: int32\ns: utf8\n"

    shell(f"convert in.bin {M} -o out.parquet")
    report = json.loads(shell("inspect out.parquet --json").stdout)
    assert report.keys() >= {"created_by", "rows", "range", "decode_index", "row_groups", "columns"}
    assert report["decode_index"].keys() >= {"state", "bytes"}
    keys = "path type compression values data_bytes exact stored_bytes uncompressed_bytes dictionary_entries pages"
    assert report["columns"][0].keys() >= {*keys.split()}
    assert report["columns"][0]["pages"][0].keys() >= {"row_group", "rows", "encoding", "bit_width"}
    assert json.loads(shell("inspect out.parquet --json --rows 1..").stdout)["range"] == [1, 2]

    [figure] = json.loads(shell(f"bench in.bin {M} --rows 100 --stage decode --device cpu --json").stdout)
    assert figure.keys() >= {"stage", "device", "engine", "threads", "bytes", "seconds", "gbps"}
    assert shell("devices").stdout.startswith("cpu ")
    assert re.fullmatch(r"protolane \d+\.\d+\.\d+\S*\n", shell("--version").stdout)
    for name in ["bash", "elvish", "fish", "powershell", "zsh"]:
        assert "convert" in shell(f"completions {name}").stdout


@pytest.mark.parametrize(
    "line, status, text",
    [
        (f"cat bad.bin {M}", 1, "row 2"),
        (f"cat missing.bin {M}", 1, "missing.bin"),
        (f"cat in.bin {M} --no-such-flag", 2, "--no-such-flag"),
        ("cat in.bin --schema in.bin", 2, "in.bin"),
        (f"cat in.bin {M} --select nope", 2, "--select nope"),
        (f"cat in.bin {M} --memory-limit 1MB", 2, "--memory-limit"),
        (f"cat in.bin {M} --device gpu:99", 2, "GPU"),
        (f"cat in.bin {M} --rejects bad.bin", 2, "--force"),
    ],
)
def test_exit_statuses(line, status, text):
    error = shell(line, status).stderr
    assert error.startswith("error: ") and text in error


def test_an_interrupted_run_exits_with_130():
    line = [BINARY, *f"convert - {M} -o out.parquet".split()]
    with subprocess.Popen(line, stdin=subprocess.PIPE) as process:
        # This is more than a pipe holds, so the command has begun to read once it is written.
        process.stdin.write(RECORDS * 200_000)
        process.stdin.flush()
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline and not any(name.startswith(".") for name in os.listdir()):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert sorted(os.listdir()) == ["bad.bin", "in.bin", "m.proto"]


SIGNATURES = {
    "Decoder": "(schema, message=None, **options)",
    "Decoder.decode": "(self, data)",
    "Decoder.decode_device": "(self, data)",
    "Decoder.encode": "(self, table, *, ignore_extra_columns=False)",
    "DeviceArray.from_arrow": "(array, device='gpu')",
    "DeviceArray.to_pyarrow": "(self)",
    "DeviceArray.__arrow_c_device_array__": "(self, requested_schema=None, **keywords)",
    "DeviceArray.__dlpack__": "(self, *, stream=None, max_version=None, dl_device=None, copy=None)",
    "DeviceTable.to_pyarrow": "(self)",
    "DeviceTable.__arrow_c_device_array__": "(self, requested_schema=None, **keywords)",
    "DeviceTable.__arrow_c_device_stream__": "(self, requested_schema=None, **keywords)",
    "convert": "(inputs, output, schema=None, message=None, **options)",
    "scan": "(inputs, schema=None, message=None, **options)",
    "read_parquet": "(path, *, columns=None, rows=None, device='cpu', threads=None)",
    "write_parquet": "(table, path, **options)",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    now = inspect.signature(eval(f"protolane.{name}")).parameters
    released = inspect.signature(eval(f"lambda {SIGNATURES[name][1:-1]}: None")).parameters
    for position, (own, parameter) in enumerate(released.items()):
        if parameter.kind == parameter.VAR_KEYWORD:
            assert any(other.kind == parameter.kind for other in now.values())
        else:
            assert (now[own].kind, now[own].default) == (parameter.kind, parameter.default)
            assert parameter.kind == parameter.KEYWORD_ONLY or list(now)[position] == own
    added = [parameter for own, parameter in now.items() if own not in released]
    assert all(own.default is not own.empty or own.kind == own.VAR_KEYWORD for own in added)


def test_names_and_exceptions():
    bases = {
        "UsageError": ValueError,
        "DecodeError": ValueError,
        "EncodeError": ValueError,
        "FileError": OSError,
        "GpuError": RuntimeError,
        "Error": Exception,
    }
    assert {*protolane.__all__} >= {*bases, "DataWarning", *(name.split(".")[0] for name in SIGNATURES)}
    for name, base in bases.items():
        assert issubclass(getattr(protolane, name), base) and issubclass(getattr(protolane, name), protolane.Error)
    assert issubclass(protolane.DataWarning, UserWarning) and isinstance(protolane.__version__, str)
    shared = {"__len__", "__getitem__", "__arrow_c_schema__"}
    assert {*dir(protolane.DeviceTable)} >= shared
    assert {*dir(protolane.DeviceArray)} >= {
        *shared,
        *"type device null_count offsets values __dlpack_device__".split(),
    }


@pytest.mark.parametrize(
    "call, error, attributes",
    [
        (lambda: protolane.Decoder("m.proto", no_such_option=1), TypeError, {}),
        (lambda: protolane.Decoder("m.proto", enums="no-such-choice"), protolane.UsageError, {}),
        (lambda: protolane.Decoder("m.proto", threads=0), protolane.UsageError, {}),
        (lambda: protolane.Decoder("m.proto", select=[]), protolane.UsageError, {}),
        (lambda: protolane.Decoder("m.proto", device="gpu:99"), protolane.GpuError, {}),
        (lambda: protolane.scan("in.bin", "m.proto", memory_limit="lots"), protolane.UsageError, {}),
        (lambda: protolane.scan("missing.bin", "m.proto"), protolane.FileError, {}),
        (lambda: protolane.write_parquet({"a": [1]}, "in.bin"), protolane.UsageError, {}),
        (lambda: protolane.write_parquet({"a": [1]}, "t.parquet", page_rows=0), protolane.UsageError, {}),
        (
            lambda: protolane.convert("bad.bin", "out.parquet", "m.proto"),
            protolane.DecodeError,
            {"file": "bad.bin", "row": 2, "offset": 0, "path": "a"},
        ),
        (
            lambda: protolane.Decoder("m.proto").encode({"a": [1, 2**40]}),
            protolane.EncodeError,
            {"row": 1, "path": "a"},
        ),
    ],
)
def test_what_is_raised(call, error, attributes):
    with pytest.raises(error) as caught:
        call()
    assert {name: getattr(caught.value, name) for name in attributes} == attributes


DECODER_KEYWORDS = [
    {"device": "cpu", "threads": 2, "engine": "table", "include": ["."], "envelope": "skip:0", "on_error": "skip"},
    {"enums": "number", "defaults": "all", "maps": "list", "time_unit": "ns", "max_recursion": 3, "any": "json"},
    {"dialect": "spark", "option": {"emit.default.values": True, "recursive.fields.max.depth": 2}},
    {"dialect": "spark", "option": {"emit.default.values": "true"}, "spark_version": "4.0", "include": Path()},
    {"dialect": "spark", "option": {"emit.default.values": True}, "spark_version": 4.1, "threads": "1"},
    {"select": ["s", "a"], "on_error": None, "threads": None},
    {"select": "a,s"},
]


@pytest.mark.parametrize("keywords", DECODER_KEYWORDS)
def test_the_keywords_of_a_decoder(keywords):
    decoder = protolane.Decoder("m.proto", "M", **keywords)
    table = decoder.decode([b"\x08\x01", b"\x08\x02\x12\x02hi"])
    assert table.to_pylist() == ROWS and table.schema == decoder.schema
    assert decoder.encode(table).to_pylist() == [b"\x08\x01", b"\x08\x02\x12\x02hi"]
    assert protolane.scan("in.bin", "m.proto", "M", **keywords).read_all() == table
    assert protolane.convert(["in.bin"], "out.parquet", "m.proto", "M", **keywords)["rows"] == 2


def test_the_keywords_of_files():
    pq.write_table(pa.table({"k": [7, 8, 9], "v": [b"\x08\x01", b"\x08", b"\x08\x02"]}), "dump.parquet")
    Path("bad.jsonl").touch()
    dump = {"column": "v", "keep": ["k"], "nest": "m", "rejects": Path("bad.jsonl"), "force": True, "on_error": "skip"}
    with pytest.warns(protolane.DataWarning):
        table = protolane.scan(Path("dump.parquet"), "m.proto", select="a", **dump).read_all()
    assert table.to_pylist() == [{"k": 7, "m": {"a": 1}}, {"k": 9, "m": {"a": 2}}]
    assert json.loads(Path("bad.jsonl").read_text())["row"] == 1

    Path("in.u32").write_bytes((struct.pack(">I", 2) + b"\x08\x01") * 3)
    limits = {"max_message_size": 100, "memory_limit": 1 << 30, "limit": 2, "force": False}
    reader = protolane.scan("in.u32", "m.proto", framing="u32be", **limits)
    assert isinstance(reader, pa.RecordBatchReader) and reader.read_all().to_pylist() == ROWS[:1] * 2

    writing = {"compression": "zstd", "row_group_rows": 1, "page_rows": 1, "force": True, "device": "cpu", "threads": 1}
    check_stats(protolane.convert("in.bin", Path("a.parquet"), "m.proto", **writing))
    assert protolane.convert("a.parquet", "b.parquet", **writing)["rows"] == 2
    assert protolane.write_parquet(pa.Table.from_pylist(ROWS), "c.parquet", **writing) == os.path.getsize("c.parquet")
    for name in ["a.parquet", "b.parquet", "c.parquet"]:
        footer = pq.read_metadata(name)
        assert (footer.num_row_groups, footer.row_group(0).column(0).compression) == (2, "ZSTD")
        part = protolane.read_parquet(name, columns=["s"], rows=range(1, 2), device="cpu", threads=1)
        assert part.to_pylist() == [{"s": "hi"}]


def test_stored_pickles_load():
    """One has `select=["a"], envelope="skip:1", on_error="null", device="cpu", threads=1`, and one Spark's options."""
    own, spark = pickle.loads((STORED / "decoders.pickle").read_bytes())
    for decoder in own, pickle.loads(pickle.dumps(own)):
        rows = decoder.decode([b"H\x08\x05", b"H\x08"]).to_pylist()
        assert rows == [{"a": 5, "_malformed": False}, {"a": None, "_malformed": True}]
    assert spark.decode([b""]).to_pylist() == [{"a": 0, "s": "", "_malformed": False}]


def test_a_stored_file_opens_with_its_decode_index():
    Path("stored.parquet").write_bytes((STORED / "rows.parquet").read_bytes())
    assert protolane.read_parquet("stored.parquet").to_pylist() == printed_rows("cat stored.parquet") == ROWS
    assert json.loads(shell("inspect stored.parquet --json").stdout)["decode_index"]["state"] == "valid"
