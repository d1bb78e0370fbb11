package dev.protolane.spark

import java.net.URI
import java.nio.file.{Files, Path}
import java.util.HexFormat

import scala.collection.JavaConverters._
import scala.util.Try

import org.apache.hadoop.fs.RawLocalFileSystem
import org.junit.jupiter.api.{AfterAll, Test, TestInstance}
import org.junit.jupiter.api.Assertions._
import org.junit.jupiter.api.io.TempDir

/** Local files under another scheme, which the job must treat as it treats HDFS. */
class DistantFileSystem extends RawLocalFileSystem {
  override def getUri: URI = URI.create("distant:///")
}

/** Each file here is a task of its own. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
class ConvertTest {
  private val spark = Sessions.builder("local[2]")
    .config("spark.hadoop.fs.distant.impl", classOf[DistantFileSystem].getName)
    .getOrCreate()
  private val Kinds = Seq(s"schema=${Sessions.schemaFile("kinds")}", "message=M")

  @AfterAll def stop(): Unit = spark.stop()

  private def write(folder: Path, files: (String, String)*): Unit = for ((name, text) <- files) {
    val file = folder.resolve("in").resolve(name)
    Files.createDirectories(file.getParent)
    Files.write(file, if (name.endsWith(".bin")) HexFormat.of.parseHex(text.replace(" ", "")) else text.getBytes)
  }

  /** The rows as JSON, or the error. */
  private def convert(folder: Path, flags: Seq[String], scheme: String = ""): Either[String, Seq[String]] = {
    val output = Files.createTempDirectory(folder, "out").resolve("out")
    val count = Sessions.withSetting(spark, "spark.sql.files.maxPartitionBytes", "1") {
      Try(ProtolaneConvert.convert(spark, s"$scheme${folder.resolve("in")}", output.toString, flags.asJava))
    }
    assertEquals(count.isSuccess, Files.exists(output))
    count.toEither.left.map(_.getMessage).map { count =>
      val rows = spark.read.parquet(output.toString).toJSON.collect().toList.sorted.map(_.replace("\"", ""))
      assertEquals(count, rows.size.toLong)
      rows
    }
  }

  private def assertRefused(text: String, outcome: Either[String, Seq[String]]): Unit =
    assertTrue(outcome.left.exists(_.contains(text)), outcome.toString)

  @Test def inputsAreFoundReadAndShaped(@TempDir folder: Path): Unit = {
    write(folder, "day=1/a.txt" -> "08014a01ab52020102\n0800520103\n", "day=2/b.txt" -> "0802520104\n",
      "day=2/notes.md" -> "no", "staging/c.txt" -> "no")
    val flags = Kinds ++ Seq("framing=hex", "exclude-files=*.md", "--exclude-files=*/staging/*", "select=a,b,packed",
      "as=a=date", "as=b=hex", "explode=packed", "where=packed <> 3", "--flatten")
    val rows = Seq("{day:1,_row:0,a:1970-01-02,b:ab,packed:1}", "{day:1,_row:0,a:1970-01-02,b:ab,packed:2}",
      "{day:2,_row:0,a:1970-01-03,b:,packed:4}")
    for (scheme <- Seq("", "distant:")) assertEquals(Right(rows), convert(folder, flags :+ "keep=day,_row", scheme))
    assertTrue(convert(folder, flags :+ "keep=_file").exists(_.head.startsWith(s"{_file:$folder/in/day=1/a.txt,")))
    assertRefused("not local", convert(folder, flags :+ "keep=_file", "distant:"))
    assertEquals(Right(Seq(rows(0), rows(2))), convert(folder, flags ++ Seq("keep=day,_row", "limit=1")))
  }

  @Test def tablesAndRegistriesAreRead(@TempDir folder: Path): Unit = {
    val registry = Files.createDirectory(folder.resolve("registry"))
    Files.writeString(registry.resolve("7.proto"), "syntax = 'proto3'; message Event { int32 a = 1; }")
    write(folder, "a.csv" -> "id,value\nx,0000000007000801\n", "b.csv" -> "id,value\ny,0000000007000802\n")
    val flags = Seq(s"registry=$registry", "column=value", "column-encoding=hex", "keep=id")
    assertEquals(Right(Seq("{id:x,a:1}", "{id:y,a:2}")), convert(folder, flags))
  }

  @Test def badRowsAreCountedOverAllTasks(@TempDir folder: Path): Unit = {
    write(folder, "a.bin" -> "02 0801 01 08", "b.bin" -> "01 08 02 0802 7f 08")
    val flags = Kinds ++ Seq("select=a", "framing=delimited", "on-error=skip", "on-broken-file=salvage")
    assertEquals(Right(Seq("{a:1}", "{a:2}")), convert(folder, flags :+ "max-bad-rows=2"))
    assertRefused("2 rows are bad", convert(folder, flags :+ "max-bad-rows=1"))
  }

  @Test def tasksMustAgreeOnTheColumns(@TempDir folder: Path): Unit = {
    write(folder, "a.bin" -> "08 7206 0801 12020805", "b.bin" -> "08 7206 0802 12020806")
    val flags = Kinds :+ "select=by_key.value.id"
    assertRefused("different columns", convert(folder, flags :+ "pivot=by_key"))
    val rows = Seq("{by_key:{1:{id:5},_rest:{}}}", "{by_key:{_rest:{2:{id:6}}}}")
    assertEquals(Right(rows), convert(folder, flags :+ "pivot=by_key=1"))
  }

  @Test def aPresetNeedsNoSchemaAndAnEmptyFolderNoRows(@TempDir folder: Path): Unit = {
    Files.createDirectory(folder.resolve("in"))
    assertEquals(Right(Nil), convert(folder, Kinds :+ "select=a"))
    write(folder, "a.bin" -> "0e 0a0c 0a0a 0a0178 1205 1a03 0a0107")
    assertEquals(Right(Seq("{x:[7]}")), convert(folder, Seq("preset=tf-example", "framing=delimited", "select=x")))
  }
}
