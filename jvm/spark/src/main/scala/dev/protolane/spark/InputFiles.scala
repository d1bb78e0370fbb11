package dev.protolane.spark

import java.io.File

import dev.protolane.SparkBridge
import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FileStatus, FileSystem, GlobPattern, LocalFileSystem, Path}

/** A path on this machine and every executor, or else one of Hadoop's. */
private final case class InputFile(path: String, isLocal: Boolean, bytes: Long)

/** Finds the inputs of a conversion, and deals them out to tasks. */
private object InputFiles {
  private val Markers = Set("_SUCCESS", "_metadata", "_common_metadata", "_temporary")
  /** A folder with one of these also holds files that were never committed, or whose rows are deleted. */
  private val Logs = Set("_spark_metadata", "_delta_log", ".hoodie")

  /** A local folder is listed as the command lists it. */
  def list(input: Path, excluded: Seq[String], conf: Configuration): Seq[InputFile] = input.getFileSystem(conf) match {
    case local: LocalFileSystem =>
      val found = SparkBridge.findInputs(local.pathToFile(input).getPath, excluded.toArray)
      found.toList.map(path => InputFile(path, isLocal = true, new File(path).length))
    case remote =>
      val files = below(remote, input).filterNot(file => excluded.exists(matches(_, file.getPath)))
      files.map(file => InputFile(file.getPath.toString, isLocal = false, file.getLen))
  }

  private def below(files: FileSystem, path: Path): Seq[FileStatus] = {
    val entries = files.listStatus(path).toList.sortBy(_.getPath.getName)
    for (log <- entries.map(_.getPath.getName).find(Logs)) {
      throw new IllegalArgumentException(s"$path has the log $log, which the job does not follow there")
    }
    val data = entries.filterNot(own => own.getPath.getName.startsWith(".") || Markers(own.getPath.getName))
    data.flatMap(entry => if (entry.isDirectory) below(files, entry.getPath) else Seq(entry))
  }

  private def matches(glob: String, file: Path): Boolean = {
    val texts = if (glob.contains("/")) Seq(file.toString, file.toUri.getPath) else Seq(file.getName)
    texts.exists(new GlobPattern(glob).matches(_))
  }

  /** There is at least one group, so that even no input gives a dataset with a schema. */
  def group(files: Seq[InputFile], bytes: Long): Seq[Seq[InputFile]] = {
    val groups = files.zip(files.scanLeft(0L)(_ + _.bytes)).groupBy(_._2 / bytes)
    if (groups.isEmpty) Seq(Nil) else groups.toList.sortBy(_._1).map(_._2.map(_._1))
  }
}
