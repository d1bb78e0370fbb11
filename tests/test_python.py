"""The Python package."""

import ctypes
import gc
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
from pathlib import Path

import protolane
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from generate import random_rows, random_schema
from google.protobuf import descriptor_pb2
from harness import DEVICE, compile_proto, load, proto, records, write
from oracle import check
from tables import assert_same, random_table
from test_differential import SEEDS, random_options

ROWS = [b"\x08\x01", None, b"\x12\x02hi", b""]
EXPECTED = [{"a": 1, "s": ""}, {"a": None, "s": None}, {"a": 0, "s": "hi"}, {"a": 0, "s": ""}]
needs_gpu = pytest.mark.skipif(DEVICE != "gpu", reason="PROTOLANE_TEST_GPU is not set")


@pytest.mark.filterwarnings("ignore::protolane.DataWarning")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("syntax", ["proto2", "proto3", "2023"])
def test_equals_python_protobuf(syntax, seed):
    rng = random.Random(f"python {syntax} {seed}")
    proto(random_schema(rng, syntax), syntax)
    cls, oracle = load(compile_proto(), "M0"), random_options(rng)
    rows = random_rows(rng, cls.DESCRIPTOR, 40)
    table = protolane.Decoder(cls, on_error="null", device=DEVICE, **vars(oracle)).decode(rows)
    table.validate(full=True)
    assert check(table, cls, rows, oracle) > 0


def test_every_form_of_schema_and_a_pickle():
    cls, stored = load(compile_proto(), "M"), Path("m.desc").read_bytes()
    forms = [cls, cls.DESCRIPTOR, cls.DESCRIPTOR.file, "m.proto", Path("m.desc"), stored]
    pickles = [
        pickle.dumps(protolane.Decoder(form)) for form in [*forms, descriptor_pb2.FileDescriptorSet.FromString(stored)]
    ]
    Path("m.proto").unlink()
    assert [pickle.loads(own).decode(ROWS).to_pylist() for own in pickles] == [EXPECTED] * 7


@pytest.mark.parametrize(
    "form", ["binary", "large_binary", "binary_view", "chunked", "dictionary", "polars", "pandas", "tuple"]
)
def test_every_form_of_data(form):
    make = {
        "chunked": lambda: pa.chunked_array([ROWS[:1], [], ROWS[1:]], pa.binary()),
        "dictionary": lambda: pa.array(ROWS).dictionary_encode(),
        "polars": lambda: pytest.importorskip("polars").Series(ROWS),
        "pandas": lambda: pytest.importorskip("pandas").Series(ROWS),
        "tuple": lambda: tuple(ROWS),
    }.get(form, lambda: pa.array([b"\xff", *ROWS], getattr(pa, form)())[1:])
    assert protolane.Decoder("m.proto", device=DEVICE).decode(make()).to_pylist() == EXPECTED


def test_the_index_of_a_pandas_frame_is_no_field():
    frame = pytest.importorskip("pandas").DataFrame({"a": [1, 2, 3, 4]}).query("a != 2")
    assert protolane.Decoder("m.proto").encode(frame).to_pylist() == [b"\x08\x01", b"\x08\x03", b"\x08\x04"]


def test_errors_name_their_place():
    decoder = protolane.Decoder("m.proto", device=DEVICE)
    with pytest.raises(protolane.DecodeError, match="row 5, byte offset 2, field s") as caught:
        decoder.decode(pa.chunked_array([ROWS, [b"", b"\x08\x01\x12\x01\xff"]]))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.row, error.offset, error.path) == (5, 2, "s")
    with pytest.raises(protolane.EncodeError) as caught:
        decoder.encode(pa.table({"a": pa.chunked_array([[1, 2], [2**40]])}))
    assert (caught.value.row, caught.value.path) == (2, "a")
    with pytest.raises(protolane.DecodeError) as caught:
        protolane.scan(records(["0801", "08"]), "m.proto").read_all()
    assert (caught.value.file, caught.value.row) == ("in.bin", 1)


