package dev.protolane.spark

import java.io.File
import java.util.UUID

import scala.collection.JavaConverters._
import scala.util.Try

import dev.protolane.{ProtobufSchema, SparkBridge}
import org.apache.hadoop.fs.{FileAlreadyExistsException, Path}
import org.apache.hadoop.mapreduce.Job
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat
import org.apache.spark.internal.io.FileCommitProtocol
import org.apache.spark.network.util.JavaUtils
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.internal.SQLConf
import org.apache.spark.util.SerializableConfiguration
import org.slf4j.LoggerFactory

/** Converts a folder of record files to a Parquet dataset. Each task runs the native pipeline on some of the files. */
object ProtolaneConvert {
  /** A task takes files until it has this many bytes. A file is never split. */
  private val TaskBytes = "spark.sql.files.maxPartitionBytes"
  private val Refused = Map(
    "rejects" -> "tasks cannot share a file of rejects",
    "append" -> "the job writes a new folder",
    "partition-by" -> "each task writes one file",
    "file-size" -> s"each task writes one file; set $TaskBytes")

  /** For `spark-submit`: `INPUT OUTPUT [SCHEMA MESSAGE] [flag=value ...]`. */
  def main(arguments: Array[String]): Unit = {
    def isFlag(text: String) = (text.startsWith("--") || text.contains("=")) && !new File(text).exists
    val flags = arguments.toList.drop(2) match {
      case schema :: message :: others if !isFlag(schema) => s"schema=$schema" :: s"message=$message" :: others
      case all @ first :: _ if isFlag(first) => all
      case _ => throw new IllegalArgumentException("usage: INPUT OUTPUT [SCHEMA MESSAGE] [flag=value ...]")
    }
    val spark = SparkSession.builder().appName("protolane convert").getOrCreate()
    try println(s"wrote ${convert(spark, arguments(0), arguments(1), flags.asJava)} rows") finally spark.stop()
  }

  /**
   * Returns the count of rows. `output` must not exist. A task that is retried neither loses nor repeats rows.
   *
   * @param options the command's flags without their dashes, such as `framing`, `on-error` and `compression`
   */
  def convert(spark: SparkSession, input: String, output: String, schema: ProtobufSchema,
      options: java.util.Map[String, String]): Long = {
    val own = SparkBridge.options(schema).asScala.grouped(2).map(pair => (pair.head, pair.last)).toList
    run(spark, input, output, Some(schema.descriptorSet), Flags(own ++ options.asScala))
  }

  /**
   * The same, with each of the command's flags as `name=value`, or a switch by its name. A flag may be repeated as in
   * the command. One of `schema`, `registry` and `preset` gives the types; a `schema` is read on the driver.
   */
  def convert(spark: SparkSession, input: String, output: String, flags: java.util.List[String]): Long = {
    val all = Flags.parse(flags.asScala.toList)
    require(Seq("schema", "registry", "preset").exists(all.has), "give one of schema, registry and preset")
    val types = all.values("schema").lastOption.map(SparkBridge.compile(_, all.values("include").toArray))
    run(spark, input, output, types, all.without("schema").without("include"))
  }

  private def run(spark: SparkSession, input: String, output: String, types: Option[Array[Byte]],
      flags: Flags): Long = {
    for ((name, reason) <- Refused) require(!flags.has(name), s"$name is refused: $reason")
    val (conf, context) = (spark.sessionState.conf, spark.sparkContext)
    val job = Job.getInstance(spark.sessionState.newHadoopConf())
    val target = new Path(output)
    val exists = target.getFileSystem(job.getConfiguration).exists(target)
    if (exists) throw new FileAlreadyExistsException(s"$output exists")
    job.setOutputFormatClass(classOf[org.apache.parquet.hadoop.ParquetOutputFormat[_]])
    FileOutputFormat.setOutputPath(job, target)

    val files = InputFiles.list(new Path(input), flags.values("exclude-files"), job.getConfiguration)
    val keepsFile = flags.values("keep").exists(_.split(',').exists(_.trim == "_file"))
    require(!keepsFile || files.forall(_.isLocal), "_file would name a task's copy of each file that is not local")
    val groups = InputFiles.group(files, JavaUtils.byteStringAsBytes(spark.conf.get(TaskBytes)))
    val committer = FileCommitProtocol.instantiate(conf.getConf(SQLConf.FILE_COMMIT_PROTOCOL_CLASS),
      UUID.randomUUID.toString, output)
    val cores = context.getConf.get("spark.task.cpus", "1")
    val taskFlags = flags.without("exclude-files").without("stats").withDefault("threads", cores)
    committer.setupJob(job)
    val task =
      new ConvertTask(types, taskFlags, Devices(conf), committer, new SerializableConfiguration(job.getConfiguration))
    try {
      val results = context.runJob(context.parallelize(groups, groups.size), task.run _).toList
      results.flatMap(_.warnings).distinct.foreach(warning => LoggerFactory.getLogger(getClass).warn(warning))
      checkTogether(results, flags)
      committer.commitJob(job, results.map(_.commit))
      results.map(_.rows).sum
    } catch {
      case failure: Throwable =>
        committer.abortJob(job)
        // Aborting leaves the empty folder, which would refuse the next run.
        Try(target.getFileSystem(job.getConfiguration).delete(target, false))
        throw failure
    }
  }

  /** What no task can tell alone. */
  private def checkTogether(results: Seq[Converted], flags: Flags): Unit = {
    val badRows = results.map(_.badRows).sum
    for (most <- flags.values("max-bad-rows") if !most.endsWith("%") && badRows > BigInt(most)) {
      throw new IllegalStateException(s"$badRows rows are bad, and max-bad-rows is $most")
    }
    for (other <- results.find(_.columns != results.head.columns)) {
      val (one, two) = (results.head.columns, other.columns)
      val example = (one.diff(two) ++ two.diff(one)).headOption.fold("")(column => s", such as `$column`")
      throw new IllegalStateException(s"The tasks' inputs gave different columns$example. Name the keys of each " +
        s"pivot, give a schema or a subject with a registry, or raise $TaskBytes so that one task reads all files.")
    }
  }
}

/** The command's flags without their dashes, in order. */
private final case class Flags(pairs: Seq[(String, String)]) {
  private def isNamed(name: String)(pair: (String, String)): Boolean = pair._1.replace('_', '-') == name

  def values(name: String): Seq[String] = pairs.filter(isNamed(name)).map(_._2)
  def has(name: String): Boolean = pairs.exists(isNamed(name))
  def without(name: String): Flags = Flags(pairs.filterNot(isNamed(name)))
  def withDefault(name: String, value: String): Flags = if (has(name)) this else Flags(pairs :+ (name -> value))
  def namesAndValues: Array[String] = pairs.flatMap { case (name, value) => Seq(name, value) }.toArray
}

private object Flags {
  def parse(texts: Seq[String]): Flags = Flags(texts.map { text =>
    val (name, rest) = text.stripPrefix("--").span(_ != '=')
    (name, rest.drop(1))
  })
}
