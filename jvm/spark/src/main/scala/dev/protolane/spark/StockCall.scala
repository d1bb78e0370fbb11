package dev.protolane.spark

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{BinaryExpression, BoundReference, Expression, UnsafeRow}
import org.apache.spark.sql.catalyst.expressions.codegen.{CodegenContext, ExprCode, FalseLiteral}
import org.apache.spark.sql.catalyst.expressions.codegen.Block._
import org.apache.spark.sql.types.{BinaryType, DataType}

/** Spark's own call, out of sight of the rules that rewrite expressions. */
private final class StockCall(@transient original: Expression) extends Serializable {
  private val bound =
    original.withNewChildren(Seq(BoundReference(0, original.children.head.dataType, nullable = false)))

  /** Does what `from_protobuf` does about a bad row: it throws, or under an unknown mode makes the row null. */
  def judge(row: Array[Byte]): Unit = if (bound.eval(InternalRow(row)) != null) {
    throw new IllegalStateException(
      "protolane refused a row that Spark accepts. Please report it, and set spark.protolane.enabled=false meanwhile.")
  }

  /** Runs `to_protobuf` on the bytes of an `UnsafeRow` that holds a struct. */
  def encode(bytes: Array[Byte]): Array[Byte] = {
    val row = new UnsafeRow(1)
    row.pointTo(bytes, bytes.length)
    bound.eval(row).asInstanceOf[Array[Byte]]
  }
}

/** A decoded struct. Where that is null and its input is not, the row is bad, and Spark's own code reports it. */
private final case class Checked(left: Expression, right: Expression, stock: StockCall) extends BinaryExpression {
  override def dataType: DataType = left.dataType
  override def nullable: Boolean = true
  override def prettyName: String = "protolane_checked"
  override protected def flatArguments: Iterator[Any] = children.iterator

  override def eval(row: InternalRow): Any = {
    val value = left.eval(row)
    if (value == null) Option(right.eval(row)).foreach(input => stock.judge(input.asInstanceOf[Array[Byte]]))
    value
  }

  override protected def doGenCode(context: CodegenContext, result: ExprCode): ExprCode = {
    val (value, input, call) = (left.genCode(context), right.genCode(context), context.addReferenceObj("stock", stock))
    value.copy(code = code"""
      ${value.code}
      if (${value.isNull}) {
        ${input.code}
        if (!${input.isNull}) $call.judge(${input.value});
      }""")
  }

  override protected def withNewChildrenInternal(newLeft: Expression, newRight: Expression): Expression =
    copy(left = newLeft, right = newRight)
}

/** An encoded message. Where that is null and its row is unusual, Spark's own code encodes the row, or fails on it. */
private final case class Completed(left: Expression, right: Expression, override val nullable: Boolean,
    stock: StockCall) extends BinaryExpression {
  override def dataType: DataType = BinaryType
  override def prettyName: String = "protolane_completed"
  override protected def flatArguments: Iterator[Any] = children.iterator

  override def eval(row: InternalRow): Any = left.eval(row) match {
    case null => Option(right.eval(row)).map(unusual => stock.encode(unusual.asInstanceOf[Array[Byte]])).orNull
    case message => message
  }

  override protected def doGenCode(context: CodegenContext, result: ExprCode): ExprCode = {
    val (message, unusual) = (left.genCode(context), right.genCode(context))
    val call = context.addReferenceObj("stock", stock)
    val block = code"""
      ${message.code}
      byte[] ${result.value} = ${message.isNull} ? null : ${message.value};
      if (${message.isNull}) {
        ${unusual.code}
        if (!${unusual.isNull}) ${result.value} = $call.encode(${unusual.value});
      }
      boolean ${result.isNull} = ${result.value} == null;"""
    if (nullable) result.copy(code = block) else result.copy(code = block, isNull = FalseLiteral)
  }

  override protected def withNewChildrenInternal(newLeft: Expression, newRight: Expression): Expression =
    copy(left = newLeft, right = newRight)
}
