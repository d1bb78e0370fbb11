package dev.protolane.spark

import java.nio.ByteBuffer
import java.nio.file.{Files, Path}

import dev.protolane.ProtobufSchema
import org.apache.spark.sql.SparkSession

private object Sessions {
  def builder(master: String): SparkSession.Builder = SparkSession.builder().master(master)
    .config("spark.sql.extensions", classOf[ProtolaneExtensions].getName)
    .config("spark.ui.enabled", "false")
    .config("spark.sql.shuffle.partitions", "2")
    .config("spark.sql.warehouse.dir", "target/warehouse")

  def withSetting[T](spark: SparkSession, key: String, value: String)(body: => T): T = {
    spark.conf.set(key, value)
    try body finally spark.conf.unset(key)
  }

  def stock[T](spark: SparkSession)(body: => T): T = withSetting(spark, "spark.protolane.enabled", "false")(body)

  lazy val kinds: Array[Byte] =
    ProtobufSchema.fromFile(Path.of("src/test/resources/kinds.proto")).message("M").build().descriptorSet()

  /** The rows of a file in which each follows its length. */
  def delimited(file: Path): Seq[Array[Byte]] = {
    val bytes = ByteBuffer.wrap(Files.readAllBytes(file))
    def length(): Int = {
      val byte = bytes.get()
      if (byte >= 0) byte.toInt else byte & 0x7f | length() << 7
    }
    Iterator.continually(bytes).takeWhile(_.hasRemaining).map { _ =>
      val row = new Array[Byte](length())
      bytes.get(row)
      row
    }.toSeq
  }
}
