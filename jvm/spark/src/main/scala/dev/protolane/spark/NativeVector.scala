package dev.protolane.spark

import java.math.{BigDecimal, BigInteger}
import java.nio.ByteBuffer

import dev.protolane.SparkBridge
import org.apache.spark.sql.execution.vectorized.OnHeapColumnVector
import org.apache.spark.sql.types.{ArrayType, DataType, Decimal, IntegerType, MapType, StructType}
import org.apache.spark.sql.vectorized.{ColumnVector, ColumnarArray, ColumnarMap}
import org.apache.spark.unsafe.Platform
import org.apache.spark.unsafe.types.UTF8String

/**
 * Reads a `struct ArrowArray` in place. Like Spark's own vectors, it checks no bounds. It needs no Arrow library, whose
 * release differs with Spark's, and whose checks cost more than decoding.
 *
 * The getters are inlined thousands of times in the code for a wide plan, so their size counts as much as their speed.
 */
private sealed class NativeVector(array: Long, valueType: DataType) extends ColumnVector(valueType) {
  import NativeVector._

  private[this] val length = word(array + Length).toInt
  private[this] val first = word(array + Offset)
  private[this] val validity = if (word(array + NullCount) == 0) 0L else buffer(array, 0)
  /** Fixed-width values, or the offsets of strings and lists. */
  private[this] val values = buffer(array, 1)
  private[this] val bytes = buffer(array, 2)
  private[this] val children: Array[NativeVector] = valueType match {
    case struct: StructType =>
      Array.tabulate(struct.length)(at => new NativeVector(child(array, at), struct(at).dataType))
    case ArrayType(item, _) => Array(new NativeVector(child(array, 0), item))
    case MapType(key, value, _) =>
      val entries = child(array, 0)
      Array(new NativeVector(child(entries, 0), key), new NativeVector(child(entries, 1), value))
    case _ => null
  }

  /** A struct's field as a column of its own, which is null where the struct is. */
  def field(ordinal: Int): NativeVector =
    if (hasNull) new FieldVector(child(array, ordinal), children(ordinal).dataType, this) else children(ordinal)

  private def bit(bitmap: Long, at: Long): Boolean =
    (Platform.getByte(null, bitmap + (at >>> 3)) >> (at & 7).toInt & 1) != 0

  override def hasNull: Boolean = validity != 0
  override def numNulls: Int = (0 until length).count(isNullAt)
  override def isNullAt(row: Int): Boolean = validity != 0 && !bit(validity, first + row)

  private def index(row: Int): Long = if (SparkOverlooksNulls && isNullAt(row)) refuseNull() else first + row

  override def getBoolean(row: Int): Boolean = bit(values, index(row))
  override def getByte(row: Int): Byte = Platform.getByte(null, values + index(row))
  override def getShort(row: Int): Short = Platform.getShort(null, values + 2 * index(row))
  override def getInt(row: Int): Int = Platform.getInt(null, values + 4 * index(row))
  override def getLong(row: Int): Long = Platform.getLong(null, values + 8 * index(row))
  override def getFloat(row: Int): Float = Platform.getFloat(null, values + 4 * index(row))
  override def getDouble(row: Int): Double = Platform.getDouble(null, values + 8 * index(row))

  override def getDecimal(row: Int, precision: Int, scale: Int): Decimal = if (isNullAt(row)) null else {
    val place = values + 16 * (first + row)
    val unscaled = new BigInteger(ByteBuffer.allocate(16).putLong(word(place + 8)).putLong(word(place)).array)
    Decimal(new BigDecimal(unscaled, scale), precision, scale)
  }

  private def start(row: Int): Int = Platform.getInt(null, values + 4 * (first + row))
  private def size(row: Int): Int = start(row + 1) - start(row)

  override def getUTF8String(row: Int): UTF8String =
    if (isNullAt(row)) null else UTF8String.fromAddress(null, bytes + start(row), size(row))

  override def getBinary(row: Int): Array[Byte] = if (isNullAt(row)) null else {
    val copy = new Array[Byte](size(row))
    Platform.copyMemory(null, bytes + start(row), copy, Platform.BYTE_ARRAY_OFFSET.toLong, copy.length.toLong)
    copy
  }

  override def getArray(row: Int): ColumnarArray =
    if (isNullAt(row)) null else new ColumnarArray(children(0), start(row), size(row))

  override def getMap(row: Int): ColumnarMap =
    if (isNullAt(row)) null else new ColumnarMap(children(0), children(1), start(row), size(row))

  override def getChild(ordinal: Int): ColumnVector = children(ordinal)

  /** A [[NativeResults]] owns the memory. */
  override def close(): Unit = ()
}

private final class FieldVector(array: Long, valueType: DataType, struct: NativeVector)
    extends NativeVector(array, valueType) {
  override def hasNull: Boolean = true
  override def isNullAt(row: Int): Boolean = struct.isNullAt(row) || super.isNullAt(row)
}

private object NativeVector {
  // The places of the fields of `struct ArrowArray`. The native library gives no struct an offset.
  private final val Length = 0
  private final val NullCount = 8
  private final val Offset = 16
  private final val BufferCount = 24
  private final val Buffers = 40
  private final val Children = 48

  /** Spark 3.5 does so when it interprets what it could not compile. An error is then better than a zero. */
  private val SparkOverlooksNulls = {
    val struct = new OnHeapColumnVector(1, new StructType().add("field", IntegerType))
    struct.getChild(0).putNull(0)
    struct.getStruct(0).get(0, IntegerType) != null
  }

  private def refuseNull(): Nothing = throw new IllegalStateException(
    "Spark read a null as a value. Please report it, and set spark.protolane.enabled=false meanwhile.")

  private def word(address: Long): Long = Platform.getLong(null, address)

  private def buffer(array: Long, index: Int): Long =
    if (index < word(array + BufferCount)) word(word(array + Buffers) + 8L * index) else 0

  private def child(array: Long, index: Int): Long = word(word(array + Children) + 8L * index)
}

/** One task's results. Each lasts until the next is made, as Spark's own batches do. */
private final class NativeResults(dataType: DataType) extends AutoCloseable {
  private var last = 0L

  def next(make: => Long): NativeVector = {
    close()
    last = make
    new NativeVector(last, dataType)
  }

  override def close(): Unit = if (last != 0) {
    SparkBridge.free(last)
    last = 0
  }
}
