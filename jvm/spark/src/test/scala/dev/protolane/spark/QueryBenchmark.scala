package dev.protolane.spark

import java.lang.management.ManagementFactory
import java.nio.file.{Files, Path}

import com.sun.management.OperatingSystemMXBean
import org.apache.spark.sql.{Column, DataFrame}
import org.apache.spark.sql.functions._
import org.apache.spark.sql.protobuf.functions.{from_protobuf, to_protobuf}
import org.apache.spark.sql.types._
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.io.TempDir

/** Not run with the tests. docs/benchmarks.md has its command. `-Donly=REGEX` chooses queries by their names. */
class QueryBenchmark {
  private val spark = Sessions.builder("local[2]").getOrCreate()
  private val system = ManagementFactory.getPlatformMXBean(classOf[OperatingSystemMXBean])
  import spark.implicits._

  @Test def decodeAndEncode(@TempDir folder: Path): Unit = {
    val data = Path.of(sys.props("workloads"))
    for ((name, message, copies) <- Seq(("flat", "Flat", 8), ("wide", "Wide", 6))) {
      val set = Files.readAllBytes(data.resolve(s"$name.desc"))
      lazy val decoded = {
        val stored = folder.resolve(name).toString
        val rows = spark.sparkContext.parallelize(Sessions.delimited(data.resolve(s"$name.bin")), 2)
        val writer = rows.flatMap(Seq.fill(copies)(_)).toDF("value").write
        writer.option("compression", "none").option("parquet.enable.dictionary", "false").parquet(stored)
        spark.read.parquet(stored).select(from_protobuf($"value", message, set).as("m"))
      }
      lazy val fields = decoded.select("m.*").schema.toList
      def read(own: Seq[StructField]) =
        decoded.select(own.map(field => aggregate(col(s"m.${field.name}"), field.dataType)): _*)
      compare(s"$name, all columns")(read(fields))
      compare(s"$name, three")(read(fields.filter(_.dataType.isInstanceOf[NumericType]).take(3)))

      lazy val columns = {
        val stored = folder.resolve(s"$name-columns").toString
        decoded.select("m.*").write.option("compression", "none").parquet(stored)
        spark.read.parquet(stored)
      }
      compare(s"$name, to_protobuf")(columns.select(aggregate(to_protobuf(struct($"*"), message, set), BinaryType)))
    }
    spark.stop()
  }

  private def compare(name: String)(query: => DataFrame): Unit = if (name.matches(sys.props.getOrElse("only", ".*"))) {
    val (theirs, theirCpu, expected) = Sessions.stock(spark)(measure(query))
    val (ours, ourCpu, found) = measure(query)
    assertEquals(expected, found)
    println(f"| $name | $theirs%.2f s | $ours%.2f s | ${theirs / ours}%.1f | CPU: $theirCpu%.2f s, $ourCpu%.2f s |")
  }

  /** The median seconds and CPU seconds of three runs after a warm-up, and the result. */
  private def measure(query: => DataFrame): (Double, Double, String) = {
    val result = query.collect().mkString
    val runs = Seq.fill(3) {
      val (started, cpu) = (System.nanoTime(), system.getProcessCpuTime)
      query.collect()
      ((System.nanoTime() - started) / 1e9, (system.getProcessCpuTime - cpu) / 1e9)
    }
    (runs.map(_._1).sortWith(_ < _).apply(1), runs.map(_._2).sortWith(_ < _).apply(1), result)
  }

  /** Reads every value of a column, down to its leaves. */
  private def aggregate(column: Column, dataType: DataType): Column = dataType match {
    case _: NumericType => sum(column.cast(DoubleType))
    case _ => max(hash(column))
  }
}
