"""What the Python package tells its users: the examples of its page, its docstrings and its messages."""

import inspect
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import protolane
import pytest
from harness import DEVICE, records, run
from protolane import _options
from wire import varint

ROOT = Path(__file__).resolve().parents[1]
SECTIONS = re.split(r"^##+ (.*)\n", (ROOT / "docs/python.md").read_text(), flags=re.MULTILINE)
EXAMPLES = {
    title: "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    for title, text in zip(SECTIONS[1::2], SECTIONS[2::2], strict=True)
}
CALLS = [protolane.Decoder, protolane.Decoder.decode, protolane.Decoder.decode_device, protolane.Decoder.encode]
CALLS += [protolane.DeviceArray.from_arrow]
CALLS += filter(inspect.isfunction, [getattr(protolane, name) for name in protolane.__all__])


@pytest.fixture(autouse=True)
def examples():
    Path("examples").symlink_to(ROOT / "examples")


@pytest.fixture
def torch_python(monkeypatch):
    if not (python := os.environ.get("PROTOLANE_TORCH") or find_spec("torch") and sys.executable):
        pytest.skip("PyTorch is not installed, and PROTOLANE_TORCH names no Python that has it")
    # conda's PyTorch needs conda's C++ library, and pip's pyarrow would load the system's first.
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path(python).parents[1] / "lib"), prepend=":")
    return python


def run_script(python, source):
    Path("script.py").write_text(source)
    environment = {**os.environ, "PYTHONPATH": str(Path(protolane.__file__).parents[1])}
    done = subprocess.run([python, "script.py"], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr


def test_the_examples():
    chosen = [text for title, text in EXAMPLES.items() if text and title not in ("PyTorch", "Dask", "On a GPU")]
    assert len(chosen) >= 5
    exec("\n".join(chosen), {})


@pytest.mark.skipif(DEVICE != "gpu", reason="PROTOLANE_TEST_GPU is not set")
def test_the_example_on_a_gpu():
    exec(EXAMPLES["Decoding and encoding"] + EXAMPLES["On a GPU"], {})


def test_the_recipe_for_dask():
    run_script(sys.executable, EXAMPLES["Dask"])
    assert sorted(path.name for path in Path().glob("part-*")) == ["part-0.parquet", "part-1.parquet"]


AFTER_A_BUSY_PARENT = """
import pyarrow

decoder = protolane.Decoder("m.proto", threads=2)
rows = decoder.encode({"a": range(60_000), "s": ["x" * 200] * 60_000}).combine_chunks()
protolane.write_parquet(decoder.decode(rows), "t.parquet")
unfinished = protolane.scan("in.bin", "m.proto")
unfinished.read_next_batch()


class Halves(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, half):
        decoded = decoder.decode(rows[half * 30_000 :][:30_000])
        assert decoded == protolane.read_parquet("t.parquet", rows=range(half * 30_000, (half + 1) * 30_000))
        return torch.tensor(decoded["a"].to_numpy())


class Shards(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        for batch in protolane.scan("in.bin", "m.proto", shard=(worker.id, worker.num_workers), batch_size=4096):
            yield torch.tensor(batch["a"].to_numpy())


for dataset in Halves(), Shards():
    loader = DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=120)
    for epoch in range(2):
        assert torch.cat(list(loader)).sort().values.tolist() == list(range(60_000))
"""


def test_the_recipe_for_pytorch_and_workers_of_a_parent_that_has_decoded(torch_python):
    records([b"\x08" + varint(number) + b"\x12\x64" + b"x" * 100 for number in range(60_000)])
    run_script(torch_python, EXAMPLES["PyTorch"] + AFTER_A_BUSY_PARENT)


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__qualname__)
def test_every_keyword_has_a_type_and_a_line(call):
    described = re.findall(r"^    (\w+): \S.*", inspect.getdoc(call).partition("\nArgs:\n")[2], re.MULTILINE)
    parameters = [own for own in inspect.signature(call).parameters.values() if own.name not in ("self", "options")]
    assert described == [own.name for own in parameters]
    assert [own.name for own in parameters if own.annotation is own.empty] == []
    # Editors read the keywords from `Unpack`, and shells from the signature.
    if rest := inspect.signature(call).parameters.get("options"):
        declared = getattr(_options, re.search(r"Unpack\[(?:\w+\.)*(\w+)\]", str(rest.annotation))[1])
        assert described[-len(declared.__annotations__) :] == list(declared.__annotations__)


@pytest.mark.parametrize("name", ["convert", "stream"])
def test_every_flag_has_a_keyword(name):
    flags = {flag.replace("-", "_") for flag in re.findall(r"^ +(?:-\w, )?--([\w-]+)", run(name, "-h").stdout, re.M)}
    keywords = {keyword.removesuffix("_") for keyword in inspect.signature(getattr(protolane, name)).parameters}
    assert flags - keywords == {"help", "quiet", "log", "stats", "timeline"}


def test_every_option_that_a_message_names_is_a_keyword():
    """The libraries write an option as a call, which is reworded only if it has that name. None may spell a flag."""
    keywords = {name.removesuffix("_") for call in CALLS for name in inspect.signature(call).parameters}
    named = set()
    for path in (ROOT / "crates").glob("*/src/**/*.rs"):
        if path.relative_to(ROOT).parts[1] in ("cli", "fuzz", "jni") or "test" in str(path.relative_to(ROOT)):
            continue
        code = re.sub(r"^\s*//.*", "", path.read_text().partition("#[cfg(test)]\nmod tests {")[0], flags=re.MULTILINE)
        named |= set(re.findall(r"`\.(\w+)\([^`]*\)`", code))
        flags = {flag.replace("-", "_") for flag in re.findall(r'[ `"]--([a-z][a-z-]+)\b', code)}
        assert not flags & keywords, path
    assert len(named) > 40 and named <= keywords


@pytest.mark.parametrize(
    "options, text",
    [
        ({"append": True}, "`append=True` needs a folder"),
        ({"skip_other_types": True}, '`skip_other_types=True` needs `registry`, `envelope="confluent"`'),
        ({"from_": "latest"}, "`from_`, `until`"),
        ({"max_bad_rows": 1}, '`max_bad_rows` needs `on_error="skip"`'),
    ],
)
def test_messages_spell_keywords(options, text):
    with pytest.raises(protolane.UsageError, match=text):
        protolane.convert(records(["0801"]), "out.parquet", "m.proto", **options)
