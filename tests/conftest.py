"""Fixtures. The environment chooses the binary, the device and the public data:

PROTOLANE_BINARY    the command under test (default: target/debug/protolane)
PROTOLANE_TEST_GPU  when set, every run uses --device gpu
PROTOLANE_CORPUS    the folder of public data sets; tests that need it skip without it
PROTOLANE_SEEDS     how many seeds the differential tests try (default: 4)
"""

import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "oracle")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Each test works in its own folder, which holds a small schema, m.proto."""
    monkeypatch.chdir(tmp_path)
    Path("m.proto").write_text('syntax = "proto3"; message M { int32 a = 1; string s = 2; }')


@pytest.fixture(scope="session")
def corpus(pytestconfig):
    folder = os.environ.get("PROTOLANE_CORPUS")
    if not folder:
        pytest.skip("PROTOLANE_CORPUS does not name the folder of public data sets")
    return pytestconfig.invocation_params.dir / folder
