"""Loading schemas, and the messages for mistakes in them."""

import json
import os
import shlex
from pathlib import Path

import pytest
from harness import M, compile_proto, convert, proto, protoc, records, run, write


def names(*args, **options):
    return [column["name"] for column in json.loads(run("schema", *args, "--json", **options).stdout)["columns"]]


def test_schema_shows_the_columns_that_convert_writes():
    flags = [*M, "--select", "s", "--on-error", "null"]
    assert names(*flags) == convert(records([""]), *flags).column_names == ["s", "_malformed"]
    assert run("schema", *M).stdout == "a: int32\ns: utf8\n"


def test_imports_beside_the_file_and_under_include_folders():
    write("p/near.proto", 'syntax = "proto3"; message Near {}')
    write("lib/x/far.proto", 'syntax = "proto3"; package x; message Far {}')
    write(
        "p/r.proto",
        'syntax = "proto3"; import "near.proto"; import "x/far.proto"; message R { Near n = 1; x.Far f = 2; }',
    )
    assert names("--schema", "p/r.proto", "-I", "lib") == ["n", "f"]
    error = run("schema", "--schema", "p/r.proto", status=2).stderr
    assert "x/far.proto" in error and "-I" in error


def test_a_descriptor_set_with_imports_needs_no_message_name():
    proto("message M { google.protobuf.Timestamp t = 1; }")
    assert names("--schema", compile_proto()) == ["t"]


def test_byte_order_marks_and_crlf():
    write("i.proto", '\ufeffsyntax = "proto3";\r\nmessage I {}\r\n')
    write("m.proto", '\ufeffsyntax = "proto3";\r\nimport "i.proto";\r\n// note\r\nmessage M {\r\n  I i = 1;\r\n}\r\n')
    assert names(*M) == ["i"]


@pytest.mark.parametrize("line, place", [("  int32 a = ;", "m.proto:3:13"), ("  Nope a = 1;", "m.proto:3:3")])
def test_an_error_shows_file_line_and_column(line, place):
    write("m.proto", f'syntax = "proto3";\nmessage M {{\n{line}\n}}\n')
    assert place in run("schema", *M, status=2).stderr


def test_unreadable_schemas():
    for name in ["missing.proto", write("junk.desc", b"\xff\xff"), write("empty.desc", b""), write("empty.proto", "")]:
        run("schema", "--schema", name, status=2)


def test_choosing_a_message_and_paths():
    proto(
        "package p; message Order { message Item { int32 price = 1; } Item item = 1; } message Cart { message Item {} }"
    )
    assert names(*M, "--message", "Order") == names(*M, "--message", "p.Order") == ["item"]
    assert "--message" in run("schema", *M, status=2).stderr
    assert "p.Order" in run("schema", *M, "--message", "Ordr", status=2).stderr
    assert "p.Cart.Item" in run("schema", *M, "--message", "Item", status=2).stderr
    assert "price" in run("schema", *M, "--message", "Order", "--select", "item.prise", status=2).stderr


@pytest.mark.parametrize("root", ["m.proto", "outer.proto"])
def test_editions_go_through_protoc(root):
    proto("message M { int32 a = 1; google.protobuf.Timestamp t = 2; }", "2023")
    write("outer.proto", 'syntax = "proto3"; import "m.proto"; message Outer { M a = 1; M t = 2; }')
    assert "protoc" in run("schema", "--schema", root, env={"PATH": ""}, status=2).stderr
    Path(write("bin/protoc", f'#!/bin/sh\nexec {shlex.join(protoc())} "$@"\n')).chmod(0o755)
    assert names("--schema", root, env={"PATH": os.path.abspath("bin")}) == ["a", "t"]


def test_too_many_columns_suggests_select():
    proto("message M { int32 a = 1;" + "".join(f"M m{i} = {i};" for i in range(2, 30)) + "}")
    assert "--select" in run("schema", *M, "--max-recursion", 10, status=2).stderr
    assert names(*M, "--max-recursion", 10, "--select", "a,m2.m3.a") == ["a", "m2"]
