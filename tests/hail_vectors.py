"""Compares packed rows with the Python encoder of Hail 0.2.139, on seeded random rows. No JVM is needed.

pip install --no-deps hail==0.2.139
pip install numpy pandas parsimonious decorator deprecated frozenlist typing_extensions
python tests/hail_vectors.py 300          # runs the Rust test on that many types
python tests/hail_vectors.py 10 --print   # the vectors in crates/encode/src/packed/hail.jsonl
"""

import importlib.util
import json
import os
import random
import subprocess
import sys
import tempfile
from types import ModuleType
from unittest.mock import MagicMock

SCALARS = {
    "bool": lambda rng: rng.random() < 0.5,
    "int32": lambda rng: rng.randint(-(2**31), 2**31 - 1),
    "int64": lambda rng: rng.randint(-(2**63), 2**63 - 1),
    "float32": lambda rng: rng.randint(-999, 999) / 8,
    "float64": lambda rng: rng.uniform(-9, 9),
    "str": lambda rng: "".join(rng.choices("abé東", k=rng.choice([0, 1, 2, 3, 3, 3, 4, 5, 80]))),
}


def load_types():
    """Imports Hail's types without the packages around them, which start a JVM."""
    root = importlib.util.find_spec("hail").submodule_search_locations[0]
    for package in ["hail", "hail.expr", "hail.utils"]:
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [os.path.join(root, *package.split(".")[1:])]
    sys.modules.update(
        {f"hail.{name}": MagicMock() for name in ["genetics", "genetics.reference_genome", "utils.java"]}
    )
    return importlib.import_module("hail.expr.types")


def random_type(rng, depth):
    choice = rng.randrange(3 + 3 * depth) if depth else 0
    if choice == 0 and depth < 3:
        return {f"f{at}": random_type(rng, depth + 1) for at in range(rng.choice([1, 3, 9] if depth < 1 else [1, 2]))}
    if choice in (1, 2) and depth < 3:
        return [*[["array"], ["dict", "int64"]][choice - 1], random_type(rng, depth + 1)]
    return rng.choice(list(SCALARS))


def spell(kind):
    if isinstance(kind, dict):
        return "struct{" + ",".join(f"{name}:{spell(own)}" for name, own in kind.items()) + "}"
    return kind if isinstance(kind, str) else f"{kind[0]}<{','.join(map(spell, kind[1:]))}>"


def random_value(rng, kind, missing=0.25):
    """The value for Hail, and for the vectors, where a dict is a list of entries."""
    if rng.random() < missing:
        return None, None
    if isinstance(kind, str):
        return (SCALARS[kind](rng),) * 2
    if isinstance(kind, dict):
        pairs = {name: random_value(rng, own) for name, own in kind.items()}
        return tuple({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))
    pairs = [random_value(rng, kind[-1]) for _ in range(rng.choice([0, 1, 2, 2, 3, 10]))]
    if kind[0] == "array":
        return tuple([pair[side] for pair in pairs] for side in (0, 1))
    entries = [{"key": key, "value": pair[1]} for key, pair in enumerate(pairs)]
    return {key: pair[0] for key, pair in enumerate(pairs)}, entries


def main():
    dtype, lines = load_types().dtype, []
    for seed in range(int(sys.argv[1])):
        rng = random.Random(seed)
        kind = random_type(rng, 0)
        rows = [random_value(rng, kind, 0) for _ in range(4)]
        encoded = [bytes(dtype(spell(kind))._to_encoding(row[0])).hex() for row in rows]
        lines.append(json.dumps({"type": kind, "rows": [row[1] for row in rows], "hex": encoded}, ensure_ascii=False))
    if "--print" in sys.argv:
        return print(*lines, sep="\n")
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        print(*lines, sep="\n", file=file, flush=True)
        environment = {**os.environ, "PROTOLANE_HAIL_VECTORS": file.name}
        subprocess.run(["cargo", "test", "--lib", "that_hail_gives"], env=environment, check=True)


if __name__ == "__main__":
    main()
