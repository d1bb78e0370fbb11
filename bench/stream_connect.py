"""Iceberg's Kafka Connect sink on a standalone worker: the peer of stream.py.

Confluent's protobuf converter is not on Maven Central, so the worker uses scripts/lake/ScalarsConverter.java, which
does less. The settings favour throughput: the parallel collector, large polls and no scan for plugins.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lake.install import class_path
from lake.server import HOST, Server, http_status, java
from stream_lake import PARTITIONS, Lake, Topic, create_topic

COMMIT_SECONDS = 10
SECONDS_WITHOUT_A_COMMIT = 180
CONTROL_TOPIC = "control-iceberg"


def peak_megabytes(pid: int) -> float:
    """Zero for a process that has ended."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


class ConnectSink(Server):
    def __init__(self, folder: Path, lake: Lake, topic: Topic, table: str) -> None:
        super().__init__(folder)
        self.lake, self.topic, self.table = lake, topic, table
        create_topic(lake.kafka, CONTROL_TOPIC, 1)
        worker = {
            "bootstrap.servers": lake.kafka.address,
            "listeners": f"http://{HOST}:{self.port}",
            "offset.storage.file.filename": "offsets",
            "plugin.discovery": "service_load",
            "key.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
            "value.converter": "ScalarsConverter",
            "value.converter.descriptor.set": lake.records.desc,
            "consumer.max.poll.records": 5000,
            # An idle task looks for the start of a commit only this often.
            "offset.flush.interval.ms": 1000,
        }
        catalog = {"type": "rest", "uri": lake.catalog.url, "io-impl": "org.apache.iceberg.aws.s3.S3FileIO"}
        catalog |= lake.catalog.minio.iceberg_properties()
        connector = {
            "name": "sink",
            "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
            "tasks.max": min(PARTITIONS, os.cpu_count() or 1),
            "topics": topic.name,
            "iceberg.tables": table,
            "iceberg.control.topic": CONTROL_TOPIC,
            "iceberg.control.commit.interval-ms": COMMIT_SECONDS * 1000,
            "iceberg.control.commit.timeout-ms": COMMIT_SECONDS * 1000,
            "iceberg.kafka.bootstrap.servers": lake.kafka.address,
            **{f"iceberg.catalog.{key}": value for key, value in catalog.items()},
        }
        for name, properties in [("worker", worker), ("connector", connector)]:
            (self.folder / f"{name}.properties").write_text("".join(f"{k}={v}\n" for k, v in properties.items()))

    def command(self) -> list[str]:
        jvm = [*java(class_path("connect"), "2g", cheap=False), "-Xms2g", "-XX:+UseParallelGC"]
        return [*jvm, "org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties", "connector.properties"]

    def variables(self) -> dict[str, str]:
        return self.lake.variables

    def is_ready(self) -> bool:
        return http_status(self.port, "/connectors/sink") == 200

    @property
    def pid(self) -> int:
        assert self.process
        return self.process.pid

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self) -> float:
        return peak_megabytes(self.pid)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Holds the worker still, so that what is produced meanwhile is a backlog."""
        os.kill(self.pid, signal.SIGSTOP)
        yield
        os.kill(self.pid, signal.SIGCONT)

    def wait_for_all_rows(self) -> None:
        rows, last_commit = 0, time.monotonic()
        while rows < self.topic.rows:
            time.sleep(0.25)
            if (committed := self.lake.committed_rows(self.table)) > rows:
                rows, last_commit = committed, time.monotonic()
            has_failed = "Task is being killed" in self.log.read_text()
            if has_failed or time.monotonic() > last_commit + SECONDS_WITHOUT_A_COMMIT:
                raise RuntimeError(f"Kafka Connect stopped at {rows} rows:\n{self.log.read_text()[-4000:]}")
