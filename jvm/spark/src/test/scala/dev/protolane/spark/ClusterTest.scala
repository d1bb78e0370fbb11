package dev.protolane.spark

import java.nio.file.{Files, Path}

import scala.collection.JavaConverters._
import scala.util.Try

import dev.protolane.ProtobufSchema
import org.apache.hadoop.mapreduce.TaskAttemptContext
import org.apache.spark.TaskContext
import org.apache.spark.internal.io.FileCommitProtocol.TaskCommitMessage
import org.apache.spark.sql.execution.datasources.SQLHadoopMapReduceCommitProtocol
import org.apache.spark.sql.functions.{col, sum}
import org.apache.spark.sql.protobuf.functions.from_protobuf
import org.junit.jupiter.api.Assertions._
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.io.TempDir

/** Fails the first attempt of one task, after it has written its file. */
class FailingOnce(job: String, path: String, overwrites: Boolean) extends SQLHadoopMapReduceCommitProtocol(job, path,
    overwrites) {
  override def commitTask(attempt: TaskAttemptContext): TaskCommitMessage = {
    if (TaskContext.getPartitionId() == 1 && TaskContext.get().attemptNumber() == 0) {
      Files.createFile(Path.of(path + ".failed"))
      throw new IllegalStateException("this attempt fails")
    }
    super.commitTask(attempt)
  }
}

class ClusterTest {
  @Test def tasksSurviveARetryAndAnUnusableGpu(@TempDir folder: Path): Unit = {
    Files.createDirectories(Path.of(sys.env("SPARK_HOME"), "jars"))
    val (input, output) = (Files.createDirectory(folder.resolve("in")), folder.resolve("out").toString)
    for (file <- 0 until 4) Files.write(input.resolve(s"$file.bin"),
      (0 until 30).flatMap(row => Seq(2, 8, 30 * file + row)).map(_.toByte).toArray)
    // Each task is assigned a GPU that no machine has.
    val gpus = """{"name": "gpu", "addresses": ["61"]}"""
    val discovery = Files.writeString(folder.resolve("gpus.sh"), s"#!/bin/sh\necho '$gpus'")
    assertTrue(discovery.toFile.setExecutable(true))
    val spark = Sessions.builder("local-cluster[2,1,1024]")
      .config("spark.executor.extraClassPath", sys.props("java.class.path"))
      .config("spark.executor.extraJavaOptions", "-XX:TieredStopAtLevel=1")
      .config("spark.sql.files.maxPartitionBytes", "90")
      .config("spark.worker.resource.gpu.amount", "1")
      .config("spark.worker.resource.gpu.discoveryScript", discovery.toString)
      .config("spark.executor.resource.gpu.amount", "1")
      .config("spark.task.resource.gpu.amount", "1")
      .getOrCreate()
    try {
      val schema = ProtobufSchema.fromDescriptorSet(Sessions.kinds).message("M").build()
      val rows = Sessions.withSetting(spark, "spark.sql.sources.commitProtocolClass", classOf[FailingOnce].getName) {
        ProtolaneConvert.convert(spark, input.toString, output, schema, Map("compression" -> "zstd").asJava)
      }
      assertEquals((120L, true), (rows, Files.exists(Path.of(output + ".failed"))))
      spark.conf.set("spark.sql.files.maxPartitionBytes", "128m")
      assertEquals(0 until 120, spark.read.parquet(output).collect().map(_.getInt(0)).sorted.toSeq)
      assertEquals(3, spark.sparkContext.getExecutorMemoryStatus.size, "the driver and two executors")

      def decoded = spark.range(0, 10, 1, 2).selectExpr("unhex(concat('080', id)) as value")
        .select(sum(from_protobuf(col("value"), "M", Sessions.kinds)("a")))
      assertEquals(45L, decoded.head().getLong(0))
      val refusal = Sessions.withSetting(spark, "spark.protolane.device", "gpu")(Try(decoded.head()).failed.get)
      assertTrue(refusal.getMessage.contains("ProtolaneException"), refusal.getMessage)
    } finally spark.stop()
  }
}
