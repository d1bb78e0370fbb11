"""Streams from a cluster of three brokers, some of which fail."""

import contextlib
import random
import signal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dataset_tools import parts
from generate import random_rows, random_schema
from harness import DEVICE, compile_proto, load, proto
from lake.kafka import Broker, Kafka
from oracle import check
from servers import Topic, running, wait_until
from stream_tools import PLACES, Running, catch_up, messages

# Each broker leads one partition, and has a copy of all.
SPREAD = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]
OVERWRITTEN = "the record at offset 19 in partition 0 of "


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    pytest.importorskip("confluent_kafka")
    with contextlib.ExitStack() as stack:
        brokers = {1: stack.enter_context(running(Kafka, tmp_path_factory.mktemp("kafka")))}
        # The consumer groups' topic is made when it is first asked for, and so lies on the broker that never fails.
        Topic(brokers[1], name="__consumer_offsets")
        for number in (2, 3):
            brokers[number] = stack.enter_context(running(Broker, tmp_path_factory.mktemp("kafka"), brokers[1], number))
        yield brokers


@pytest.fixture
def brokers(cluster):
    for broker in cluster.values():
        broker.start()
    return cluster


def wait_for_copies(topic, partition, numbers):
    """Waits until just these brokers have all of a partition, and one of them leads it."""

    def is_settled():
        found = topic.admin.list_topics(topic.name).topics[topic.name].partitions[partition]
        return set(found.isrs) == set(numbers) and found.leader in numbers

    wait_until(is_settled, f"the brokers {numbers}")


def landed():
    """The dataset, and the partition and offset of each row."""
    table = pa.concat_tables(pq.read_table(part) for part in parts())
    return table, list(zip(table["_partition"].to_pylist(), table["_offset"].to_pylist(), strict=True))


@pytest.mark.parametrize("seed", range(2))
def test_partitions_on_several_brokers(brokers, seed):
    rng = random.Random(f"brokers {seed}")
    proto(random_schema(rng, "proto3"))
    cls = load(compile_proto(), "M0")
    topic, sent = Topic(brokers[1], 3, replicas=SPREAD), {}
    for _ in range(2):
        for partition in range(3):
            rows = random_rows(rng, cls.DESCRIPTOR, 20)
            sent |= {(partition, offset): row for offset, row in zip(topic.produce(rows, partition), rows, strict=True)}
        stats = catch_up(topic, "--message", "M0", "--on-error", "null", *PLACES)
        assert stats["device"].startswith(DEVICE)

    table, places = landed()
    assert sorted(places) == sorted(sent)
    check(table.drop_columns(["_partition", "_offset"]), cls, [sent[place] for place in places])


def test_a_stream_follows_leaders_that_move(brokers):
    topic, sent = Topic(brokers[1], 3, replicas=SPREAD), {}
    topic.url = f"kafka://{brokers[2].address},{brokers[3].address}/{topic.name}"

    def produce():
        for partition in range(3):
            numbers = range(len(sent), len(sent) + 500)
            offsets = topic.produce(messages(numbers), partition)
            sent.update({(partition, offset): number for offset, number in zip(offsets, numbers, strict=True)})

    with Running(topic, *PLACES) as stream:
        produce()
        for number in (2, 3):
            brokers[number].kill()
            produce()
            stream.wait_for_rows(len(sent))
            brokers[number].start()
            for partition in range(3):
                wait_for_copies(topic, partition, [1, 2, 3])
        stream.stop()
    # A run also starts while the first broker of its URL is down.
    brokers[2].kill()
    produce()
    catch_up(topic, *PLACES)

    table, places = landed()
    assert sorted(zip(places, table["a"].to_pylist(), strict=True)) == sorted(sent.items())


def test_records_that_take_the_offsets_of_lost_ones_are_not_passed_over_in_silence(brokers):
    """A broker that lacks the last records becomes the leader, and gives their offsets to new ones."""
    topic = Topic(brokers[1], 2, config={"unclean.leader.election.enable": "true"}, replicas=[[2, 3], [1, 2]])
    topic.produce(messages(range(10)))
    with Running(topic, *PLACES) as stream:
        brokers[3].kill()
        wait_for_copies(topic, 0, [2])
        topic.produce(messages(range(10, 20)))
        stream.wait_for_rows(20)
        stream.process.send_signal(signal.SIGSTOP)
        brokers[2].kill()
        brokers[3].start()
        wait_for_copies(topic, 0, [3])
        assert topic.produce(messages(range(100, 130)))[0] == 10
        stream.process.send_signal(signal.SIGCONT)
        assert OVERWRITTEN in stream.failure()
    # What it commits of another partition does not make it forget.
    for number in range(200, 203):
        topic.produce(messages([number]), 1)
        assert OVERWRITTEN in catch_up(topic, *PLACES, status=1)["error"]

    [warning] = catch_up(topic, *PLACES, "--accept-loss")["warnings"]
    topic.produce(messages([130]))
    assert OVERWRITTEN in warning and catch_up(topic, *PLACES)["rows"] == 1
    assert sorted(landed()[0]["a"].to_pylist()) == [*range(20), *range(110, 131), 200, 201, 202]
