package dev.protolane.spark

import java.nio.file.{Files, Path}

import org.apache.spark.sql.{Column, DataFrame}
import org.apache.spark.sql.functions._
import org.apache.spark.sql.protobuf.functions.from_protobuf
import org.apache.spark.sql.types._
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.io.TempDir

/** Not run with the tests. docs/benchmarks.md has its command. */
class QueryBenchmark {
  @Test def decodeAndAggregate(@TempDir folder: Path): Unit = {
    val (spark, data) = (Sessions.builder("local[2]").getOrCreate(), Path.of(sys.props("workloads")))
    import spark.implicits._
    def seconds(query: => DataFrame): Double = Seq.fill(4) {
      val started = System.nanoTime()
      query.collect()
      (System.nanoTime() - started) / 1e9
    }.tail.sorted.apply(1)

    for ((name, message, copies) <- Seq(("flat", "Flat", 8), ("wide", "Wide", 6))) {
      val stored = folder.resolve(name).toString
      val rows = spark.sparkContext.parallelize(Sessions.delimited(data.resolve(s"$name.bin")),
        2).flatMap(Seq.fill(copies)(_))
      rows.toDF("value").write.option("compression", "none").option("parquet.enable.dictionary",
        "false").parquet(stored)
      val set = Files.readAllBytes(data.resolve(s"$name.desc"))
      val decoded = spark.read.parquet(stored).select(from_protobuf($"value", message, set).as("m"))
      val fields = decoded.select("m.*").schema.toSeq
      for ((reads, own) <- Seq("all columns" -> fields,
        "three" -> fields.filter(_.dataType.isInstanceOf[NumericType]).take(3))) {
        def query = decoded.select(own.map(field => aggregate(col(s"m.${field.name}"), field.dataType)): _*)
        val (theirs, ours) = (Sessions.stock(spark)(seconds(query)), seconds(query))
        println(f"| $name | $reads | $theirs%.2f s | $ours%.2f s | ${theirs / ours}%.1f |")
      }
    }
    spark.stop()
  }

  /** Reads every value of a column, down to its leaves. */
  private def aggregate(column: Column, dataType: DataType): Column = dataType match {
    case _: NumericType => sum(column.cast(DoubleType))
    case _ => max(hash(column))
  }
}
