package dev.protolane.spark

import java.nio.file.{Files, Path}
import java.util.HexFormat

import scala.jdk.CollectionConverters._
import scala.util.Try

import com.fasterxml.jackson.databind.ObjectMapper
import org.apache.spark.SparkThrowable
import org.apache.spark.sql.{Column, DataFrame}
import org.apache.spark.sql.catalyst.expressions.{UnsafeProjection, UnsafeRow}
import org.apache.spark.sql.execution.SQLExecution
import org.apache.spark.sql.execution.streaming.runtime.StreamingQueryWrapper
import org.apache.spark.sql.functions._
import org.apache.spark.sql.protobuf.functions.from_protobuf
import org.junit.jupiter.api.{AfterAll, Test, TestInstance}
import org.junit.jupiter.api.Assertions._
import org.junit.jupiter.api.condition.EnabledIfEnvironmentVariable
import org.junit.jupiter.api.io.TempDir

/** Runs each query with the extension and with stock Spark, in one session. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
class DifferentialTest {
  private val spark = Sessions.builder("local[2]").getOrCreate()
  import spark.implicits._

  private val Permissive = Map("mode" -> "PERMISSIVE")

  @AfterAll def stop(): Unit = spark.stop()

  /** An RDD keeps Spark from evaluating the query while it optimizes. */
  private def table(rows: Seq[Array[Byte]]): DataFrame =
    spark.sparkContext.parallelize(rows.zipWithIndex, 2).toDF("value", "n")

  private def hex(rows: String*): DataFrame = table(rows.map(row => HexFormat.of.parseHex(row.replace(" ", ""))))

  private def decode(options: Map[String, String] = Permissive, message: String = "M",
      input: Column = $"value"): Column =
    from_protobuf(input, message, Sessions.kinds, options.asJava)

  /** The types and the bytes of all rows, or the condition of the error. */
  private def outcome(query: DataFrame): Either[String, (String, Seq[String])] = {
    val schema = query.schema
    val rows = Try(SQLExecution.withSQLConfPropagated(query.queryExecution.sparkSession)(
      query.queryExecution.toRdd.mapPartitions { rows =>
      val project = UnsafeProjection.create(schema)
      rows.map(row => HexFormat.of.formatHex(project(row).asInstanceOf[UnsafeRow].getBytes))
    }.collect()))
    rows.toEither.map(rows => (schema.json, rows.toSeq.sorted)).left.map { failure =>
      Iterator.iterate(failure)(_.getCause).takeWhile(_ != null).collectFirst {
        case own: SparkThrowable if own.getCondition != null => own.getCondition
      }.getOrElse(throw failure)
    }
  }

  /** Gives the plan, and the error if there is one. */
  private def compare(query: => DataFrame, isNative: Boolean = true): (String, Option[String]) = {
    val (ours, expected) = (query, Sessions.stock(spark)(outcome(query)))
    val (plan, found) = (ours.queryExecution.executedPlan.toString, outcome(ours))
    assertEquals(isNative, plan.contains("ProtolaneDecode"), plan)
    assertEquals(!isNative,
      ours.queryExecution.optimizedPlan.exists(_.expressions.exists(_.exists(ProtobufCall.isStock))))
    assertEquals(expected.map(_._1), found.map(_._1))
    for (theirs <- expected; own <- found) assertEquals((Nil, Nil),
      (theirs._2.diff(own._2).take(1), own._2.diff(theirs._2).take(1)))
    (plan, found.left.toOption)
  }

  private val Switches = Seq("emit.default.values", "enums.as.ints", "upcast.unsigned.ints",
    "unwrap.primitive.wrapper.types", "convert.any.fields.to.json", "retain.empty.message.types")

  @Test def everyOptionOnRandomAndDamagedRows(): Unit = {
    val all = Switches.map(_ -> "true").toMap
    for ((options, seed) <- (Seq(Map.empty[String, String], all) ++ all.map(Map(_))).zipWithIndex) {
      val rows = table(new RandomRows(seed.toLong).rows(1500))
      assertEquals(None, compare(rows.select($"n", decode(Permissive ++ options)))._2)
    }
    val rows = table(new RandomRows(99).rows(1500))
    assertTrue((100 to 1200).contains(rows.where(decode().isNull).count().toInt), "too few rows are good, or bad")
    compare(rows.select($"n", decode(Permissive + ("RECURSIVE.fields.max.depth" -> "3"), "Tree")))
    Sessions.withSetting(spark, "spark.sql.function.protobufExtensions.enabled",
      "true")(compare(rows.select($"n", decode())))
  }

  @Test def casesThatBrokeOtherTools(): Unit = {
    val rows =
      hex("08", "", "8a01 00", "10 ffffffffffffffffff01", "9a01 00", "5a02 0801 5a02 1002", "5a06 0801 1801 1807",
      "5a05 0801 4201ff", "1b 24", "6202 0801 2801", "7206 0801 12020801 7206 0801 12020802", "7a07 08ff82d1ffaf07",
      "9201 0e 0a08742f4c6567616379 12020807", "5a04 0801 2801")
    for (options <- Seq(Map.empty[String, String], Switches.map(_ -> "true").toMap)) compare(rows.select($"n",
      decode(Permissive ++ options)))
    compare(hex("0800 2007", "0801 2001", "0801 4201ff").select(decode(message = "Legacy")))
  }

  @Test def badRowsFailExactlyWhereSparkEvaluatesThem(): Unit = {
    val (rows, strict) = (hex("0801", "08", "0803"), decode(Map.empty))
    assertTrue(compare(rows.select(strict))._2.exists(_.contains("MALFORMED_PROTOBUF_MESSAGE")))
    assertTrue(compare(rows.select(decode(Map("mode" -> "DROPMALFORMED"))))._2.isDefined)
    assertEquals(None, compare(rows.select(decode(Map("mode" -> "other"))))._2)
    assertEquals(None, compare(rows.select(when($"n" =!= 1, strict("a"))))._2)
    assertEquals(None, compare(rows.where($"n" === 1 || strict("a") > 1))._2)
    assertEquals(None, compare(rows.where($"n" =!= 1 && strict("a") > 1))._2)
    val guarded = hex("0801", "0802").where(strict("a") === 2 && lit(1) / $"n" > 0)
    assertEquals(None, compare(guarded.select($"*"))._2)
    val risky = decode(input = when($"n" === 1, raise_error(lit("no"))).otherwise($"value"))
    assertEquals(None, compare(rows.select(when($"n" =!= 1, risky)), isNative = false)._2)
  }

  @Test def onlyTheFieldsThatAreReadAreBuilt(): Unit = {
    val rows = table(new RandomRows(1).rows(1500))
    val decoded = rows.select($"n", decode().as("m"))
    def built(query: => DataFrame) = "--select=([\\w.]+)".r.findAllMatchIn(compare(query)._1).map(_.group(1)).toSet
    assertEquals(Set("a", "legacy.text"), built(decoded.select($"n", $"m.a", $"m.legacy.text")))
    assertEquals(Set("e", "z"), built(decoded.where($"m.z".isNotNull).groupBy($"m.e").agg(max($"m.z"))))
    assertEquals(Set("a", "many"), built(decoded.select($"m.a", explode($"m.many"))))
    assertEquals(Set("a"), built(rows.where(decode().isNull).select($"n")))
    assertEquals(Set.empty[String], built(decoded.withColumn("a", $"m.a")))
    compare(decoded.select($"m").union(decoded.select($"m")).select($"m.a", $"m.s"))
    compare(decoded.as("l").join(decoded.as("r"), $"l.n" === $"r.n").select($"l.m.a", $"l.m.s", $"r.m.z", $"r.m.u"))
    compare(rows.select(decode(Permissive + ("retain.empty.message.types" -> "true"))("empty")(
      "__dummy_field_in_empty_struct")))
    // A fault in a field that is not read still makes the row bad.
    assertTrue(compare(hex("0801 4201ff").select(decode(Map.empty)("a")))._2.isDefined)
  }

  @Test def sqlClassNamesEnvelopesAndNestedCalls(@TempDir folder: Path): Unit = {
    val set = Files.write(folder.resolve("kinds.desc"), Sessions.kinds)
    hex("0000000007 00 0805 4a020809").write.parquet(folder.resolve("in").toString)
    val rows = spark.read.parquet(folder.resolve("in").toString)
    rows.createOrReplaceTempView("kafka")
    compare(spark.sql(s"select from_protobuf(substring(value, 7, length(value) - 6), 'M', '$set', map()) from kafka"))
    compare(rows.select(decode(input = decode(input = substring($"value", 7, 99))("b"))("a")))
    compare(hex("0a0161",
      "08").select(from_protobuf($"value", "org.sparkproject.spark_protobuf.protobuf.Api", Permissive.asJava)))
    rows.withColumn("day", lit(1)).write.partitionBy("day").parquet(folder.resolve("days").toString)
    val days = spark.read.parquet(folder.resolve("days").toString)
    compare(days.where($"day" === 1 && decode().isNull).select($"n"))
    compare(days.select($"day", decode()("a")).join(spark.range(2).toDF("day"), "day"), isNative = false)
    compare(rows.select(input_file_name(), decode()), isNative = false)
    compare(rows.select(transform(array($"value"), value => decode(input = value))), isNative = false)
    compare(rows.select(decode(Permissive + ("unheard.of" -> "1"))), isNative = false)
  }

  @Test def streamingQueriesRunNatively(@TempDir folder: Path): Unit = {
    val rows = table(new RandomRows(2).rows(300))
    rows.write.parquet(folder.resolve("in").toString)
    val stream = spark.readStream.schema(rows.schema).parquet(folder.resolve("in").toString).select($"n", decode()("s"))
    val query = stream.writeStream.format("memory").queryName("streamed").start()
    query.processAllAvailable()
    assertTrue(query.asInstanceOf[StreamingQueryWrapper].explainInternal(extended = false).contains("ProtolaneDecode"))
    query.stop()
    assertEquals(Sessions.stock(spark)(rows.select($"n", decode()("s")).collect().toSet),
      spark.table("streamed").collect().toSet)
  }

  @EnabledIfEnvironmentVariable(named = "PROTOLANE_CORPUS", matches = ".+")
  @Test def publicData(): Unit = {
    val sets = Files.list(Path.of(sys.env("PROTOLANE_CORPUS"))).iterator.asScala.filter(set =>
      set.resolve("records.bin").toFile.length > 0).toSeq
    assertTrue(sets.nonEmpty)
    for (set <- sets) {
      val message = new ObjectMapper().readTree(set.resolve("meta.json").toFile).get("message").asText
      val (records, random) = (Sessions.delimited(set.resolve("records.bin")), new RandomRows(3))
      val options = (Permissive + ("recursive.fields.max.depth" -> "2")).asJava
      val call = from_protobuf($"value", message, Files.readAllBytes(set.resolve("schema.desc")), options)
      val rows = table(records ++ records.take(500).map(random.damaged))
      assertEquals(None, compare(rows.select($"n", call))._2, set.toString)
    }
  }

  @Test def tasksFollowSparksGpuAssignment(): Unit = assertEquals(
    Seq("gpu:3", "gpu:3", "cpu", "cpu", "gpu:0"),
    Seq("auto" -> Some("3"), "gpu" -> Some("3"), "cpu" -> Some("3"), "auto" -> None,
      "gpu" -> None).map((Devices.resolve _).tupled))
}
