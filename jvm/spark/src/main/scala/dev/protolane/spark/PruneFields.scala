package dev.protolane.spark

import scala.collection.mutable
import scala.util.Try

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.types.{DataType, StructType}

/** Narrows each decoded struct to the fields that the query reads. The rest are still validated, as Spark does. */
private object PruneFields extends Rule[LogicalPlan] {
  private type Path = List[String]

  override def apply(plan: LogicalPlan): LogicalPlan =
    plan.collect { case node: ProtolaneDecode => node.decoded.exprId }.foldLeft(plan)(prune)

  private def prune(plan: LogicalPlan, decoded: ExprId): LogicalPlan = {
    val uses = new Uses(decoded)
    plan.foreachUp(uses.visit)
    // A plan that occurs twice, as in a self-join, may give one id two meanings.
    val sources = plan.collect { case node: ProtolaneDecode if node.decoded.exprId == decoded => node }
    if (uses.escapes || plan.output.exists(uses.isStruct) || uses.paths.contains(Nil) || sources.size != 1) return plan

    val whole = sources.head.decoded.dataType.asInstanceOf[StructType]
    val paths = if (uses.paths.isEmpty) whole.fieldNames.take(1).map(List(_)).toSeq else uses.paths.toSeq
    val narrow = narrowed(whole, paths)
    val spelled = paths.map(_.map(name => if (name.contains('.')) s"[$name]" else name).mkString("."))
    val call = sources.head.call.copy(paths = spelled)
    // The placeholder of an empty message is no field, and cannot be selected.
    if (Try(call.schema).isFailure) return plan

    def retype(expression: Expression): Expression = expression match {
      case column: AttributeReference if uses.isStruct(column) => column.withDataType(narrow)
      case field: GetStructField if uses.pathOf(field).isDefined =>
        val (struct, name) = (retype(field.child), field.childSchema(field.ordinal).name)
        field.copy(child = struct, ordinal = struct.dataType.asInstanceOf[StructType].fieldIndex(name))
      case other => other.mapChildren(retype)
    }
    val retyped = plan.transformUp { case node => node.mapExpressions(retype) }
    retyped.transformUp {
      case node: ProtolaneDecode if node.decoded.exprId == decoded => node.copy(call = call)
    }
  }

  private def narrowed(dataType: DataType, paths: Seq[Path]): DataType = dataType match {
    case struct: StructType if !paths.contains(Nil) =>
      StructType(struct.flatMap { field =>
        val below = paths.collect { case field.name :: rest => rest }
        if (below.isEmpty) None else Some(field.copy(dataType = narrowed(field.dataType, below)))
      })
    case _ => dataType
  }

  /** Follows a decoded struct up through a plan. */
  private final class Uses(decoded: ExprId) {
    private val aliases = mutable.Set(decoded)
    val paths: mutable.Set[Path] = mutable.LinkedHashSet.empty
    /** Whether it reaches a node that may depend on its whole type without naming it. */
    var escapes = false

    def isStruct(column: Attribute): Boolean = aliases(column.exprId)

    /** The names that lead from the struct to `expression`, the last one first. */
    def pathOf(expression: Expression): Option[Path] = expression match {
      case column: Attribute => if (isStruct(column)) Some(Nil) else None
      case Checked(struct, _, _) => pathOf(struct)
      case field: GetStructField => pathOf(field.child).map(field.childSchema(field.ordinal).name :: _)
      case _ => None
    }

    def visit(node: LogicalPlan): Unit = if (node.children.exists(_.output.exists(isStruct))) node match {
      case Project(columns, _) =>
        columns.foreach {
          case alias @ Alias(child, _) if pathOf(child).contains(Nil) => aliases += alias.exprId
          case column: Attribute if isStruct(column) => ()
          case other => read(other)
        }
      case _: Filter | _: Aggregate | _: Sort | _: Join | _: Generate | _: GlobalLimit | _: LocalLimit |
          _: RepartitionOperation | _: EventTimeWatermark | _: ProtolaneDecode =>
        node.expressions.foreach(read)
      case encode: ProtolaneEncode => read(encode.struct)
      case _ => escapes = true
    }

    private def read(expression: Expression): Unit = (expression, pathOf(expression)) match {
      case (_, Some(path)) => paths += path.reverse
      case (_: IsNull | _: IsNotNull, _) if pathOf(expression.children.head).contains(Nil) => ()
      case _ => expression.children.foreach(read)
    }
  }
}
