"""`stream` from several brokers. They are librdkafka's mock cluster, which needs no Java."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dataset_tools import parts
from generate import random_rows, random_schema
from harness import DEVICE, compile_proto, load, proto
from oracle import check
from servers import PATIENCE_SECONDS
from stream_tools import PLACES, catch_up


def spread_topic(producer):
    """The URL, name and partitions of a new topic with several leaders. The mock draws those at random."""
    for name in (f"topic{number}" for number in range(20)):
        cluster = producer.list_topics(name, timeout=PATIENCE_SECONDS)
        partitions = cluster.topics[name].partitions
        if len({partition.leader for partition in partitions.values()}) > 1:
            broker = next(iter(cluster.brokers.values()))
            return f"kafka://{broker.host}:{broker.port}/{name}", name, partitions
    pytest.fail("no topic has several leaders")


@pytest.mark.parametrize("seed", range(2))
def test_partitions_on_several_brokers(seed):
    confluent_kafka = pytest.importorskip("confluent_kafka")
    rng = random.Random(f"brokers {seed}")
    proto(random_schema(rng, "proto3"))
    cls = load(compile_proto(), "M0")
    # The cluster listens on the loopback address, and lives as long as this producer.
    producer = confluent_kafka.Producer({"test.mock.num.brokers": 3, "log_level": 0})
    url, name, partitions = spread_topic(producer)
    sent = {index: [] for index in sorted(partitions)}

    for _ in range(2):
        for index, rows in sent.items():
            for row in random_rows(rng, cls.DESCRIPTOR, 100):
                producer.produce(name, row, partition=index)
                rows.append(row)
        assert producer.flush(PATIENCE_SECONDS) == 0
        stats = catch_up(url, "--message", "M0", "--on-error", "null", *PLACES)
        assert stats["rows"] == 100 * len(sent) and stats["device"].startswith(DEVICE)

    table = pa.concat_tables(pq.read_table(part) for part in parts())
    places = list(zip(table["_partition"].to_pylist(), table["_offset"].to_pylist(), strict=True))
    assert sorted(places) == [(index, offset) for index in sent for offset in range(200)]
    check(table.drop_columns(["_partition", "_offset"]), cls, [sent[index][offset] for index, offset in places])
