"""Fixtures. The environment chooses the binary, the device and the public data:

PROTOLANE_BINARY    the command under test (default: target/debug/protolane)
PROTOLANE_TEST_GPU  when set, every run uses --device gpu
PROTOLANE_CORPUS    the folder of public data sets; tests that need it skip without it
PROTOLANE_SEEDS     how many seeds the differential tests try (default: 4)
PROTOLANE_TORCH     a Python that has PyTorch and pyarrow (default: this one); the DataLoader tests skip without it
"""

import os
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("forking", "harness", "oracle", "servers", "stores")

from iceberg_tools import table  # noqa: E402, F401
from servers import (  # noqa: E402, F401
    catalog,
    iceberg,
    kafka,
    minio,
    namespace,
    new_topic,
    session_catalog,
    session_kafka,
    spark,
    spark_lake,
)
from stores import azure, azurite_port, minio_port, no_cloud, s3  # noqa: E402, F401

SECONDS_FOR_A_TEST = 600


def pytest_collection_modifyitems(config, items):
    """Gives each test a time limit, where pytest-timeout is installed. `--timeout` sets another."""
    if config.pluginmanager.hasplugin("timeout") and config.getoption("timeout") is None:
        for item in items:
            # Only a thread can end a test that is stuck in native code.
            item.add_marker(pytest.mark.timeout(SECONDS_FOR_A_TEST, method="thread"))


@pytest.fixture(autouse=True)
def usual_signals():
    """Tests and their children get signals as in a terminal. A background job, or one under nohup, ignores some."""
    usual = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL, signal.SIGHUP: signal.SIG_DFL}
    handlers = {number: signal.signal(number, handler) for number, handler in usual.items()}
    blocked = signal.pthread_sigmask(signal.SIG_UNBLOCK, usual)
    yield
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    for number, handler in handlers.items():
        signal.signal(number, handler)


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
