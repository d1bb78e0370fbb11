"""A user's PySpark job, which knows nothing of protolane. test_spark_submit.py submits it, and reads report.json.

With no arguments it decodes orders.parquet. With a broker and two topics, it also streams from one to the other.
"""

import contextlib
import io
import json
import sys
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f
from pyspark.sql.protobuf.functions import from_protobuf, to_protobuf

TYPES = Path("m.desc").read_bytes()


def orders(rows: DataFrame) -> DataFrame:
    """The good ones among the rows, which have Confluent's envelope."""
    order = from_protobuf(
        f.expr("substring(value, 7)"), "Order", binaryDescriptorSet=TYPES, options={"mode": "PERMISSIVE"}
    )
    return rows.select("key", order.alias("order")).where("order is not null")


def batch(spark: SparkSession) -> dict[str, object]:
    totals = orders(spark.read.parquet("orders.parquet")).groupBy("order.status").agg(f.sum("order.id"))
    with contextlib.redirect_stdout(io.StringIO()) as plan:
        totals.explain()
    return {"totals": {status: total for status, total in totals.collect()}, "batch_plan": plan.getvalue()}


def stream(spark: SparkSession, broker: str, source: str, target: str) -> dict[str, object]:
    kafka = {"kafka.bootstrap.servers": broker}
    reader = spark.readStream.format("kafka").options(**kafka, startingOffsets="earliest", maxOffsetsPerTrigger=400)
    paid = orders(reader.option("subscribe", source).load()).where("order.status = 'PAID'")
    receipt = f.struct("order.id", "order.placed", f.col("order.items.sku").alias("skus"))
    receipts = paid.select("key", to_protobuf(receipt, "Receipt", binaryDescriptorSet=TYPES).alias("value"))
    writer = receipts.writeStream.format("kafka").options(**kafka, topic=target, checkpointLocation="checkpoint")
    query = writer.trigger(availableNow=True).start()
    query.awaitTermination()
    with contextlib.redirect_stdout(io.StringIO()) as plan:
        query.explain()
    return {"stream_plan": plan.getvalue(), "batches": len(query.recentProgress)}


def main() -> None:
    spark = SparkSession.builder.getOrCreate()
    report = batch(spark)
    if sys.argv[1:]:
        report |= stream(spark, *sys.argv[1:])
    Path("report.json").write_text(json.dumps(report))
    spark.stop()


if __name__ == "__main__":
    main()
