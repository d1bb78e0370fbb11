package dev.protolane.spark

import java.util.Arrays

import scala.collection.mutable.ArrayBuffer

import org.apache.spark.sql.catalyst.expressions.SpecializedGetters
import org.apache.spark.sql.catalyst.util.ArrayData
import org.apache.spark.sql.execution.vectorized.WritableColumnVector
import org.apache.spark.sql.catalyst.util.DateTimeConstants.{MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE}
import org.apache.spark.sql.types._
import org.apache.spark.sql.vectorized.{ColumnVector, ColumnarArray}
import org.apache.spark.unsafe.Platform
import org.apache.spark.unsafe.types.UTF8String

/** Collects Spark's values in Arrow's layout, for the native library. `layout` in crates/jni says which that is. */
private sealed abstract class ColumnWriter {
  protected[this] final var count = 0
  /** Only a null clears a bit, so this may be shorter than the column until it is asked for. */
  private[this] val validity = new Buffer(filler = -1)
  private[this] var hasNulls = false

  /** Each of these two writes value number `count`. */
  protected def put(from: SpecializedGetters, at: Int): Unit
  protected def putNull(): Unit

  protected def ownBuffers: Seq[Buffer]
  protected def children: Seq[ColumnWriter] = Nil

  final def size: Int = count

  final def append(from: SpecializedGetters, at: Int): Unit = if (from.isNullAt(at)) appendNull() else {
    put(from, at)
    count += 1
  }

  final def appendNull(): Unit = {
    validity.putBit(count, isSet = false)
    hasNulls = true
    putNull()
    count += 1
  }

  final def appendAll(items: ArrayData): Unit = {
    val length = items.numElements()
    var at = 0
    while (at < length) {
      append(items, at)
      at += 1
    }
  }

  def appendColumn(column: ColumnVector, rows: Int): Unit = appendAll(new ColumnarArray(column, 0, rows))

  final def clear(): Unit = {
    if (hasNulls) Arrays.fill(validity.bytes, -1.toByte)
    hasNulls = false
    count = 0
    children.foreach(_.clear())
  }

  final def buffers: Array[Array[Byte]] = {
    val all = ArrayBuffer.empty[Array[Byte]]
    addBuffers(all)
    all.toArray
  }

  private def addBuffers(all: ArrayBuffer[Array[Byte]]): Unit = {
    all += (if (hasNulls) validity.atLeast(count / 8 + 1L) else null)
    all ++= ownBuffers.map(_.bytes)
    children.foreach(_.addBuffers(all))
  }
}

private object ColumnWriter {
  def apply(dataType: DataType): ColumnWriter = dataType match {
    case BooleanType => new FixedWriter(1) {
      override def put(from: SpecializedGetters, at: Int): Unit = values.putBit(count, from.getBoolean(at))
    }
    case ByteType => new FixedWriter(4) {
      override def put(from: SpecializedGetters, at: Int): Unit = values.putInt(count, from.getByte(at).toInt)
    }
    case ShortType => new FixedWriter(4) {
      override def put(from: SpecializedGetters, at: Int): Unit = values.putInt(count, from.getShort(at).toInt)
    }
    case IntegerType | DateType => new FixedWriter(4) {
      override def put(from: SpecializedGetters, at: Int): Unit = values.putInt(count, from.getInt(at))
    }
    // Spark drops what lies below the type's last field.
    case interval: DayTimeIntervalType => new FixedWriter(8) {
      private val unit = Array(MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, 1L)(interval.endField.toInt)
      override def put(from: SpecializedGetters, at: Int): Unit = values.putLong(count, from.getLong(at) / unit * unit)
    }
    case LongType | TimestampType => new FixedWriter(8) {
      override def put(from: SpecializedGetters, at: Int): Unit = values.putLong(count, from.getLong(at))
    }
    case FloatType => new FixedWriter(4) {
      override def put(from: SpecializedGetters, at: Int): Unit =
        values.putInt(count, java.lang.Float.floatToRawIntBits(from.getFloat(at)))
    }
    case DoubleType => new FixedWriter(8) {
      override def put(from: SpecializedGetters, at: Int): Unit =
        values.putLong(count, java.lang.Double.doubleToRawLongBits(from.getDouble(at)))
    }
    case decimal: DecimalType => new FixedWriter(16) {
      override def put(from: SpecializedGetters, at: Int): Unit = {
        val unscaled = from.getDecimal(at, decimal.precision, decimal.scale).toJavaBigDecimal.unscaledValue
        values.putLong(2 * count, unscaled.longValue)
        values.putLong(2 * count + 1, unscaled.shiftRight(64).longValue)
      }
    }
    case _: StringType => new BytesWriter(isText = true)
    case BinaryType => new BytesWriter(isText = false)
    case ArrayType(item, _) => new ListWriter(ColumnWriter(item))
    case MapType(key, value, _) => new MapWriter(new StructWriter(Array(ColumnWriter(key), ColumnWriter(value))))
    case struct: StructType => of(struct)
    case other => throw new IllegalArgumentException(s"protolane does not encode Spark's type ${other.sql}")
  }

  def of(struct: StructType): StructWriter = new StructWriter(struct.fields.map(field => ColumnWriter(field.dataType)))
}

