package dev.protolane.spark

import org.apache.spark.sql.catalyst.expressions.{Attribute, AttributeSet, Expression}
import org.apache.spark.sql.catalyst.plans.logical.{LogicalPlan, UnaryNode}

/** Appends a column of structs, decoded from a binary one. A bad row is null. */
private final case class ProtolaneDecode(call: DecodeCall, input: Attribute, decoded: Attribute, child: LogicalPlan)
    extends UnaryNode {
  override def output: Seq[Attribute] = child.output :+ decoded
  override def producedAttributes: AttributeSet = AttributeSet(decoded)
  override protected def withNewChildInternal(newChild: LogicalPlan): LogicalPlan = copy(child = newChild)
}

/**
 * Encodes `struct`, which is a column or is made of columns. Of those and the others, it passes on only `kept`.
 *
 * A row that Spark would alter or fail on is null in `encoded`, and has its struct in `unusual`, as bytes. So the
 * plan above is narrow however many fields the struct has, and stays in Spark's generated code.
 */
private final case class ProtolaneEncode(call: EncodeCall, struct: Expression, kept: Seq[Attribute],
    encoded: Attribute, unusual: Attribute, child: LogicalPlan)
    extends UnaryNode {
  override def output: Seq[Attribute] = kept :+ encoded :+ unusual
  override def producedAttributes: AttributeSet = AttributeSet(Seq(encoded, unusual))
  override protected def withNewChildInternal(newChild: LogicalPlan): LogicalPlan = copy(child = newChild)
}
