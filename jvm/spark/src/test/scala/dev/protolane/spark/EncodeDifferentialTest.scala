package dev.protolane.spark

import java.nio.file.{Files, Path}

import scala.collection.JavaConverters._

import com.fasterxml.jackson.databind.ObjectMapper
import org.apache.spark.sql.{Column, DataFrame}
import org.apache.spark.sql.functions._
import org.apache.spark.sql.protobuf.functions.{from_protobuf, to_protobuf}
import org.junit.jupiter.api.Assertions._
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.condition.EnabledIfEnvironmentVariable
import org.junit.jupiter.api.io.TempDir

/** `to_protobuf`, against that of the Spark release on the class path. */
class EncodeDifferentialTest extends Comparison("ProtolaneEncode") {
  import spark.implicits._

  private val written = Sessions.descriptorSet("written")

  private def encode(input: Column, message: String = "M"): Column = to_protobuf(input, message, Sessions.kinds)

  private def write(input: Column): Column = to_protobuf(input, "Written", written)

  /** The query's rows, as the rows of a source that Spark cannot look into. */
  private def stored(query: => DataFrame): DataFrame = Sessions.stock(spark)(query.localCheckpoint())

  /** A row for each tuple of SQL expressions, with its number `n`. */
  private def values(columns: String, rows: String*): DataFrame = {
    val numbered = rows.zipWithIndex.map { case (row, n) => s"($n, $row)" }
    stored(spark.sql(s"select * from values ${numbered.mkString(", ")} as t(n, $columns)"))
  }

  private def fields(rows: DataFrame): Column = struct(rows.columns.toList.filter(_ != "n").map(col): _*)

  /** Compares a query that must succeed, and counts the rows that Spark's own code encoded in it. */
  private def unusualRows(query: => DataFrame): Long = {
    val ours = query
    assertEquals(None, compareWith(ours, query, isNative = true)._2)
    val nodes = ours.queryExecution.executedPlan.collect { case node: ProtolaneEncodeExec => node }
    nodes.map(_.metrics("numUnusualRows").value).sum
  }

  private def unusualRowsOf(rows: DataFrame): Long = unusualRows(rows.select($"n", write(fields(rows))))

  @Test def whatEveryOptionDecodes(@TempDir folder: Path): Unit = {
    val later = Seq("upcast.unsigned.ints", "unwrap.primitive.wrapper.types").filter(_ => Sessions.isAtLeast("4.0"))
    // Spark does not take back a wrapper that is both upcast and unwrapped.
    val choices = Seq(later.take(1), Seq("emit.default.values", "enums.as.ints") ++ later.drop(1))
    for ((switches, seed) <- choices.zipWithIndex) {
      val decoded = table(new RandomRows(seed.toLong).rows(1500))
        .select($"n", decode(Permissive ++ switches.map(_ -> "true")).as("m"))
      // Spark fails on the others.
      val rows = stored(decoded.where(coalesce($"m.e".cast("string").isin("ZERO", "ONE", "0", "1"), lit(true)) &&
        coalesce($"m.u" <= Long.MaxValue, lit(true))))
      assertEquals(0L, unusualRows(rows.select($"n", encode($"m"))))
      val path = folder.resolve(s"$seed").toString
      rows.select($"n", $"m", $"m.*").write.parquet(path)
      val columns = spark.read.parquet(path)
      Sessions.withSetting(spark, "spark.sql.parquet.columnarReaderBatchSize", "100") {
        assertEquals(0L, unusualRows(columns.select($"n", encode($"m"))))
        assertEquals(0L, unusualRows(columns.select($"n", encode(fields(columns.drop("m"))))))
      }
    }
  }

  @Test def zerosAndExtremes(): Unit = {
    assertEquals(0L, unusualRowsOf(values("SMALL, unsigned, day, stamp, ratio, raw, text, texts, names, raws",
      "0y, 0, date'1970-01-01', 0L, 0d, x'', '', array(''), array('NOTHING', 'UNO'), map('', x'')",
      "-128y, -1, date'1969-12-31', -1L, double('-0.0'), x'00', '\u6771', array(), array(), map()",
      "1y, 1, null, null, double('nan'), null, repeat('long', 99), null, null, null")))
    assertEquals(0L, unusualRowsOf(values("times, span",
      "array(timestamp_micros(0), timestamp_micros(-1), timestamp_micros(-1500001)), interval '-0.000001' second",
      "array(timestamp_micros(1700000000123456)), interval '-3 04:05:06.789012' day to second",
      "array(timestamp_micros(-9223372036854775807)), interval '106751991 04:00:54.775807' day to second",
      "null, interval '0' day")))
    assertEquals(0L, unusualRowsOf(values("span", "interval '90' minute")))
  }

  @Test def intervalsThatHoldMoreThanTheirType(@TempDir folder: Path): Unit = for (last <- Seq("day", "minute")) {
    val spans = values("span", "interval '1 02:03:04.5' day to second", "interval '-1 02:03:04.5' day to second")
    val path = folder.resolve(last).toString
    spans.write.parquet(path)
    // A cast would cut them.
    val rows = spark.read.schema(s"n int, span interval $last").parquet(path)
    assertEquals(0L, unusualRowsOf(rows))
  }

