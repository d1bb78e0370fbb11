"""`stream` to a dataset and `cat`, on topics of a real Kafka that hold their records already."""

import base64
import gzip
import json
import random
import shutil
import time
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dataset_tools import parts, query, report, snapshot
from generate import random_rows, random_schema
from harness import M, compile_proto, convert, json_lines, load, proto, records, run, write
from oracle import check
from servers import Topic, wait_until
from stream_tools import BAD, PLACES, SKIP, catch_up, delete_records, message, messages, numbers, rejects
from wire import field

FIXTURE = Path(__file__).parent / "data/stream-v1"
# The usage errors come before any connection.
NOWHERE = "kafka://127.0.0.1:1/t"


def table():
    return pa.concat_tables(pq.read_table(part) for part in parts())


def test_each_run_adds_what_is_new(new_topic):
    one, other = new_topic(3), new_topic()
    url = f"{one.url},{other.name}"
    for partition in range(2):
        one.produce(messages(range(partition * 1000, partition * 1000 + 1000)), partition)
    other.produce(messages([2000]))
    first = catch_up(url, "--keep", "_topic,_partition,_offset")
    assert (first["rows"], first["commits"], first["warnings"]) == (2001, 1, [])
    assert first["output_bytes"] == sum(part.stat().st_size for part in parts())

    before = snapshot()
    assert catch_up(url, "--keep", "_topic,_partition,_offset")["commits"] == 0 and snapshot() == before

    one.produce(messages([2001]), 1)
    assert catch_up(url, "--keep", "_topic,_partition,_offset")["rows"] == 1
    expected = [(one.name, a // 1000, a % 1000, a) for a in range(2000)]
    expected += [(other.name, 0, 0, 2000), (one.name, 1, 1000, 2001)]
    assert query("_topic, _partition, _offset, a", "order by a") == expected
    topics = report()["topics"]
    assert topics[one.name]["next"] == {"0": 1000, "1": 1001, "2": 0} and topics[other.name]["next"] == {"0": 1}
    assert [one.name, "1", "1001"] in [line.split() for line in run("inspect", "out/").stdout.splitlines()]


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_values_equal_python_protobuf(new_topic, codec):
    rng = random.Random(f"stream {codec}")
    proto(random_schema(rng, "proto3"))
    cls, topic = load(compile_proto(), "M0"), new_topic()
    rows, producer = random_rows(rng, cls.DESCRIPTOR, 200), topic.producer({"compression.type": codec})
    for row in rows:
        producer.produce(topic.name, row)
    producer.flush()
    catch_up(topic, "--message", "M0", "--on-error", "null")
    check(table(), cls, rows)


def test_kept_columns_and_tombstones(new_topic):
    topic, noon = new_topic(config={"retention.ms": "-1"}), datetime(2026, 1, 31, 12, 0, 0, 123000, UTC)
    time, headers = int(noon.timestamp() * 1000), [("a", b"1"), ("é", None), ("a", b"")]
    topic.produce([message(1, "x")], key=b"\xff", headers=headers, timestamp=time)
    topic.produce([None], key=b"", timestamp=time)
    topic.produce([b""], timestamp=time)
    catch_up(topic, "--keep", "_key,_headers,_timestamp", "--partition-by", "day(_timestamp)")
    assert [part.parent.name for part in parts()] == ["_timestamp_day=2026-01-31"]
    pairs = [{"key": key, "value": value} for key, value in headers]
    assert pq.ParquetFile(parts()[0]).read().to_pylist() == [
        {"_key": b"\xff", "_headers": pairs, "_timestamp": noon, "a": 1, "s": "x"},
        {"_key": b"", "_headers": [], "_timestamp": noon, "a": None, "s": None},
        {"_key": None, "_headers": [], "_timestamp": noon, "a": 0, "s": ""},
    ]


def test_only_committed_records_are_read(new_topic):
    topic = new_topic()
    producer = topic.producer({"transactional.id": topic.name})
    producer.init_transactions()

    def transaction(values, end):
        producer.begin_transaction()
        for value in messages(values):
            producer.produce(topic.name, value)
        producer.flush()
        end()

    transaction([1, 2], producer.commit_transaction)
    transaction([3], producer.abort_transaction)
    transaction([4], producer.commit_transaction)
    transaction([5, 6], producer.abort_transaction)
    transaction([7], lambda: None)
    catch_up(topic, *PLACES)
    assert query("_offset, a") == [(0, 1), (1, 2), (5, 4)]
    assert report()["topics"][topic.name]["next"] == {"0": 10}

    # Offsets that hold no records are committed too, or their deletion would look like a loss.
    producer.abort_transaction()
    wait_until(lambda: catch_up(topic, *PLACES)["commits"])
    delete_records(topic, 0, 12)
    topic.produce(messages([8]))
    catch_up(topic, *PLACES)
    assert numbers() == [1, 2, 4, 8]


def test_a_compacted_topic_has_gaps(new_topic):
    topic = new_topic(config={"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"})
    producer = topic.producer()
    for offset, key in enumerate("abbcbdd"):
        producer.produce(topic.name, BAD if offset == 4 else message(offset), key=key)
    producer.flush()

    def is_compacted():
        topic.produce([None], key="last")
        printed = run("cat", topic.url, *M, "--until", "end", "--keep", "_offset", "--on-error", "null").stdout
        return not {1, 2, 5} & {int(row["_offset"]) for row in json_lines(printed)}

    wait_until(is_compacted)
    catch_up(topic, *PLACES, *SKIP)
    assert query("_offset, a", "where a is not null") == [(0, 0), (3, 3), (6, 6)]
    assert [reject["kafka_offset"] for reject in rejects()] == [4]


def test_from_holds_only_for_a_new_destination(new_topic):
    topic = new_topic(2, {"retention.ms": "-1"})
    for second in range(3):
        topic.produce(messages([second]), timestamp=1_000_000_000_000 + second * 1000)
    topic.produce(messages([10]), 1, timestamp=1_000_000_000_000)
    catch_up(topic, "--from", "2001-09-09T03:46:41+02:00")
    assert numbers() == [1, 2]
    assert catch_up(topic, "--from", "latest", output="late/")["rows"] == 0

    topic.produce(messages([11]), 1)
    catch_up(topic, "--from", "latest")
    assert numbers() == [1, 2, 11]
    assert catch_up(topic, "--from", "earliest", output="late/")["rows"] == 1


def test_partitions_are_taken_one_part_after_another(new_topic):
    topic = new_topic(4)
    for partition in range(4):
        topic.produce(messages([partition]), partition)
    catch_up(topic, "--partitions", "0-1,3")
    assert numbers() == [0, 1, 3]
    catch_up(topic)
    assert numbers() == [0, 1, 2, 3]
    assert "which are 0-3" in catch_up(topic, "--partitions", "4-9", status=2)["error"]


def test_a_full_file_ends_a_round(new_topic):
    topic, rng = new_topic(2), random.Random(1)
    for partition in range(2):
        topic.produce([message(a, rng.randbytes(100).hex()) for a in range(partition, 6000, 2)], partition)
    counts = catch_up(topic, "--file-size", "200KB", "--commit-every", "1h", *PLACES)
    assert 5 <= counts["commits"] <= 8 and len(parts()) == counts["commits"]
    assert max(part.stat().st_size for part in parts()) < 250_000 and numbers() == list(range(6000))
    rows = table().to_pylist()
    for partition in range(2):
        assert [row["_offset"] for row in rows if row["_partition"] == partition] == list(range(3000))


def test_records_larger_than_a_chunk_or_the_limit(new_topic):
    topic = new_topic(config={"max.message.bytes": str(20 << 20)})
    producer = topic.producer({"message.max.bytes": 20 << 20})
    for number, size in enumerate([1, 5 << 20, 1, 7 << 20, 1]):
        producer.produce(topic.name, message(number, "x" * size))
    producer.flush()
    catch_up(topic, "--max-message-size", "6MiB", *SKIP)
    assert query("a, length(s)") == [(0, 1), (1, 5 << 20), (2, 1), (4, 1)]
    [reject] = rejects()
    assert reject["kafka_offset"] == 3 and base64.b64decode(reject["data"]) == message(3, "x" * (7 << 20))


def test_a_backlog_that_compresses_well_fits_the_memory_limit(new_topic):
    topic, value = new_topic(4), message(1, "x" * 100)
    producer = topic.producer({"compression.type": "zstd", "linger.ms": 50})
    for number in range(1_000_000):
        producer.produce(topic.name, value, partition=number % 4)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()
    assert catch_up(topic, "--memory-limit", "256MiB", "--device", "cpu")["rows"] == 1_000_000


def test_a_bad_record_stops_the_stream_or_is_rejected_once(new_topic):
    topic = new_topic(2)
    topic.produce([message(1), BAD, message(2)], 1)
    assert f"partition 1 of {topic.name}: offset 1, byte offset 0" in catch_up(topic, status=1)["error"]
    assert "past --max-bad-rows 0" in catch_up(topic, *SKIP, "--max-bad-rows", "0", status=1)["error"]
    assert not parts()

    assert catch_up(topic, *SKIP)["bad_rows"] == 1
    topic.produce([b"\x12\x05"], 0)
    assert catch_up(topic, *SKIP)["bad_rows"] == 1 and catch_up(topic, *SKIP)["commits"] == 0
    places = [(own["topic"], own["partition"], own["kafka_offset"], base64.b64decode(own["data"])) for own in rejects()]
    assert places == [(topic.name, 1, 1, BAD), (topic.name, 0, 0, b"\x12\x05")] and numbers() == [1, 2]


def test_a_run_with_nothing_new_finishes_the_last_commit(new_topic):
    """As after a kill between the commit and what follows it."""
    topic = new_topic()
    topic.produce([message(1), BAD])
    catch_up(topic, *SKIP)
    [part] = parts()
    Path("out/_protolane/staged").mkdir()
    part.rename(f"out/_protolane/staged/{part.name}.staged")
    Path("bad.jsonl").unlink()
    assert catch_up(topic, *SKIP)["commits"] == 0
    assert numbers() == [1] and len(rejects()) == 1


def test_options_do_what_they_do_in_convert(new_topic):
    proto("message M { int32 a = 1; repeated string tags = 2; map<string, string> labels = 3; int64 t = 4; }")
    cls, topic = load(compile_proto(), "M"), new_topic()
    rows = [cls(a=a, tags=["x", "y"][: a % 3], labels={f"k{a % 2}": "v"}, t=a).SerializeToString() for a in range(20)]
    flags = ["--explode", "tags", "--pivot", "labels", "--where", "a > 3", "--as", "t=timestamp[ms]", "--flatten"]
    flags += ["--record-compression", "gzip", "--compression", "zstd", "--memory-limit", "1GiB", "--threads", "1"]
    topic.produce([gzip.compress(row) for row in rows])
    catch_up(topic, *flags)
    expected = convert(records([gzip.compress(row) for row in rows]), *M, *flags)
    assert table().to_pylist() == expected.to_pylist() and len(expected) == 16


def test_keys_can_be_decoded_and_may_be_text(new_topic):
    topic = new_topic()
    for key in [base64.b64encode(message(7)), b"not base64!", None]:
        topic.produce([BAD], key=key)
    catch_up(topic, "--column", "key", "--column-encoding", "base64", *SKIP)
    assert query("a") == [(7,), (None,)]
    assert [reject["error"] for reject in rejects()] == ["the record is not valid base64"]


def test_unknown_fields_are_told(new_topic):
    topic = new_topic()
    topic.produce([message(1, "a longer text") + field(9, 0, b"\1")])
    counts = catch_up(topic)
    assert counts["unknown_fields"] == 1 and counts["stderr"].count("--unknown-fields keep") == 1
    assert catch_up(topic, "--unknown-fields", "keep", output="kept/")["warnings"] == []


def test_retention_that_has_passed_the_offset_stops_the_stream(new_topic):
    topic = new_topic(2)
    topic.produce(messages(range(3)), 1)
    catch_up(topic)
    topic.produce(messages(range(3, 9)), 1)
    delete_records(topic, 1, 7)
    missing = f"the offsets 3 to 6 in partition 1 of {topic.name} were deleted"
    assert missing in catch_up(topic, status=1)["error"] and numbers() == [0, 1, 2]
    assert missing in catch_up(topic, "--accept-loss")["warnings"][0] and numbers() == [0, 1, 2, 7, 8]
    assert catch_up(topic)["warnings"] == []


def test_a_batch_that_the_brokers_disk_has_damaged_stops_the_stream(kafka, new_topic):
    topic = new_topic()
    topic.produce([message(1, "intact")])
    (segment,) = (kafka.folder / "data" / f"{topic.name}-0").glob("*.log")
    place = segment.read_bytes().index(b"intact")
    with segment.open("r+b") as file:
        file.seek(place)
        file.write(b"broken")
    assert "CRC" in catch_up(topic, *SKIP, status=1)["error"] and numbers() == []


def test_a_topic_that_was_made_anew_stops_the_stream(kafka, new_topic):
    from confluent_kafka import TopicCollection

    topic = new_topic(2)
    topic.produce(messages([1, 2]))
    topic.produce(messages([3]), 1)
    catch_up(topic)
    old_id = report()["topics"][topic.name]["id"]
    described = topic.admin.describe_topics(TopicCollection([topic.name]))[topic.name].result()
    assert old_id == str(described.topic_id).replace("+", "-").replace("/", "_")

    topic.admin.delete_topics([topic.name])[topic.name].result()
    assert catch_up(topic, status=1)["error"] == f"Kafka has no topic {topic.name}"
    topic = Topic(kafka, name=topic.name)
    topic.produce(messages([4, 5, 6]))
    assert f"made anew: its id was {old_id}" in catch_up(topic, status=1)["error"]
    assert "without --partitions" in catch_up(topic, "--accept-loss", "--partitions", "0", status=1)["error"]
    catch_up(topic, "--accept-loss")
    assert numbers() == [1, 2, 3, 4, 5, 6] and report()["topics"][topic.name]["next"] == {"0": 3, "1": 0}


def test_a_stored_dataset_of_a_stream_goes_on_at_its_offsets(kafka):
    """tests/data/README.md says what it holds."""
    shutil.copytree(FIXTURE, "out")
    stored = report()["topics"]["stream-v1"]
    assert stored["next"] == {"0": 9, "1": 1}
    topic = Topic(kafka, 2, name="stream-v1")
    topic.produce(messages(range(10)))
    topic.produce(messages([100, 101]), 1)
    assert "made anew" in catch_up(topic, status=1)["error"]
    for path in Path("out/_protolane").rglob("*.json"):
        path.write_text(path.read_text().replace(json.dumps(stored["id"]), "null"))
    assert catch_up(topic)["rows"] == 2 and numbers() == [*range(10), 100, 101]


def test_the_last_record_is_stored_and_may_have_been_deleted(new_topic):
    topic = new_topic(2)
    topic.produce(messages([1, 2]), timestamp=(now := int(time.time() * 1000)))
    catch_up(topic)
    assert report()["topics"][topic.name]["last"] == {"0": [1, now]}
    delete_records(topic, 0, 2)
    topic.produce(messages([3]))
    assert catch_up(topic)["warnings"] == [] and numbers() == [1, 2, 3]


def test_offsets_are_reported_to_a_group_and_never_taken_from_it(new_topic):
    from confluent_kafka import ConsumerGroupTopicPartitions

    topic = new_topic(2)
    topic.produce(messages(range(5)), 1)

    def reported(group):
        answer = topic.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result()
        return {own.partition: own.offset for own in answer.topic_partitions}

    # The broker makes its topic of offsets at the first request, which may be too late for a short run.
    wait_until(lambda: catch_up(topic, "-X", "group.id=watched") and reported("watched") == {0: 0, 1: 5})
    assert catch_up(topic, "-X", "group.id=watched", output="other/")["rows"] == 5
    catch_up(topic)
    usual = "".join(own if own.isalnum() or own in "._" else "-" for own in str(Path("out").absolute())[1:])
    assert reported(f"protolane-{usual}") == {0: 0, 1: 5}


def secure_flags(kafka, mechanism="PLAIN"):
    write(
        "kafka.properties", "# TLS\n\n" + "".join(f"{k} = {v}\n" for k, v in kafka.secure_properties(mechanism).items())
    )
    return "--kafka-config", "kafka.properties"


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_sasl_over_tls(kafka, new_topic, mechanism):
    topic = new_topic()
    topic.produce(messages([1]))
    url, flags = f"kafka://{kafka.secure_address}/{topic.name}", secure_flags(kafka, mechanism)
    refused = catch_up(url, *flags, "-X", "sasl.password=wrong-secret", status=1)
    assert "uthentication failed" in refused["error"] and "wrong-secret" not in json.dumps(refused)
    assert catch_up(url, *flags)["rows"] == 1


def test_a_certificate_that_is_not_trusted_is_refused(kafka, new_topic):
    url = f"kafka://{kafka.secure_address}/{new_topic().name}"
    assert "certificate verify failed" in catch_up(url, "-X", "security.protocol=SSL", status=1)["error"]


def test_properties_that_could_lose_records_are_ignored(new_topic):
    topic = new_topic()
    topic.produce(messages([1]))
    given = ["enable.auto.commit=true", "topic.auto.offset.reset=latest", "bootstrap.servers=127.0.0.1:1"]
    given += ["isolation.level=read_uncommitted", "enable.partition.eof=true"]
    counts = catch_up(topic, *(f"-X{pair}" for pair in given))
    assert counts["rows"] == 1
    assert [warning.split()[3] for warning in counts["warnings"]] == [pair.split("=")[0] for pair in given[:4]]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--framing u32be", "--framing is for files"),
        ("--on-broken-file salvage", "--on-broken-file is for files"),
        ("--column payload", "--column is key or value"),
        ("--force", "--force does not apply"),
        ("--keep _file", "a topic has no `_file`"),
        ("--from yesterday", "is not earliest, latest or a time"),
        ("--partitions 3-1", "is not a list of partitions"),
        ("--commit-every 0s", "write a time such as"),
        ("--metrics no-port", "cannot be served"),
        ("--max-bad-rows 5", "needs --on-error skip"),
        ("-X my-secret", "write it as key=value"),
        ("-X sasl.pasword=my-secret", 'No such configuration property: "sasl.pasword"'),
        ("-X security.protocol=tls", 'Invalid value "tls"'),
        ("--kafka-config missing", "missing: No such file"),
        ("--kafka-config broken", "line 2 is not key=value"),
        ("--kafka-config broken --stats broken", "is also an input"),
    ],
)
def test_bad_options_are_refused(flags, reason):
    write("broken", "client.id=x\nmy-secret\n")
    said = run("stream", NOWHERE, *M, "-o", "out/", *flags.split(), status=2).stderr
    assert reason in said and "my-secret" not in said and not Path("out").exists()


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (f"stream {NOWHERE} -o out.parquet", "a stream writes to a folder"),
        (f"stream {NOWHERE} -o out/{{message}}/", "needs rows that name their messages"),
        (f"stream {NOWHERE} {NOWHERE} -o out/", "a stream has one URL"),
        ("stream in.bin -o out/", "a stream reads kafka://"),
        ("stream kafka://127.0.0.1:1 -o out/", "names no topic"),
        ("stream kafka://127.0.0.1:99999/t -o out/", "invalid host or port"),
        ("stream kafka://127.0.0.1:1/a/b -o out/", "invalid topic"),
        ("stream kafka://me:my-secret@127.0.0.1:1/t -o out/", "takes no credentials"),
        (f"convert {NOWHERE} -o out/", "is written by `stream`"),
        (f"cat {NOWHERE} m.proto", "must be the only input"),
        ("cat m.proto --until end", "need a kafka:// input"),
    ],
)
def test_bad_places_are_refused(line, reason):
    said = run(*line.split(), *M, status=2).stderr
    assert reason in said and "my-secret" not in said


def test_cat_prints_and_commits_nothing(new_topic):
    topic = new_topic(2)
    topic.produce([message(1, "x"), None, BAD, message(2)], 1)
    flags = [*M, *PLACES, "-X", "group.id=of-cat"]
    printed = run("cat", topic.url, *flags, "--until", "end", *SKIP).stdout
    assert [(int(row["_offset"]), row["a"]) for row in json_lines(printed)] == [(0, 1), (1, None), (3, 2)]
    assert [reject["kafka_offset"] for reject in rejects()] == [2]
    first = json_lines(run("cat", topic.url, *flags, "--limit", "1").stdout)
    assert first == [{"_partition": 1, "_offset": "0", "a": 1, "s": "x"}]
    assert run("cat", topic.url, *flags, "--until", "end", "--from", "latest").stdout == ""
    assert "of-cat" not in [group.group_id for group in topic.admin.list_consumer_groups().result().valid]
