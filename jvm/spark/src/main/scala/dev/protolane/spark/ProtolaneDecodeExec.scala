package dev.protolane.spark

import scala.collection.mutable

import dev.protolane.{Decoder, ProtobufSchema, SparkBridge}
import org.apache.spark.TaskContext
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Attribute, AttributeSet, SortOrder}
import org.apache.spark.sql.catalyst.plans.physical.Partitioning
import org.apache.spark.sql.execution.{SparkPlan, UnaryExecNode}
import org.apache.spark.sql.execution.metric.{SQLMetric, SQLMetrics}
import org.apache.spark.sql.types.BinaryType
import org.apache.spark.sql.vectorized.ColumnarBatch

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
    val (schema, rowType, devices) = (message, decoded.dataType, Devices(conf))
    val place = child.output.indexWhere(_.exprId == input.exprId)
    val (rows, time) = (metrics("numOutputRows"), metrics("decodeTime"))
    child.executeColumnar().mapPartitions { batches =>
      val (messages, results) = (ColumnWriter(BinaryType), new NativeResults(rowType))
      val decoders = mutable.Map.empty[String, Decoder]
      TaskContext.get().addTaskCompletionListener[Unit](_ => results.close())
      batches.map { batch =>
        val started = System.nanoTime()
        messages.clear()
        messages.appendColumn(batch.column(place), batch.numRows)
        val structs = results.next(devices.run { device =>
          val decoder = decoders.getOrElseUpdate(device, devices.decoder(schema, device))
          SparkBridge.decode(decoder, messages.buffers, batch.numRows)
        })
        rows += batch.numRows.toLong
        time += System.nanoTime() - started
        new ColumnarBatch(Array.tabulate(batch.numCols)(batch.column) :+ structs, batch.numRows)
      } ++ Partitions.atTheEnd(results.close())
    }
  }

  override protected def withNewChildInternal(newChild: SparkPlan): SparkPlan = copy(child = newChild)
}
