package dev.protolane.spark

import org.apache.spark.TaskContext
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.physical.Partitioning
import org.apache.spark.sql.execution.{ProjectExec, SparkPlan, UnaryExecNode}
import org.apache.spark.sql.execution.metric.{SQLMetric, SQLMetrics}
import org.apache.spark.sql.execution.vectorized.OnHeapColumnVector
import org.apache.spark.sql.types.{BinaryType, StructType}
import org.apache.spark.sql.vectorized.{ColumnVector, ColumnarBatch}

/** Runs a [[ProtolaneEncode]] a batch at a time, and gives batches or rows as its child does. */
private final case class ProtolaneEncodeExec(call: EncodeCall, struct: Expression, kept: Seq[Attribute],
    encoded: Attribute, unusual: Attribute, child: SparkPlan)
    extends UnaryExecNode {
  override def output: Seq[Attribute] = kept :+ encoded :+ unusual
  override def producedAttributes: AttributeSet = AttributeSet(Seq(encoded, unusual))
  override def outputPartitioning: Partitioning = ProjectExec(kept, child).outputPartitioning
  override def outputOrdering: Seq[SortOrder] = ProjectExec(kept, child).outputOrdering
  override def supportsColumnar: Boolean = child.supportsColumnar
  override lazy val metrics: Map[String, SQLMetric] = Map(
    "numOutputRows" -> SQLMetrics.createMetric(sparkContext, "number of output rows"),
    "numUnusualRows" -> SQLMetrics.createMetric(sparkContext, "number of rows left to Spark"),
    "encodeTime" -> SQLMetrics.createNanoTimingMetric(sparkContext, "encode time"))

  override protected def doExecuteColumnar(): RDD[ColumnarBatch] = {
    val newTask = taskFactory
    val places = kept.map(column => child.output.indexWhere(_.exprId == column.exprId)).toArray
    child.executeColumnar().mapPartitions { batches =>
      val task = newTask()
      batches.map { batch =>
        val messages = task.encodeBatch(batch)
        val columns = places.map(batch.column) :+ messages :+ task.unusualStructs(messages, batch.numRows, batch.getRow)
        new ColumnarBatch(columns, batch.numRows)
      } ++ Partitions.atTheEnd(task.close())
    }
  }

  /** Rows are not made into Spark's batches first, which would take longer than encoding them. */
  override protected def doExecute(): RDD[InternalRow] = {
    val (newTask, inputs, outputs, mostRows) = (taskFactory, child.output, output, conf.columnBatchSize)
    val joinedColumns = inputs :+ encoded :+ unusual
    child.execute().mapPartitions { rows =>
      val (task, joined, project) = (newTask(), new JoinedRow, UnsafeProjection.create(outputs, joinedColumns))
      Iterator.continually(BatchEncoder.take(rows, mostRows)).takeWhile(_.nonEmpty).flatMap { batch =>
        val messages = task.encodeRows(batch)
        val results = new ColumnarBatch(Array(messages, task.unusualStructs(messages, batch.size, batch)), batch.size)
        Iterator.tabulate[InternalRow](batch.size)(at => project(joined(batch(at), results.getRow(at))))
      } ++ Partitions.atTheEnd(task.close())
    }
  }

  private def taskFactory: () => BatchEncoder = {
    val (own, bound, ownMetrics) = (call, BindReferences.bindReference(struct, child.output), metrics)
    () => {
      val task = new BatchEncoder(own, bound, ownMetrics)
      TaskContext.get().addTaskCompletionListener[Unit](_ => task.close())
      task
    }
  }

  override protected def withNewChildInternal(newChild: SparkPlan): SparkPlan = copy(child = newChild)
}

/** One task's vectors. `struct` is a column of the input, or is made of such columns. */
private final class BatchEncoder(call: EncodeCall, struct: Expression, metrics: Map[String, SQLMetric])
    extends AutoCloseable {
  private val encoder = call.sharedEncoder
  private val structs = ColumnWriter.of(struct.dataType.asInstanceOf[StructType])
  private val places = struct.collect { case column: BoundReference => column.ordinal }.toArray
  private val isColumn = struct.isInstanceOf[BoundReference]
  private val results = new NativeResults(BinaryType)
  private val unusual = new OnHeapColumnVector(1, BinaryType)
  private lazy val toRow = UnsafeProjection.create(Seq(struct))

  def encodeBatch(batch: ColumnarBatch): ColumnVector = encode {
    if (isColumn) structs.appendColumn(batch.column(places.head), batch.numRows)
    else structs.appendFields(places.map(batch.column), batch.numRows)
  }

  def encodeRows(rows: Seq[InternalRow]): ColumnVector = encode {
    if (isColumn) rows.foreach(structs.append(_, places.head)) else rows.foreach(structs.appendFields(_, places))
  }

  private def encode(append: => Unit): ColumnVector = {
    val started = System.nanoTime()
    structs.clear()
    append
    val messages = results.next(encoder.encode(structs.buffers, structs.size))
    metrics("numOutputRows") += structs.size.toLong
    metrics("encodeTime") += System.nanoTime() - started
    messages
  }

  /** For each struct that has no message, the bytes of an `UnsafeRow` that holds it. */
  def unusualStructs(messages: ColumnVector, count: Int, input: Int => InternalRow): ColumnVector = {
    unusual.reset()
    unusual.reserve(count)
    unusual.putNulls(0, count)
    if (messages.hasNull) {
      for (at <- 0 until count if messages.isNullAt(at)) {
        val row = toRow(input(at))
        if (!row.isNullAt(0)) {
          unusual.putNotNull(at)
          unusual.putByteArray(at, row.getBytes)
          metrics("numUnusualRows") += 1
        }
      }
    }
    unusual
  }

  override def close(): Unit = {
    results.close()
    unusual.close()
  }
}

private object BatchEncoder {
  /** Rows of about this size together stay in cache until they are encoded. */
  private val BatchBytes = 2L << 20

  /** Copies of the next rows. */
  def take(rows: Iterator[InternalRow], mostRows: Int): IndexedSeq[InternalRow] = {
    val batch = Vector.newBuilder[InternalRow]
    var (count, bytes) = (0, 0L)
    while (count < mostRows && bytes < BatchBytes && rows.hasNext) {
      val row = rows.next().copy()
      batch += row
      count += 1
      row match {
        case unsafe: UnsafeRow => bytes += unsafe.getSizeInBytes
        case _ => ()
      }
    }
    batch.result()
  }
}
