"""`{message}` in the output of a stream."""

import base64
import random
import shutil
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from dataset_tools import parts, report
from harness import json_lines, write
from servers import Topic
from stream_tools import BAD, PLACES, Running, catch_up, delete_records, enveloped, message
from wire import field, varint

ROUTED = {"schema": ("--registry", "schemas"), "output": "out/{message}/"}
SKIP = ("--on-error", "skip", "--rejects", "bad/{message}.jsonl")
IDS = {"Order": 1, "Refund": 2, "Visit": 3}


def define(schema_id, name, more=""):
    write(f"schemas/{schema_id}.proto", f'syntax = "proto3"; package shop; message {name} {{ int32 a = 1; {more} }}')


@pytest.fixture(autouse=True)
def schemas():
    for name, schema_id in IDS.items():
        define(schema_id, name)


def record(name, number):
    return enveloped(IDS[name], message(number))


def rows(name):
    return [row for part in parts(f"out/shop.{name}") for row in pq.read_table(part).to_pylist()]


def numbers(name):
    return sorted(row["a"] for row in rows(name))


def test_messages_and_versions_may_come_while_it_runs(new_topic):
    topic = new_topic(2)
    topic.produce([record("Visit", 0)])
    with Running(topic, *SKIP, "--from", "latest", **ROUTED) as stream:
        stream.wait_for(lambda: stream.events("commit"))
        topic.produce([record("Order", 1), b"junk", None, record("Refund", 2), enveloped(1, BAD)])
        stream.wait_for_rows(2)
        define(4, "Order", "int32 b = 2;")
        topic.produce([record("Visit", 3), record("Order", 4), enveloped(4, message(5) + field(2, 0, varint(9)))], 1)
        stream.wait_for(lambda: stream.metrics()["rows_total"] == 5 and stream.lag() == 0)
        counts = stream.stop()
        assert [event["message"] for event in stream.events("schema")] == [
            "shop.Order: the columns are now those of schema 4"
        ]
    assert [numbers(name) for name in IDS] == [[1, 4, 5], [2], [3]] and {"a": 5, "b": 9} in rows("Order")
    assert counts["messages"] == {"shop.Order": 3, "shop.Refund": 1, "shop.Visit": 1}
    assert (counts["rows"], counts["bad_rows"], counts["other_types"]) == (5, 2, 1)
    assert counts["commits"] == sum(report(f"{folder}/")["commits"] for folder in Path("out").iterdir())
    rejects = {file.stem: json_lines(file.read_text()) for file in Path("bad").iterdir()}
    offsets = {name: [line["kafka_offset"] for line in lines] for name, lines in rejects.items() if lines}
    assert offsets == {"_routes": [2], "shop.Order": [5]}


