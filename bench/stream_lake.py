"""The servers, topics and tables of stream.py and stream_rate.py."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import variants
import workloads
from harness import WORKLOAD_BYTES, Bench
from lake.catalog import Catalog
from lake.kafka import Kafka
from lake.minio import REGION, Minio, s3_variables

WORKLOAD = "flat"
# A table is checked by its count of rows, and by the sum of this column.
SUMMED = "latency_us"
PARTITIONS = 4
# Schema 1, and the first message of its file.
ENVELOPE = bytes([0, 0, 0, 0, 1, 0])
# The most records that wait in the producer.
QUEUED = 50_000


class Records:
    """The workload in Confluent's envelope, up to `most_bytes` of it."""

    def __init__(self, bench: Bench, most_bytes: float) -> None:
        bench.data.mkdir(parents=True, exist_ok=True)
        if not (bench.data / f"{WORKLOAD}.json").exists():
            workloads.generate(WORKLOAD, bench.data, WORKLOAD_BYTES, seed=1)
        workload = bench.workload(WORKLOAD)
        rows = variants.read_rows(workload.records)
        rows = rows[: max(PARTITIONS, round(len(rows) * most_bytes / WORKLOAD_BYTES))]
        kind = variants.message_class(workload.desc, workload.message)
        self.desc = workload.desc.absolute()
        self.values = [ENVELOPE + row for row in rows]
        self.bytes = sum(map(len, self.values))
        self.sum = sum(getattr(kind.FromString(row), SUMMED) for row in rows)


class Lake:
    def __init__(self, kafka: Kafka, catalog: Catalog, records: Records) -> None:
        from pyiceberg.catalog.rest import RestCatalog

        self.kafka, self.catalog, self.records = kafka, catalog, records
        self.variables = s3_variables(catalog.minio.port) | {"AWS_REGION": REGION}
        self.iceberg = RestCatalog("lake", uri=catalog.url, **catalog.minio.iceberg_properties())
        self.iceberg.create_namespace("bench")

    def create_like(self, name: str, model: str) -> None:
        # The level is protolane's.
        codec = {"write.parquet.compression-codec": "zstd", "write.parquet.compression-level": "3"}
        self.iceberg.create_table(name, self.iceberg.load_table(model).schema(), properties=codec)

    def committed_rows(self, name: str) -> int:
        snapshot: Any = self.iceberg.load_table(name).current_snapshot()
        return int(snapshot.summary["total-records"]) if snapshot else 0

    def check(self, name: str, topic: Topic) -> None:
        """Reads the table's files, to see that they have all of the topic."""
        topic.check(name, self.iceberg.load_table(name).scan(selected_fields=(SUMMED,)).to_arrow())


def create_topic(kafka: Kafka, name: str, partitions: int) -> None:
    from confluent_kafka.admin import AdminClient
    from confluent_kafka.cimpl import NewTopic

    admin = AdminClient({"bootstrap.servers": kafka.address, "log_level": 0})
    admin.create_topics([NewTopic(name, partitions, 1)])[name].result()


class Topic:
    """Holds `copies` of the records, uncompressed."""

    def __init__(self, kafka: Kafka, records: Records, name: str) -> None:
        self.kafka, self.records, self.name, self.copies = kafka, records, name, 0
        self.url = f"kafka://{kafka.address}/{name}"
        create_topic(kafka, name, PARTITIONS)

    @property
    def rows(self) -> int:
        return self.copies * len(self.records.values)

    def fill(self, copies: int) -> None:
        """Adds this many copies."""
        from confluent_kafka import Producer

        settings = {"enable.idempotence": True, "linger.ms": 100, "delivery.report.only.error": True, "log_level": 3}
        producer = Producer({"bootstrap.servers": self.kafka.address, **settings})
        for _ in range(copies):
            for index, value in enumerate(self.records.values):
                while index % 1000 == 0 and len(producer) > QUEUED:
                    producer.poll(0.005)
                producer.produce(self.name, value, None, index % PARTITIONS)
        if producer.flush(120):
            raise RuntimeError(f"the broker did not take all records of {self.name}")
        self.copies += copies

    def check(self, name: str, table: Any) -> None:
        """Fails unless a pyarrow table has all its rows."""
        import pyarrow.compute as pc

        found, expected = (len(table), pc.sum(table[SUMMED]).as_py()), (self.rows, self.copies * self.records.sum)
        if found != expected:
            raise RuntimeError(f"{name} has {found} as its count of rows and sum of {SUMMED}, not {expected}")


def running_kafka(folder: Path) -> Kafka:
    return Kafka(folder / "kafka", cheap=False)


@contextmanager
def running_lake(bench: Bench, gigabytes: float, folder: Path) -> Iterator[Lake]:
    with (
        Minio(folder / "minio") as minio,
        Catalog(folder / "catalog", minio, cheap=False) as catalog,
        running_kafka(folder) as kafka,
    ):
        yield Lake(kafka, catalog, Records(bench, gigabytes * 1e9))