private sealed abstract class FixedWriter(width: Int) extends ColumnWriter {
  protected[this] final val values = new Buffer
  override protected final def putNull(): Unit = values.reserve((count + 1L) * width)
  override protected final def ownBuffers: Seq[Buffer] = Seq(values)
}

/** A writer whose values are runs of bytes or items. */
private sealed abstract class OffsetWriter extends ColumnWriter {
  protected[this] final val offsets = new Buffer
  protected[this] final def start: Int = offsets.getInt(count)
  protected[this] final def endAt(end: Int): Unit = offsets.putInt(count + 1, end)
  override protected final def putNull(): Unit = endAt(start)
  override protected def ownBuffers: Seq[Buffer] = Seq(offsets)
}

private final class BytesWriter(isText: Boolean) extends OffsetWriter {
  private[this] val values = new Buffer
  private[this] var readsAsText = isText

  /** These vectors lend their bytes as a string, and copy them as a binary value. */
  override def appendColumn(column: ColumnVector, rows: Int): Unit = {
    readsAsText = isText || column.isInstanceOf[WritableColumnVector] || column.isInstanceOf[NativeVector]
    super.appendColumn(column, rows)
  }

  override protected def put(from: SpecializedGetters, at: Int): Unit = {
    val value = if (readsAsText) from.getUTF8String(at) else UTF8String.fromBytes(from.getBinary(at))
    val place = start.toLong
    value.writeToMemory(values.atLeast(place + value.numBytes), Platform.BYTE_ARRAY_OFFSET + place)
    endAt(start + value.numBytes)
  }

  override protected def ownBuffers: Seq[Buffer] = Seq(offsets, values)
}

private final class ListWriter(items: ColumnWriter) extends OffsetWriter {
  override protected def put(from: SpecializedGetters, at: Int): Unit = {
    items.appendAll(from.getArray(at))
    endAt(items.size)
  }

  override protected def children: Seq[ColumnWriter] = Seq(items)
}

private final class MapWriter(entries: StructWriter) extends OffsetWriter {
  override protected def put(from: SpecializedGetters, at: Int): Unit = {
    val map = from.getMap(at)
    entries.appendEntries(map.keyArray(), map.valueArray())
    endAt(entries.size)
  }

  override protected def children: Seq[ColumnWriter] = Seq(entries)
}

private final class StructWriter(fields: Array[ColumnWriter]) extends ColumnWriter {
  override protected def put(from: SpecializedGetters, at: Int): Unit = {
    val struct = from.getStruct(at, fields.length)
    var field = 0
    while (field < fields.length) {
      fields(field).append(struct, field)
      field += 1
    }
  }

  override protected def putNull(): Unit = fields.foreach(_.appendNull())

  /** Structs that are not null, from a column for each field. */
  def appendFields(columns: Array[ColumnVector], rows: Int): Unit = {
    fields.zip(columns).foreach { case (field, column) => field.appendColumn(column, rows) }
    count += rows
  }

  /** A struct that is not null, from these columns of a row. */
  def appendFields(row: SpecializedGetters, places: Array[Int]): Unit = {
    var field = 0
    while (field < fields.length) {
      fields(field).append(row, places(field))
      field += 1
    }
    count += 1
  }

  def appendEntries(keys: ArrayData, values: ArrayData): Unit = {
    fields(0).appendAll(keys)
    fields(1).appendAll(values)
    count += keys.numElements()
  }

  override protected def ownBuffers: Seq[Buffer] = Nil
  override protected def children: Seq[ColumnWriter] = fields.toSeq
}

/** Bytes that grow as they are written. New ones are `filler`. */
private final class Buffer(filler: Byte = 0) {
  private[this] var own = Array.fill(64)(filler)

  def bytes: Array[Byte] = own

  def reserve(size: Long): Unit = if (size > own.length) grow(size)

  def atLeast(size: Long): Array[Byte] = {
    reserve(size)
    own
  }

  private def grow(size: Long): Unit = {
    val most = Int.MaxValue - 16L
    if (size > most) {
      throw new IllegalStateException("A column of one batch has 2 GiB. Lower " +
        "spark.sql.parquet.columnarReaderBatchSize and spark.sql.inMemoryColumnarStorage.batchSize.")
    }
    val old = own.length
    own = Arrays.copyOf(own, math.min(math.max(size, 2L * old), most).toInt)
    if (filler != 0) Arrays.fill(own, old, own.length, filler)
  }

  /** `index` must have been written, or be 0. */
  def getInt(index: Int): Int = Platform.getInt(own, Platform.BYTE_ARRAY_OFFSET + 4L * index)

  def putInt(index: Int, value: Int): Unit =
    Platform.putInt(atLeast(4L * index + 4), Platform.BYTE_ARRAY_OFFSET + 4L * index, value)

  def putLong(index: Int, value: Long): Unit =
    Platform.putLong(atLeast(8L * index + 8), Platform.BYTE_ARRAY_OFFSET + 8L * index, value)

  def putBit(index: Int, isSet: Boolean): Unit = {
    val at = index >>> 3
    val bit = index & 7
    reserve(at + 1L)
    own(at) = (own(at) & ~(1 << bit) | (if (isSet) 1 else 0) << bit).toByte
  }
}
