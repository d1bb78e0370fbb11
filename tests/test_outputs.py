"""Output files, `cat`, and the smaller commands."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from harness import DEVICE, M, command, convert, json_lines, read, records, run, stats, write

ROWS = ["08 05 12 01 78", ""]
VALUES = [{"a": 5, "s": "x"}, {"a": 0, "s": ""}]


@pytest.mark.parametrize("output", ["o.parquet", "o.PARQUET", "o.arrow", "o.Arrow", "o.jsonl", "o.JSONL"])
def test_the_extension_picks_the_format(output):
    for rows, values in (ROWS, VALUES), ([], []):
        assert run("convert", records(rows), *M, "-o", output, "--force").stdout == ""
        is_json = output.lower().endswith("jsonl")
        assert (json_lines(Path(output).read_text()) if is_json else read(output).to_pylist()) == values


@pytest.mark.parametrize("compression", ["snappy", "zstd", "none"])
def test_parquet_options_keep_the_values(compression):
    table = convert(records(ROWS * 5), *M, "--compression", compression, "--row-group-rows", 4, "--page-rows", 3)
    assert table.to_pylist() == VALUES * 5
    assert pq.read_metadata("out.parquet").num_row_groups == 3


def test_duckdb_reads_zstd_pages_of_several_blocks():
    duckdb = pytest.importorskip("duckdb")
    texts = [f"https://example.com/{row * row}" for row in range(8000)]
    table = convert(
        records([f"12 {len(text):02x} {text.encode().hex()}" for text in texts]), *M, "--compression", "zstd"
    )
    assert table["s"].to_pylist() == texts
    assert duckdb.sql("select s from 'out.parquet'").fetchall() == [(text,) for text in texts]


def test_polars_reads_the_output():
    polars = pytest.importorskip("polars")
    convert(records(ROWS), *M)
    assert polars.read_parquet("out.parquet").to_dicts() == VALUES


def test_an_existing_output_needs_force_and_survives_a_failure():
    output = write("out.parquet", "precious")
    assert "--force" in run("convert", records(ROWS), *M, "-o", output, status=2).stderr
    assert "row 0" in run("convert", records(["08"]), *M, "-o", output, "--force", status=1).stderr
    assert Path(output).read_text() == "precious"


@pytest.mark.parametrize(
    "flags",
    [
        ["-o", "./in.jsonl"],
        ["-o", "out.jsonl", "--rejects", "in.jsonl"],
        ["-o", "out.jsonl", "--stats", "in.jsonl"],
        ["-o", "out.jsonl", "--stats", "m.proto"],
        ["-o", "out.jsonl", "--rejects", "./out.jsonl"],
        ["-o", "out.jsonl", "--stats", "out.jsonl"],
        ["-o", "out.jsonl", "--timeline", "in.jsonl"],
        ["-o", "out.jsonl", "--timeline", "m.proto"],
        ["-o", "out.jsonl", "--timeline", "out.jsonl"],
        ["-o", "out.jsonl", "--timeline", "run.json", "--stats", "run.json"],
    ],
    ids=" ".join,
)
def test_nothing_is_written_over_an_input_or_another_output(flags):
    done = run("convert", records(ROWS, "in.jsonl"), *M, *flags, "--on-error", "skip", "--force", status=2)
    assert "is also an input or another output" in done.stderr
    assert sorted(os.listdir()) == ["in.jsonl", "m.proto"]


def test_an_unwritable_output():
    assert "nowhere" in run("convert", records(ROWS), *M, "-o", "nowhere/out.parquet", status=1).stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_file(stop):
    line = command("convert", "-", *M, "-o", "out.parquet", "--on-error", "skip", "--rejects", "bad.jsonl")
    with subprocess.Popen(line, stdin=subprocess.PIPE, preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL)) as child:
        child.stdin.write(b"\x02\x08\x05" * 500_000)
        child.stdin.flush()
        while len(os.listdir()) < 2 and child.poll() is None:
            time.sleep(0.01)
        child.send_signal(stop)
        assert child.wait(60) != 0
    assert os.listdir() == ["m.proto"]


def test_cat_limit():
    name = records(ROWS * 3)
    for limit in (0, 3, 100):
        assert json_lines(run("cat", name, name, *M, "--limit", limit).stdout) == (VALUES * 6)[:limit]


@pytest.mark.parametrize("tail", [b"\x01\x08", b"\x09"], ids=["bad row", "broken frame"])
def test_cat_limit_ignores_faults_past_the_limit(tail):
    assert json_lines(run("cat", write("in.bin", b"\x00" + tail), *M, "--limit", 1).stdout) == VALUES[1:]


def test_cat_ends_quietly_on_a_closed_pipe():
    line = command("cat", write("in.bin", b"\x02\x08\x05" * 200_000), *M)
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.readline()
        child.stdout.close()
        assert child.stderr.read() == b""
    assert child.returncode == 0


def test_stats():
    convert(records(["08 05", "08", "48 01"]), *M, "--on-error", "null")
    counts = stats()
    assert [counts[key] for key in ["rows", "bad_rows", "unknown_fields", "bytes"]] == [3, 1, 1, 5]
    assert counts["device"].startswith(DEVICE)
    assert {"read", "decode", "write"} <= counts["seconds"].keys()
    assert {"times_truncated", "strings_repaired", "kernel_launches", "host_waits"} <= counts.keys()


@pytest.mark.parametrize("line", ["convert in.bin -o out.arrow", "cat in.bin", "encode out.parquet -o out.bin"])
def test_a_timeline_is_a_chrome_trace(line):
    convert(records(ROWS), *M)
    run(*line.split(), *M, "--timeline", "trace.json")
    events = json.loads(Path("trace.json").read_text())
    begin, end = (event for event in events if event["name"] == "run")
    assert (begin["ph"], end["ph"]) == ("B", "E") and begin["ts"] < end["ts"]


def test_a_failed_run_leaves_no_timeline():
    assert "row 0" in run("cat", records(["08"]), *M, "--timeline", "trace.json", status=1).stderr
    assert sorted(os.listdir()) == ["in.bin", "m.proto"]


@pytest.mark.parametrize(
    "flags",
    [
        ["-o", "out.csv"],
        *(
            ["-o", "out.parquet", flag, "0"]
            for flag in ["--threads", "--row-group-rows", "--page-rows", "--max-recursion", "--file-size"]
        ),
        *(["-o", "out.parquet", flag, "nonsense"] for flag in ["--device", "--envelope", "--framing", "--keep"]),
    ],
    ids=" ".join,
)
def test_bad_usage(flags):
    named = flags[2] if len(flags) > 2 else flags[1]
    assert named in run("convert", records(ROWS), *M, *flags, status=2).stderr


def test_no_gpu_is_an_error_only_when_one_was_asked_for():
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    assert "no GPU" in run("devices", env=hidden).stdout
    assert "GPU" in run("cat", records(ROWS), *M, "--device", "gpu", env=hidden, status=2).stderr
    assert json_lines(run("cat", "in.bin", *M, "--device", "auto", env=hidden).stdout) == VALUES


def test_bench():
    results = json.loads(run("bench", records(ROWS), *M, "--size", "10KB", "--json").stdout)
    assert "decode" in [result["stage"] for result in results]
    for result in results:
        assert result.keys() >= {"stage", "device", "engine", "threads", "bytes", "seconds", "gbps"}
        assert result["gbps"] == pytest.approx(result["bytes"] / result["seconds"] / 1e9, rel=0.01)


@pytest.mark.parametrize("name", ["convert", "cat", "schema", "bench"])
def test_help_has_examples(name):
    assert f"protolane {name} " in run(name, "--help").stdout.split("Example")[1]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions(shell):
    assert "on-error" in run("completions", shell).stdout


@pytest.mark.parametrize("flag", ["--rejects", "--timeline"])
def test_a_dash_is_a_file_name_for_reports_of_rows(flag):
    done = run("cat", records(["08"]), *M, "--on-error", "skip", flag, "-")
    assert Path("-").stat().st_size > 0 and not done.stdout
