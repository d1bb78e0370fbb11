package dev.protolane.spark

import java.io.ByteArrayOutputStream
import java.nio.file.{Files, Path}

import scala.collection.JavaConverters._

import com.fasterxml.jackson.databind.ObjectMapper
import org.apache.spark.sql.DataFrame
import org.apache.spark.sql.functions._
import org.apache.spark.sql.protobuf.functions.from_protobuf
import org.junit.jupiter.api.Assertions._
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.condition.EnabledIfEnvironmentVariable
import org.junit.jupiter.api.io.TempDir

/** `from_protobuf`, against that of the Spark release on the class path. */
class DifferentialTest extends Comparison("ProtolaneDecode") {
  import spark.implicits._

  private val LaterSwitches =
    Seq("upcast.unsigned.ints", "unwrap.primitive.wrapper.types", "retain.empty.message.types")
  private val Switches = Seq("emit.default.values", "enums.as.ints", "convert.any.fields.to.json") ++
    LaterSwitches.filter(_ => Sessions.isAtLeast("4.0"))

  @Test def everyOptionOnRandomAndDamagedRows(): Unit = {
    val all = Switches.map(_ -> "true").toMap
    for ((options, seed) <- (Seq(Map.empty[String, String], all) ++ all.map(Map(_))).zipWithIndex) {
      val rows = table(new RandomRows(seed.toLong).rows(1500))
      assertEquals(None, compare(rows.select($"n", decode(Permissive ++ options)))._2)
    }
    val rows = table(new RandomRows(99).rows(1500))
    assertTrue((100 to 1200).contains(rows.where(decode().isNull).count().toInt), "too few rows are good, or bad")
    compare(rows.select($"n", decode(Permissive + ("RECURSIVE.fields.max.depth" -> "3"), "Tree")))
    // Before Spark 4.2 this setting means nothing.
    Sessions.withSetting(spark, Extensions, "true")(compare(rows.select($"n", decode())))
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
    val retaining = decode(Permissive + ("retain.empty.message.types" -> "true"))
    if (Sessions.isAtLeast("4.0")) compare(rows.select(retaining("empty")("__dummy_field_in_empty_struct")))
    else compare(rows.select(retaining), isNative = false)
    // A fault in a field that is not read still makes the row bad.
    assertTrue(compare(hex("0801 4201ff").select(decode(Map.empty)("a")))._2.isDefined)
  }

  @Test def sqlClassNamesEnvelopesAndNestedCalls(@TempDir folder: Path): Unit = {
    val set = Files.write(folder.resolve("kinds.desc"), Sessions.kinds)
    hex("0000000007 00 0805 4a020809").write.parquet(folder.resolve("in").toString)
    val rows = spark.read.parquet(folder.resolve("in").toString)
    rows.createOrReplaceTempView("kafka")
    if (Sessions.isAtLeast("4.0")) {
      compare(spark.sql(s"select from_protobuf(substring(value, 7, length(value) - 6), 'M', '$set', map()) from kafka"))
    }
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
    val plan = new ByteArrayOutputStream
    Console.withOut(plan)(query.explain())
    assertTrue(plan.toString.contains("ProtolaneDecode"))
    query.stop()
    assertEquals(Sessions.stock(spark)(rows.select($"n", decode()("s")).collect().toSet),
      spark.table("streamed").collect().toSet)
  }

  @EnabledIfEnvironmentVariable(named = "PROTOLANE_CORPUS", matches = ".+")
  @Test def publicData(): Unit = {
    for (set <- Sessions.corpus) {
      val message = new ObjectMapper().readTree(set.resolve("meta.json").toFile).get("message").asText
      val (records, random) = (Sessions.delimited(set.resolve("records.bin")), new RandomRows(3))
      val options = (Permissive + ("recursive.fields.max.depth" -> "2")).asJava
      val call = from_protobuf($"value", message, Files.readAllBytes(set.resolve("schema.desc")), options)
      val rows = table(records ++ records.take(500).map(random.damaged))
      assertEquals(None, compare(rows.select($"n", call))._2, set.toString)
    }
  }

  @Test def callsAboveAnAggregationStayWithSpark(): Unit = {
    val rows = hex("0801", "0801", "0802")
    compare(rows.groupBy($"value").count().select(decode()("a"), $"count"), isNative = false)
    compare(rows.groupBy(decode()("a")).count())
  }

  @Test def wideStructsAreReadInPlace(): Unit = Sessions.withSetting(spark, "spark.sql.codegen.maxFields", "4") {
    def inPlace(query: => DataFrame): Option[String] = {
      val (plan, error) = compare(query)
      assertTrue(plan.contains("ProtolaneRows"), plan)
      error
    }
    val rows = table(new RandomRows(4).rows(1500))
    val decoded = rows.select($"n", decode().as("m"))
    assertEquals(None, inPlace(decoded.select("m.*")))
    val leaves =
      Seq("a", "z", "f", "s", "legacy.id", "legacy.count", "chosen.id", "at", "many").map(name => col(s"m.$name"))
    assertEquals(None, inPlace(decoded.groupBy($"n" % 7).agg(count($"m"), leaves.map(own => sum(hash(own))): _*)))
    assertEquals(None, inPlace(decoded.agg(count($"m.u"), leaves.flatMap(own => Seq(count(own), sum(hash(own)))): _*)))
    assertEquals(None, inPlace(decoded.groupBy($"m.e").agg(count($"m.legacy"), count($"m.legacy.id"))))
    assertEquals(None, inPlace(decoded.where($"m.a" > 0 || hash($"m.many", $"m.legacy") > 0).select($"n")))
    val strict = hex("0801", "08").select(decode(Map.empty).as("m"))
    assertTrue(inPlace(strict.agg(count($"m.a"), count($"m.many"))).exists(_.contains("MALFORMED_PROTOBUF_MESSAGE")))
    // Spark interprets these.
    assertEquals(None, compare(decoded.select($"m", transform($"m.many", item => item("one"))))._2)
    Sessions.withSetting(spark, "spark.sql.codegen.factoryMode", "NO_CODEGEN")(compare(decoded.select("m.*")))
  }

  @Test def editionsFollowJavasFeatures(): Unit = {
    val rows = hex("0807", "1007", "1a01ff", "2201ff", "2a02 0807", "2a04 0801 0807", "2a03 1201ff", "2a04 1a020007",
      "2a06 2204 0801 1007", "2a02 2807")
    val call = from_protobuf($"value", "Edition", Sessions.descriptorSet("edition"), Permissive.asJava)
    // Spark 3.5 reads an edition as proto2.
    assertEquals(None, compare(rows.select($"n", call), isNative = Sessions.isAtLeast("4.0"))._2)
  }
}
