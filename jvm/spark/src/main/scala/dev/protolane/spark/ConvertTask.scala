package dev.protolane.spark

import java.io.File
import java.nio.file.Files
import java.util.Date

import scala.collection.JavaConverters._

import com.fasterxml.jackson.databind.ObjectMapper
import dev.protolane.SparkBridge
import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FileUtil, Path}
import org.apache.hadoop.mapreduce.{JobID, TaskAttemptID, TaskID, TaskType}
import org.apache.hadoop.mapreduce.task.TaskAttemptContextImpl
import org.apache.parquet.hadoop.ParquetFileReader
import org.apache.parquet.hadoop.util.HadoopInputFile
import org.apache.spark.TaskContext
import org.apache.spark.internal.io.{FileCommitProtocol, FileNameSpec}
import org.apache.spark.util.SerializableConfiguration

/** What a task reports. `columns` has the path and type of each leaf of its file. */
private final case class Converted(
    commit: FileCommitProtocol.TaskCommitMessage,
    rows: Long,
    badRows: Long,
    warnings: Seq[String],
    columns: Seq[String])

/** Converts some files to one Parquet file, and commits it. */
private final class ConvertTask(
    descriptorSet: Option[Array[Byte]],
    flags: Flags,
    devices: Devices,
    committer: FileCommitProtocol,
    hadoop: SerializableConfiguration)
    extends Serializable {
  private val jobName = new Date().getTime.toString

  def run(task: TaskContext, groups: Iterator[Seq[InputFile]]): Converted = {
    val id = new TaskID(new JobID(jobName, task.stageId()), TaskType.MAP, task.partitionId())
    val attempt = new TaskAttemptContextImpl(new Configuration(hadoop.value),
      new TaskAttemptID(id, task.taskAttemptId().toInt & Int.MaxValue))
    val scratch = Files.createTempDirectory("protolane").toFile
    committer.setupTask(attempt)
    try {
      val copies = Files.createDirectory(scratch.toPath.resolve("inputs")).toFile
      val inputs = groups.toList.flatten.map(local(_, copies))
      val written = new File(scratch, "part.parquet")
      val target = new Path(committer.newTaskTempFile(attempt, None, FileNameSpec("", ".parquet")))
      // With no files, the empty folder is the input.
      val stats = new ObjectMapper().readTree(convert(if (inputs.isEmpty) List(copies.getPath) else inputs, written))
      val columns = columnsOf(written)
      target.getFileSystem(hadoop.value).moveFromLocalFile(new Path(written.toURI), target)
      val salvaged =
        stats.get("broken_files").asScala.map(own => s"${own.get("file").asText}: ${own.get("cause").asText}")
      val warnings = stats.get("warnings").asScala.map(_.asText) ++ salvaged
      Converted(committer.commitTask(attempt), stats.get("rows").asLong, stats.get("bad_rows").asLong, warnings.toList,
        columns)
    } catch {
      case failure: Throwable =>
        committer.abortTask(attempt)
        throw failure
    } finally FileUtil.fullyDelete(scratch)
  }

  private def convert(inputs: Seq[String], output: File): String = {
    def on(device: String) = {
      val options = flags.withDefault("device", device).namesAndValues
      SparkBridge.convert(descriptorSet.orNull, options, inputs.toArray, output.getPath)
    }
    flags.values("device").headOption.fold(devices.run(on))(on)
  }

  private def columnsOf(file: File): Seq[String] = {
    val reader = ParquetFileReader.open(HadoopInputFile.fromPath(new Path(file.toURI), hadoop.value))
    val columns = try reader.getFileMetaData.getSchema.getColumns.asScala.toList finally reader.close()
    columns.map { column =>
      val leaf = column.getPrimitiveType
      val leafType = Option[AnyRef](leaf.getLogicalTypeAnnotation).getOrElse(leaf.getPrimitiveTypeName)
      s"${column.getPath.mkString(".")}: $leafType"
    }
  }

  /** The file itself if it is local. Otherwise a copy under `folder`, in the same `key=value` folders. */
  private def local(file: InputFile, folder: File): String = if (file.isLocal) file.path else {
    val remote = new Path(file.path)
    val copy = new File(folder, remote.toUri.getPath)
    remote.getFileSystem(hadoop.value).copyToLocalFile(false, remote, new Path(copy.toURI), true)
    copy.getPath
  }
}
