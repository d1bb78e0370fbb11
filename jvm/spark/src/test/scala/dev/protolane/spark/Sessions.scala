package dev.protolane.spark

import java.nio.ByteBuffer
import java.nio.file.{Files, Path}

import dev.protolane.SparkBridge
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

  def isAtLeast(release: String): Boolean = SparkReleases.running >= release

  def schemaFile(name: String): Path = Path.of(getClass.getResource(s"/$name.proto").toURI)

  def descriptorSet(name: String): Array[Byte] = SparkBridge.compile(schemaFile(name).toString, Array.empty)

  lazy val kinds: Array[Byte] = descriptorSet("kinds")

  /** The folders of the public data sets that have records. */
  def corpus: Seq[Path] = {
    val all = Path.of(sys.env("PROTOLANE_CORPUS")).toFile.listFiles.toList.map(_.toPath)
    val sets = all.filter(_.resolve("records.bin").toFile.length > 0)
    require(sets.nonEmpty)
    sets
  }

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
    }.toVector
  }
}
