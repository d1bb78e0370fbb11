"""Loading schemas, and the messages for mistakes in them."""

import json

import pytest
from harness import M, compile_proto, convert, proto, records, run, write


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
def test_editions_need_no_protoc(root):
    proto("message M { int32 a = 1; google.protobuf.Timestamp t = 2; }", "2023")
    write("outer.proto", 'syntax = "proto3"; import "m.proto"; message Outer { M a = 1; M t = 2; }')
    assert names("--schema", root, env={"PATH": ""}) == ["a", "t"]


def test_too_many_columns_suggests_select():
    proto("message M { int32 a = 1;" + "".join(f"M m{i} = {i};" for i in range(2, 30)) + "}")
    assert "--select" in run("schema", *M, "--max-recursion", 10, status=2).stderr
    assert names(*M, "--max-recursion", 10, "--select", "a,m2.m3.a") == ["a", "m2"]


SAVED = '// Größe\nsyntax = "proto2";\n/* é */\nmessage M {\n  optional string s = 1 [default = "abc"]; // x\n}\n'


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "mark, encoding",
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be"), ("", "latin-1")],
)
def test_a_file_as_editors_save_it(mark, encoding, newline):
    content = (mark + SAVED.replace("\n", newline)).encode(encoding)
    for name in ["M.PROTO", "m.proto.txt"]:
        assert run("schema", "--schema", write(name, content)).stdout == "s: utf8\n"
    assert names("--schema", write("outer.proto", 'import "M.PROTO";'), "--message", "M") == ["s"]


@pytest.mark.parametrize(
    "content, place, cause",
    [
        (SAVED.replace("abc", "é").encode("latin-1"), "5:36", "not UTF-8"),
        (SAVED.replace("abc", "é").replace("string", "bytes").encode("latin-1"), "5:35", "not UTF-8"),
        (SAVED.encode("utf-16-le"), "1:1", "UTF-16"),
        (SAVED.encode("utf-16-be"), "1:1", "UTF-16"),
        (SAVED.encode("utf-32"), "1:1", "UTF-32"),
        (SAVED.replace('"proto2"', "\u201cproto2\u201d"), "2:10", "curly quote"),
        (SAVED.replace("  ", "\u00a0"), "5:1", "no-break space"),
        (SAVED + "\ufeffmessage N {}", "7:1", "byte order mark"),
        (SAVED + "\x1a", "7:1", "control character (U+001A)"),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_be_read_without_guessing_names_the_cause(content, place, cause):
    error = run("schema", "--schema", write("m.proto", content), status=2).stderr
    assert f"m.proto:{place}: " in error and cause in error


@pytest.mark.parametrize(
    "inner, place",
    [
        ("message {", "1:9"),
        ("message I {\n optional Nope a = 1; }", "2:11"),
        ('import "absent.proto";', "1:8"),
        ('import "m.proto";', "1:8"),
        ('edition = "2023"; enum E { A = 1; }', "1:28"),
    ],
)
def test_an_error_in_an_import_names_that_file(inner, place):
    write("lib/x/inner.proto", inner)
    write("m.proto", 'import "x/inner.proto"; message M {}')
    assert f"lib/x/inner.proto:{place}: " in run("schema", *M, "-I", "lib", status=2).stderr


def test_a_type_from_a_file_that_is_not_imported_names_that_file():
    write("far.proto", "message Far {}")
    write("near.proto", 'import "far.proto";')
    write("m.proto", 'import "near.proto"; message M { optional Far f = 1; }')
    assert "`Far` is defined in far.proto" in run("schema", *M, status=2).stderr


def test_an_import_with_the_main_files_last_name():
    write("types.proto", "message Shared {}")
    write("v2/types.proto", 'import "types.proto"; message M { optional Shared s = 1; }')
    assert names("--schema", "v2/types.proto", "-I", ".") == ["s"]


def test_a_copy_of_a_built_in_file_comes_first():
    write("lib/google/protobuf/api.proto", "package google.protobuf; message Newer {}")
    write("m.proto", 'import "google/protobuf/api.proto"; message M { optional google.protobuf.Newer n = 1; }')
    assert names(*M, "-I", "lib") == ["n"]


def test_an_error_quotes_little_of_the_file_and_no_control_characters():
    error = run("schema", "--schema", write("m.proto", f'"\x1b[2J{"x" * 100_000}"'), status=2).stderr
    assert len(error) < 600 and "\x1b" not in error


def test_a_chain_of_imports_may_have_ten_thousand_files():
    for at in range(10_000):
        write(f"{at}.proto", f'import "{at + 1}.proto";')
    write("10000.proto", "message M { optional int32 a = 1; }")
    assert names("--schema", "1.proto", "--message", "M") == ["a"]
    assert "more than 10000 files" in run("schema", "--schema", "0.proto", status=2).stderr