  @Test def typesThatSpark4Added(): Unit = {
    val wrapped = values("a, b, c, d, e, f, g, h, unsigned, large",
      "false, 0, 0L, 0L, 0f, 0d, '', array(x''), 4294967296L, cast(0 as decimal(20, 0))",
      "true, -1, -1L, -1L, float('-0.0'), 1d, 'a', array(x'ff'), -1L, cast(-1 as decimal(20, 0))")
    if (Sessions.isAtLeast("4.0")) {
      assertEquals(0L, unusualRowsOf(wrapped))
      val large = values("large", "cast(18446744073709551615 as decimal(20, 0))")
      assertTrue(compare(large.select(write(fields(large))))._2.exists(_.contains("ArithmeticException")))
    } else assertTrue(compare(wrapped.select(write(fields(wrapped))), isNative = false)._2.isDefined)
  }

  @Test def rowsThatSparkAltersAreLeftToIt(@TempDir folder: Path): Unit = {
    val rows = values("aliased, text, right, left, raws",
      "'NONE', 'a', 'b', null, null",
      "'NOTHING', null, null, null, null",
      "'UNO', cast(x'c3' as string), null, null, null",
      "'ONE', cast(x'a9' as string), null, null, null",
      "null, null, 'b', 1, null",
      "null, null, null, 0, map('a', cast(null as binary))")
    val path = folder.resolve("rows").toString
    rows.write.parquet(path)
    Sessions.withSetting(spark, "spark.sql.inMemoryColumnarStorage.batchSize", "2") {
      assertEquals(5L, unusualRowsOf(rows))
    }
    Sessions.withSetting(spark, "spark.sql.parquet.columnarReaderBatchSize", "2") {
      assertEquals(5L, unusualRowsOf(spark.read.parquet(path)))
    }
    val required = values("id, count", "1L, 0", "null, 0")
    assertEquals(1L, unusualRows(required.select($"n", encode(fields(required), "Legacy"))))
  }

  @Test def rowsFailExactlyWhereSparkEvaluatesThem(): Unit = {
    for (rows <- Seq(values("aliased", "'ONE'", "'TWO'"), values("aliased", "1", "2"),
      values("texts", "array('a')", "array('a', null)"))) {
      assertTrue(compare(rows.select(write(fields(rows))))._2.isDefined)
      assertEquals(None, compare(rows.select(when($"n" === 0, write(fields(rows)))))._2)
      assertEquals(None, compare(rows.where($"n" === 1 || length(write(fields(rows))) > 0))._2)
    }
  }

  @Test def callsThatSparkRefusesStayWithIt(): Unit = {
    val rows = values("text", "'a'")
    for (input <- Seq(struct($"text".as("absent")), struct($"text".as("small")), struct($"text".as("texts")))) {
      assertTrue(compare(rows.select(write(input)), isNative = false)._2.isDefined)
    }
    assertEquals(None, compare(rows.select(write(struct($"text", lit(null).as("raw")))), isNative = false)._2)
    assertEquals(None, compare(rows.groupBy($"text").count().select(write(struct($"text"))), isNative = false)._2)
  }

  @Test def computedFieldsEnvelopesAndRoundTrips(): Unit = {
    val rows = hex("0801 4201 61", "0802 5a04 0801 2805", "")
    val computed = write(struct(($"n" * 2).as("small"), lit("a").as("text"), $"value".as("raw")))
    assertEquals(None, compare(rows.select($"value", concat(lit(Array[Byte](0, 7)), computed)))._2)
    assertEquals(None, compare(rows.agg(sum(length(write(struct($"n".as("small")))))))._2)
    assertEquals(None, compare(rows.select(explode(array(write(struct($"value".as("raw"))))), $"n"))._2)
    assertEquals(None, compare(rows.select(decode(input = encode(decode(Map.empty)))("s")))._2)
    assertEquals(None, compare(rows.select(decode().as("m")).select($"m.s", encode(struct($"m.a", $"m.legacy"))))._2)
    Sessions.withSetting(spark, Extensions, "true")(assertEquals(None, compare(rows.select(encode(decode())))._2))
    val named = to_protobuf(struct($"n".as("value")), "org.sparkproject.spark_protobuf.protobuf.Int32Value")
    assertEquals(None, compare(rows.select(named))._2)
  }

  @Test def editions(): Unit = {
    val rows = values("inner, delimited", "named_struct('implicit', 0, 'many', array(0, 1)), named_struct('closed', 0)")
    val call = to_protobuf(fields(rows), "Edition", Sessions.descriptorSet("edition"))
    assertEquals(None, compare(rows.select(call), isNative = Sessions.isAtLeast("4.0"))._2)
  }

  @EnabledIfEnvironmentVariable(named = "PROTOLANE_CORPUS", matches = ".+")
  @Test def publicData(): Unit = for (set <- Sessions.corpus) {
    val message = new ObjectMapper().readTree(set.resolve("meta.json").toFile).get("message").asText
    val types = Files.readAllBytes(set.resolve("schema.desc"))
    val decoded = from_protobuf($"value", message, types, (Permissive + ("recursive.fields.max.depth" -> "2")).asJava)
    val rows = table(Sessions.delimited(set.resolve("records.bin")).take(200))
    assertEquals(None, compare(rows.select($"n", to_protobuf(decoded, message, types)))._2, set.toString)
  }
}