@pytest.mark.parametrize(
    "call, error, text",
    [
        (lambda: protolane.Decoder("m.proto", on_eror="skip"), TypeError, "did you mean on_error"),
        (lambda: protolane.Decoder("m.proto", on_error="drop"), protolane.UsageError, "fail, skip, null"),
        (lambda: protolane.Decoder("m.proto", "N"), protolane.UsageError, "no message `N`"),
        (lambda: protolane.Decoder(b"junk"), protolane.UsageError, "descriptor set"),
        (lambda: protolane.Decoder(5), TypeError, "not int"),
        (lambda: protolane.Decoder("m.proto").decode(b"\x08\x01"), TypeError, "in a list"),
        (lambda: protolane.Decoder("m.proto").decode(pa.array([1])), protolane.UsageError, "not Int64"),
        (lambda: protolane.Decoder("m.proto", device="gpu:99"), protolane.GpuError, "GPU"),
        (lambda: protolane.scan("m.proto", enums="number"), protolane.UsageError, "enums needs a schema"),
        (lambda: protolane.read_parquet("m.proto"), protolane.FileError, "m.proto"),
        (lambda: protolane.write_parquet({"a": [1]}, "m.proto"), protolane.UsageError, "exists"),
        (lambda: protolane.Decoder("m.proto", threads=0), protolane.UsageError, "`threads` is invalid"),
        (lambda: protolane.Decoder("m.proto", select="b"), protolane.UsageError, '`select="b"`: M has no field'),
        (lambda: protolane.Decoder("m.proto", device="gpu:62,63"), protolane.GpuError, "GPU"),
        (lambda: protolane.scan("in.bin", "m.proto", nest=True), protolane.UsageError, "nest needs a value"),
        (lambda: protolane.Decoder("m.proto").encode({"b": [1]}), protolane.UsageError, "`ignore_extra_columns=True`"),
        (
            lambda: protolane.Decoder("m.proto", dialect="spark", enums="number"),
            protolane.UsageError,
            '`enums` does not apply to the spark dialect; use `option={"enums.as.ints": "..."}`',
        ),
    ],
)
def test_misuse_is_explained(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_options_and_warnings():
    spark = protolane.Decoder("m.proto", dialect="spark", option={"emit.default.values": True}, select=["a"], threads=1)
    assert spark.decode([b""]).to_pylist() == [{"a": 0}]
    write(
        "protos/t.proto",
        'import "google/protobuf/timestamp.proto"; message T { optional google.protobuf.Timestamp t = 1; }',
    )
    write("m.proto", 'import "t.proto"; message M { optional T t = 1; }')
    with pytest.warns(protolane.DataWarning, match="dropped from 1"):
        protolane.Decoder("m.proto", include="protos").decode([bytes.fromhex("0a04 0a02 1001")])


@pytest.mark.parametrize("seed", range(4))
def test_parquet_round_trip(seed):
    table = random_table(seed)
    assert (
        protolane.write_parquet(table, "t.parquet", row_group_rows=300, device=DEVICE)
        == Path("t.parquet").stat().st_size
    )
    assert_same(pq.ParquetFile("t.parquet").read(), table)
    assert_same(protolane.read_parquet("t.parquet", rows=range(250, 333), threads=2), table.slice(250, 83))
    if DEVICE == "gpu":
        assert_same(
            protolane.read_parquet("t.parquet", rows=range(250, 333), device="gpu").to_pyarrow(), table.slice(250, 83)
        )


def test_a_trailing_slash_makes_a_folder():
    stats = protolane.convert(records(["0801", "0802"]), "out/", "m.proto", file_size="1MB", threads=2)
    assert stats["rows"] == 2 and Path("out").is_dir()
    assert pq.read_table("out")["a"].to_pylist() == [1, 2]


def test_a_failed_write_leaves_no_file():
    with pytest.raises(protolane.DecodeError):
        protolane.write_parquet(protolane.scan(records(["0801", "08"]), "m.proto"), "t.parquet")
    assert sorted(os.listdir()) == ["in.bin", "m.proto"]


def test_other_threads_run_and_ctrl_c_stops_a_blocked_conversion():
    os.mkfifo("pipe")
    pipe = os.open("pipe", os.O_RDWR)
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        protolane.convert("pipe", "out.parquet", "m.proto")
    os.close(pipe)
    assert sorted(os.listdir()) == ["m.proto", "pipe"]


def test_ctrl_c_stops_decoding():
    endless = pa.chunked_array([pa.array([b"\x1a\x00" * 100_000] * 10)] * 100_000)
    threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        protolane.Decoder("m.proto", device="cpu").decode(endless)


def test_the_package_runs_the_command():
    line = [sys.executable, "-m", "protolane", "cat", records(["0801"]), "--schema", "m.proto"]
    environment = {**os.environ, "PYTHONPATH": str(Path(protolane.__file__).parents[1])}
    assert subprocess.check_output(line, env=environment) == b'{"a":1,"s":""}\n'


def device_addresses(capsule):
    """The buffers of a `struct ArrowDeviceArray` in a capsule, and its device type."""
    get = ctypes.pythonapi.PyCapsule_GetPointer
    get.restype, get.argtypes = ctypes.POINTER(ctypes.c_int64), [ctypes.py_object, ctypes.c_char_p]
    words = get(capsule, b"arrow_device_array")
    return ctypes.cast(words[5], ctypes.POINTER(ctypes.c_int64))[: words[3]], words[11] & 0xFFFFFFFF


@needs_gpu
def test_a_tensor_shares_a_column_and_outlives_its_table():
    torch = pytest.importorskip("torch")
    decoder, count = protolane.Decoder("m.proto"), 100_000
    rows = decoder.encode({"a": range(count)}).combine_chunks()
    table = decoder.decode_device(rows)
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.from_dlpack(table["a"])
        tensor += 1
    torch.cuda.synchronize()
    buffers, device_type = device_addresses(capsule := table["a"].__arrow_c_device_array__()[1])
    assert (buffers[1], device_type) == (tensor.data_ptr(), 2)
    assert table["a"].to_pyarrow() == pa.array(range(1, count + 1), pa.int32())
    del table, capsule
    gc.collect()
    reused = [decoder.decode_device([b"\x08\x07"] * count) for _ in range(5)]
    assert tensor.tolist() == list(range(1, count + 1)) and len(reused[0]) == count


@needs_gpu
def test_device_input_nulls_and_streams():
    class Foreign:
        def __arrow_c_device_array__(self):
            return protolane.DeviceArray.from_arrow(pa.array([*ROWS, b"\x08"])).__arrow_c_device_array__()

    decoder = protolane.Decoder("m.proto", on_error="null")
    table = decoder.decode_device(Foreign())
    assert table.to_pyarrow() == decoder.decode(Foreign()) == decoder.decode([*ROWS, b"\x08"])
    assert table["s"].values.to_pyarrow().to_pylist()[:2] == list(b"hi") and table["a"].null_count == 2
    with pytest.raises(BufferError, match="has 2"):
        table["a"].__dlpack__()
    assert len(decoder.decode_device([])) == 0

    get = ctypes.pythonapi.PyCapsule_GetPointer
    get.restype, get.argtypes = ctypes.POINTER(ctypes.c_int64), [ctypes.py_object, ctypes.c_char_p]
    stream = get(capsule := table.__arrow_c_device_stream__(), b"arrow_device_array_stream")
    get_next, lengths = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(stream[2]), []
    while get_next(stream, array := (ctypes.c_int64 * 16)()) == 0 and array[8]:
        lengths.append(array[0])
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(array[8])(array)
    assert lengths == [5] and capsule
