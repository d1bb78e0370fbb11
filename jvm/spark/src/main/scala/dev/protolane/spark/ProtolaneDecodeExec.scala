package dev.protolane.spark

import dev.protolane.{Decoder, ProtobufSchema}
import org.apache.arrow.vector.VarBinaryVector
import org.apache.spark.TaskContext
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Attribute, AttributeSet, SortOrder}
import org.apache.spark.sql.catalyst.plans.physical.Partitioning
import org.apache.spark.sql.execution.{SparkPlan, UnaryExecNode}
import org.apache.spark.sql.execution.metric.{SQLMetric, SQLMetrics}
import org.apache.spark.sql.execution.vectorized.WritableColumnVector
import org.apache.spark.sql.protolane.Internals
import org.apache.spark.sql.vectorized.{ArrowColumnVector, ColumnVector, ColumnarBatch}
import org.apache.spark.unsafe.Platform
import org.apache.spark.unsafe.types.UTF8String

/** Decodes a column of each batch. Spark puts the changes between rows and batches around it. */
private final case class ProtolaneDecodeExec(message: ProtobufSchema, input: Attribute, decoded: Attribute,
    child: SparkPlan)
    extends UnaryExecNode {
  override def output: Seq[Attribute] = child.output :+ decoded
  override def producedAttributes: AttributeSet = AttributeSet(decoded)
  override def outputPartitioning: Partitioning = child.outputPartitioning
  override def outputOrdering: Seq[SortOrder] = child.outputOrdering
  override def supportsColumnar: Boolean = true
  override lazy val metrics: Map[String, SQLMetric] = Map(
    "numOutputRows" -> SQLMetrics.createMetric(sparkContext, "number of output rows"),
    "decodeTime" -> SQLMetrics.createNanoTimingMetric(sparkContext, "decode time"))

  override protected def doExecute(): RDD[InternalRow] =
    throw new IllegalStateException(s"$nodeName gives only batches")

  override protected def doExecuteColumnar(): RDD[ColumnarBatch] = {
    val (own, place, devices) = (message, child.output.indexWhere(_.exprId == input.exprId), Devices(conf))
    val (rows, time) = (metrics("numOutputRows"), metrics("decodeTime"))
    child.executeColumnar().mapPartitions { batches =>
      val task = new BatchDecoder(devices.decoder(own))
      TaskContext.get().addTaskCompletionListener[Unit](_ => task.close())
      batches.map { batch =>
        val started = System.nanoTime()
        val columns = Array.tabulate(batch.numCols)(batch.column) :+ task.decode(batch.column(place), batch.numRows)
        rows += batch.numRows.toLong
        time += System.nanoTime() - started
        new ColumnarBatch(columns, batch.numRows)
      }
    }
  }

  override protected def withNewChildInternal(newChild: SparkPlan): SparkPlan = copy(child = newChild)
}

/** One task's vectors. A result lasts until the next is asked for, as Spark's own batches do. */
private final class BatchDecoder(decoder: Decoder) extends AutoCloseable {
  private val allocator = Internals.newAllocator("protolane")
  private val rows = new VarBinaryVector("rows", allocator)
  private var last = Option.empty[ColumnVector]

  def decode(column: ColumnVector, count: Int): ColumnVector = {
    last.foreach(_.close())
    last = None
    rows.reset()
    var row = 0
    while (row < count) {
      if (!column.isNullAt(row)) append(row, bytesAt(column, row))
      row += 1
    }
    rows.setValueCount(count)
    last = Some(new ArrowColumnVector(decoder.decode(rows, allocator)))
    last.get
  }

  /** Spark's own vectors lend their bytes as a string, and copy them as a binary value. */
  private def bytesAt(column: ColumnVector, row: Int): UTF8String = column match {
    case own: WritableColumnVector => own.getUTF8String(row)
    case other => UTF8String.fromBytes(other.getBinary(row))
  }

  private def append(row: Int, bytes: UTF8String): Unit = {
    rows.setValueLengthSafe(row, bytes.numBytes)
    rows.setIndexDefined(row)
    val place = rows.getDataBufferAddress + rows.getStartOffset(row)
    Platform.copyMemory(bytes.getBaseObject, bytes.getBaseOffset, null, place, bytes.numBytes.toLong)
  }

  override def close(): Unit = {
    last.foreach(_.close())
    rows.close()
    allocator.close()
  }
}
