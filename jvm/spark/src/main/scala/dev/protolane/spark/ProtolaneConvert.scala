package dev.protolane.spark

import java.io.File
import java.nio.file.Files
import java.util.{Date, UUID}

import scala.jdk.CollectionConverters._

import com.fasterxml.jackson.databind.ObjectMapper
import dev.protolane.ProtobufSchema
import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FileAlreadyExistsException, FileStatus, FileUtil, LocalFileSystem, Path}
import org.apache.hadoop.mapreduce.{Job, JobID, TaskAttemptID, TaskID, TaskType}
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat
import org.apache.hadoop.mapreduce.task.TaskAttemptContextImpl
import org.apache.spark.TaskContext
import org.apache.spark.internal.io.{FileCommitProtocol, FileNameSpec}
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.internal.SQLConf
import org.apache.spark.util.SerializableConfiguration

/** Converts a folder of record files to a Parquet dataset. Each task runs the native pipeline on some of the files. */
object ProtolaneConvert {
  /** A task takes files until it has this many bytes. A file is never split. */
  private val TaskBytes = "spark.sql.files.maxPartitionBytes"
  private val Markers = Set("_SUCCESS", "_metadata", "_common_metadata", "_temporary")

  /** For `spark-submit`: `INPUT OUTPUT SCHEMA MESSAGE [flag=value ...]`. */
  def main(arguments: Array[String]): Unit = arguments.toList match {
    case input :: output :: schema :: message :: flags =>
      val options = flags.map(_.stripPrefix("--").split("=", 2)).map(pair => pair.head -> pair.last).toMap
      val types = ProtobufSchema.fromFile(new File(schema).toPath).message(message).build()
      val spark = SparkSession.builder().appName("protolane convert").getOrCreate()
      try println(s"wrote ${convert(spark, input, output, types, options.asJava)} rows") finally spark.stop()
    case _ => throw new IllegalArgumentException("usage: INPUT OUTPUT SCHEMA MESSAGE [flag=value ...]")
  }

  /**
   * Returns the count of rows. `output` must not exist. A task that is retried neither loses nor repeats rows.
   *
   * @param options the command's flags without their dashes, such as `framing`, `on-error` and `compression`
   */
  def convert(spark: SparkSession, input: String, output: String, schema: ProtobufSchema,
      options: java.util.Map[String, String]): Long = {
    require(!options.containsKey("rejects"), "tasks cannot share a file of rejects")
    val (conf, context) = (spark.sessionState.conf, spark.sparkContext)
    val job = Job.getInstance(spark.sessionState.newHadoopConf())
    val target = new Path(output)
    val exists = target.getFileSystem(job.getConfiguration).exists(target)
    if (exists) throw new FileAlreadyExistsException(s"$output exists")
    job.setOutputFormatClass(classOf[org.apache.parquet.hadoop.ParquetOutputFormat[_]])
    FileOutputFormat.setOutputPath(job, target)

    val groups = group(list(new Path(input), job.getConfiguration), spark.conf.get(TaskBytes))
    val committer = FileCommitProtocol.instantiate(conf.getConf(SQLConf.FILE_COMMIT_PROTOCOL_CLASS),
      UUID.randomUUID.toString, output)
    val flags = Map("threads" -> context.getConf.get("spark.task.cpus", "1")) ++ options.asScala
    committer.setupJob(job)
    val task =
      new ConvertTask(schema, flags, Devices(conf), committer, new SerializableConfiguration(job.getConfiguration))
    try {
      val results = context.runJob(context.parallelize(groups, groups.size), task.run _)
      committer.commitJob(job, results.map(_._1).toSeq)
      results.map(_._2).sum
    } catch {
      case failure: Throwable =>
        committer.abortJob(job)
        throw failure
    }
  }

  private def list(path: Path, conf: Configuration): Seq[FileStatus] = {
    val isData = (own: FileStatus) => !own.getPath.getName.startsWith(".") && !Markers(own.getPath.getName)
    val entries = path.getFileSystem(conf).listStatus(path).toSeq.filter(isData).sortBy(_.getPath.getName)
    entries.flatMap(entry => if (entry.isDirectory) list(entry.getPath, conf) else Seq(entry))
  }

  /** There is at least one group, so that even no input gives a dataset with a schema. */
  private def group(files: Seq[FileStatus], limit: String): Seq[Seq[String]] = {
    val bytes = org.apache.spark.network.util.JavaUtils.byteStringAsBytes(limit)
    val groups = files.zip(files.scanLeft(0L)(_ + _.getLen)).groupMap(_._2 / bytes)(_._1.getPath.toString)
    if (groups.isEmpty) Seq(Nil) else groups.toSeq.sortBy(_._1).map(_._2)
  }
}

private final class ConvertTask(
    schema: ProtobufSchema,
    flags: Map[String, String],
    devices: Devices,
    committer: FileCommitProtocol,
    hadoop: SerializableConfiguration)
    extends Serializable {
  private val jobName = new Date().getTime.toString

  def run(task: TaskContext, files: Iterator[Seq[String]]): (FileCommitProtocol.TaskCommitMessage, Long) = {
    val id = new TaskID(new JobID(jobName, task.stageId()), TaskType.MAP, task.partitionId())
    val attempt = new TaskAttemptContextImpl(new Configuration(hadoop.value),
      new TaskAttemptID(id, task.taskAttemptId().toInt & Int.MaxValue))
    val scratch = Files.createTempDirectory("protolane").toFile
    committer.setupTask(attempt)
    try {
      val inputs =
        files.flatten.zipWithIndex.map { case (file, at) => local(new Path(file), new File(scratch, s"$at")) }.toSeq
      val written = new File(scratch, "part.parquet")
      val target = new Path(committer.newTaskTempFile(attempt, None, FileNameSpec("", ".parquet")))
      val nothing = Files.createDirectory(scratch.toPath.resolve("nothing"))
      val stats = schema.convert((nothing +: inputs).asJava, written.toPath,
        (Map("device" -> devices.forTask) ++ flags).asJava)
      target.getFileSystem(hadoop.value).moveFromLocalFile(new Path(written.toURI), target)
      (committer.commitTask(attempt), new ObjectMapper().readTree(stats).get("rows").asLong)
    } catch {
      case failure: Throwable =>
        committer.abortTask(attempt)
        throw failure
    } finally FileUtil.fullyDelete(scratch)
  }

  /** The file itself if it is local, and otherwise a copy of the same name in `folder`. */
  private def local(file: Path, folder: File): java.nio.file.Path = file.getFileSystem(hadoop.value) match {
    case own: LocalFileSystem => own.pathToFile(file).toPath
    case remote =>
      val copy = new File(folder, file.getName)
      remote.copyToLocalFile(false, file, new Path(copy.toURI), true)
      copy.toPath
  }
}