def test_kills_lose_and_repeat_nothing(new_topic):
    topic, rng, sent = new_topic(3), random.Random(2), []
    for turn in range(8):
        with Running(topic, *PLACES, *SKIP, "--file-size", "5KB", every="20ms", **ROUTED) as stream:
            choices = [record(name, number) for name in list(IDS)[: 1 + turn // 2] for number in range(1, 50)]
            for partition in range(3):
                values = rng.choices([*choices, b"junk", enveloped(1, BAD), enveloped(9)], k=500)
                sent += [(partition, *pair) for pair in zip(topic.produce(values, partition), values, strict=True)]
            wanted = rng.randrange(1, 4)
            stream.wait_for(lambda wanted=wanted: len(stream.events("commit")) >= wanted or stream.lag() == 0)
            time.sleep(rng.random() / 10)
    catch_up(topic, *PLACES, *SKIP, **ROUTED)
    landed = [(row["_partition"], row["_offset"], record(name, row["a"])) for name in IDS for row in rows(name)]
    rejects = [line for file in Path("bad").glob("*.jsonl") for line in json_lines(file.read_text())]
    landed += [(line["partition"], line["kafka_offset"], base64.b64decode(line["data"])) for line in rejects]
    assert sorted(landed) == sorted(sent)


def test_an_output_that_is_ahead_of_a_failed_one_gets_nothing_twice(new_topic):
    topic = new_topic()
    topic.produce([record("Order", 1), enveloped(2, BAD), record("Refund", 2)])
    failed = catch_up(topic, status=1, **ROUTED)
    assert failed["error"].startswith("shop.Refund: ") and failed["messages"] == {"shop.Order": 1}
    assert catch_up(topic, *SKIP, **ROUTED)["messages"] == {"shop.Refund": 1}
    topic.produce([record("Order", 3)])
    catch_up(topic, **ROUTED)
    assert (numbers("Order"), numbers("Refund")) == ([1, 3], [2])

    with Running(topic, **ROUTED) as stream:
        topic.produce([record("Order", 4)])
        stream.wait_for_rows(1)
        shutil.rmtree("out/shop.Refund")
        topic.produce([record("Refund", 5)])
        assert "shop.Refund/, which is gone" in stream.failure(2)
    assert "shop.Refund/, which is gone" in catch_up(topic, status=2, **ROUTED)["error"]
    shutil.rmtree("out/_routes")
    catch_up(topic, "--on-error", "skip", **ROUTED)
    assert (numbers("Order"), numbers("Refund")) == ([1, 3, 4], [2, 5])


def test_a_rare_message_outlasts_retention_and_a_new_topic(kafka, new_topic):
    topic = new_topic()
    for values in [record("Visit", 1)], [record("Order", 2)] * 2:
        topic.produce(values)
        catch_up(topic, **ROUTED)
    delete_records(topic, 0, 3)
    topic.produce([record("Visit", 3)])
    catch_up(topic, **ROUTED)

    topic.admin.delete_topics([topic.name])[topic.name].result()
    catch_up(topic, status=1, **ROUTED)
    topic = Topic(kafka, name=topic.name)
    topic.produce([record("Order", 4)])
    assert "made anew" in catch_up(topic, status=1, **ROUTED)["error"]
    catch_up(topic, "--accept-loss", **ROUTED)
    topic.produce([record("Visit", 5)])
    catch_up(topic, **ROUTED)
    assert (numbers("Order"), numbers("Visit")) == ([2, 2, 4], [1, 3, 5])


def test_a_table_for_each_message_of_a_schema(new_topic, catalog, iceberg, namespace):
    write(
        "shop.proto", 'syntax = "proto3"; package shop; message Order { int32 a = 1; } message Refund { int32 a = 1; }'
    )
    topic, flags = new_topic(2), ("--catalog", catalog.url, "--envelope", "confluent", "--partition-by", "a")
    routed = {"schema": ("--schema", "shop.proto"), "output": f"iceberg://{namespace}.{{message}}"}
    for partition in range(2):
        topic.produce([enveloped(1, message(partition)), b"\0\0\0\0\x01\x02\x02" + message(7)], partition)
    assert catch_up(topic, *flags, "--partitions", "1", **routed)["rows"] == 2
    assert catch_up(topic, *flags, **routed)["rows"] == 2
    tables = [iceberg.load_table((namespace, name)).scan().to_arrow() for name in ("shop_Order", "shop_Refund")]
    assert [sorted(table["a"].to_pylist()) for table in tables] == [[0, 1], [7, 7]]


@pytest.mark.parametrize("kind", ["dataset", "table"])
def test_a_schema_that_is_registered_after_a_failure_loses_no_record(new_topic, request, kind):
    """The orders have passed over the record that names it, and the refunds have failed."""
    topic, routed, flags = new_topic(2), ROUTED, [*PLACES, *SKIP]
    if kind == "table":
        catalog, iceberg, namespace = map(request.getfixturevalue, ["catalog", "iceberg", "namespace"])
        routed = ROUTED | {"output": f"iceberg://{namespace}.{{message}}"}
        flags += ["--catalog", catalog.url]

    def orders():
        if kind == "dataset":
            return numbers("Order")
        return sorted(iceberg.load_table((namespace, "shop_Order")).scan().to_arrow()["a"].to_pylist())

    topic.produce([record("Order", 1), enveloped(9, message(2)), record("Order", 3), *[enveloped(2, BAD)] * 2])
    assert catch_up(topic, *flags, "--max-bad-rows", "1", status=1, **routed)["messages"] == {"shop.Order": 2}
    if kind == "dataset":
        commits = report("out/_routes/")["commits"]
        catch_up(topic, *flags, "--max-bad-rows", "1", status=1, **routed)
        assert report("out/_routes/")["commits"] == commits
    define(9, "Order")
    topic.produce([enveloped(9, message(5))])
    if kind == "table":
        # A process for other partitions does not end the hold.
        topic.produce([enveloped(9, message(4))], 1)
        assert catch_up(topic, *flags, "--partitions", "1", **routed)["rows"] == 1
    catch_up(topic, *flags, **routed)
    [reject] = json_lines(Path("bad/_routes.jsonl").read_text())
    assert reject["kafka_offset"] == 1 and "when an unfinished run began" in reject["error"]
    assert orders() == ([1, 3, 5] if kind == "dataset" else [1, 3, 4, 5])


@pytest.mark.parametrize("last", ["[1,999]", "[0,1000]"], ids=["another in its place", "a new one after it"])
def test_an_output_that_is_ahead_notices_that_its_last_record_was_lost(new_topic, last):
    """Its ledger is changed to have read other records than Kafka has now."""
    topic = new_topic(config={"retention.ms": "-1"})
    topic.produce([enveloped(2, BAD), record("Order", 1)], timestamp=1000)
    catch_up(topic, status=1, **ROUTED)
    [commit] = [path for path in Path("out/shop.Order/_protolane").rglob("*.json") if "[1,1000]" in path.read_text()]
    commit.write_text(commit.read_text().replace("[1,1000]", last))
    topic.produce([record("Order", 2)])
    assert "Kafka has lost records" in catch_up(topic, *SKIP, status=1, **ROUTED)["error"]
    assert "Kafka has lost records" in catch_up(topic, *SKIP, "--accept-loss", **ROUTED)["warnings"][0]
    assert numbers("Order") == [1, 2]
