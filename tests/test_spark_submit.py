"""The jars, as a user submits them with PySpark's `spark-submit`. `mvn -f jvm package` builds them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import compile_proto, load, proto, records
from lake.install import NotInstalled, jar_folder
from lake.minio import NO_CLOUD
from lake.server import CHEAP_JVM
from servers import PATIENCE_SECONDS
from spark_process import SETTINGS

JVM = Path(__file__).resolve().parents[1] / "jvm"
JOB = Path(__file__).resolve().with_name("spark_job.py")
ENVELOPE = bytes.fromhex("00 00000007 00")
SCHEMA = """
message Order {
  enum Status { OPEN = 0; PAID = 1; SHIPPED = 2; }
  message Item { string sku = 1; uint32 quantity = 2; }
  int64 id = 1;
  google.protobuf.Timestamp placed = 2;
  Status status = 3;
  repeated Item items = 4;
}
message Receipt { int64 id = 1; google.protobuf.Timestamp placed = 2; repeated string skus = 3; }
"""


def jar(module):
    found = sorted((JVM / module / "target").glob("protolane*.jar"))
    return str(found[-1]) if found else pytest.skip(f"jvm/{module} has no jar; run `mvn -f jvm package`")


def submit(*arguments, jars):
    """Gives the log."""
    pyspark = pytest.importorskip("pyspark")
    settings = SETTINGS | {"spark.sql.extensions": "dev.protolane.spark.ProtolaneExtensions", "spark.log.level": "WARN"}
    line = [Path(pyspark.__file__).parent / "bin/spark-submit", "--jars", ",".join(jars)]
    line += [f"--conf={key}={value}" for key, value in settings.items()]
    env = {**os.environ, **NO_CLOUD, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_DIRS": str(Path.cwd())}
    env |= {"PYSPARK_PYTHON": sys.executable, "SPARK_HOME": str(Path(pyspark.__file__).parent)}
    env |= {"SPARK_LAUNCHER_OPTS": " ".join(CHEAP_JVM)}
    done = subprocess.run([*line, *arguments], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def run_job(module, *arguments):
    """Gives the job's report and its log."""
    folder = jar_folder("spark-connectors")
    if not folder.is_dir():
        pytest.skip(str(NotInstalled("spark-connectors")))
    log = submit(JOB, *arguments, jars=[jar("core"), jar(module), *map(str, folder.glob("*.jar"))])
    return json.loads(Path("report.json").read_text()), log


@pytest.fixture
def orders():
    proto(SCHEMA)
    order = load(compile_proto(), "Order")
    return [
        order(
            id=number,
            placed={"seconds": 1_700_000_000 + number, "nanos": number % 1000 * 1_000_000},
            status=1 + number % 2,
            items=[{"sku": f"é{number}-{item}", "quantity": item} for item in range(number % 4)],
        )
        for number in range(1, 1001)
    ]


@pytest.fixture
def values(orders):
    """Also stored in orders.parquet, with a bad row and a null."""
    values = [ENVELOPE + order.SerializeToString() for order in orders] + [ENVELOPE + b"\x08", None]
    pq.write_table(pa.table({"key": pa.nulls(len(values), pa.binary()), "value": values}), "orders.parquet")
    return values


def totals(orders):
    return {
        name: sum(own.id for own in orders if own.status == status) for status, name in [(1, "PAID"), (2, "SHIPPED")]
    }


def consume(topic):
    from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

    (count,) = topic.end_offsets()
    consumer = Consumer({**topic.client_properties(), "group.id": "receipts", "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic.name, 0, OFFSET_BEGINNING)])
    values = [message.value() for message in consumer.consume(count, PATIENCE_SECONDS)]
    consumer.close()
    return values


def test_a_job_decodes_and_encodes_natively_from_kafka_to_kafka(orders, values, kafka, new_topic):
    source, target = new_topic(partitions=2), new_topic()
    source.produce(values[:300], partition=0)
    source.produce(values[300:], partition=1)
    report, log = run_job("spark", kafka.address, source.name, target.name)

    assert "stays with Spark" not in log
    assert report["totals"] == totals(orders)
    assert "ProtolaneDecode" in report["batch_plan"]
    assert "ProtolaneDecode" in report["stream_plan"] and "ProtolaneEncode" in report["stream_plan"]
    assert report["batches"] >= 3
    receipt = load("m.desc", "Receipt")
    paid = [own for own in orders if own.status == 1]
    expected = [
        receipt(id=own.id, placed=own.placed.ToDatetime(), skus=[item.sku for item in own.items]) for own in paid
    ]
    assert sorted(consume(target)) == sorted(own.SerializeToString() for own in expected)


def test_the_jar_for_another_spark_says_so_and_changes_nothing(orders, values):
    report, log = run_job("spark-3.5")
    assert "Every query stays with Spark, because this protolane jar is for Spark 3.5" in log
    assert "Protolane" not in report["batch_plan"]
    assert report["totals"] == totals(orders)


def test_the_conversion_job_takes_the_commands_flags(orders):
    for day, part in enumerate([orders[:400], orders[400:]]):
        records([order.SerializeToString() for order in part], f"in/day={day}/orders.bin")
    flags = ["keep=day", "select=id,items", "explode=items", "where=items.quantity > 0", "flatten"]
    job = ["--conf=spark.sql.files.maxPartitionBytes=1k", "--class=dev.protolane.spark.ProtolaneConvert", jar("spark")]
    log = submit(*job, "in", "out", "m.proto", "Order", *flags, jars=[jar("core")])

    expected = [
        {"day": str(int(order.id > 400)), "id": order.id, "items_sku": item.sku, "items_quantity": item.quantity}
        for order in orders
        for item in order.items
        if item.quantity > 0
    ]
    assert f"wrote {len(expected)} rows" in log
    assert len(list(Path("out").glob("*.parquet"))) == 2
    assert pq.read_table("out").sort_by("items_sku").to_pylist() == sorted(expected, key=lambda row: row["items_sku"])
