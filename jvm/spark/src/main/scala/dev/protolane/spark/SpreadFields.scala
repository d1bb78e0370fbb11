package dev.protolane.spark

import scala.collection.mutable

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.plans.logical.{Aggregate, LogicalPlan, Project}
import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.execution.WholeStageCodegenExec

/**
 * Gives an aggregation the fields of a wide decoded struct as columns, which [[ReadInPlace]] then provides for nothing.
 * Otherwise its code would find the struct again for each field. Spark does the same only when some field is not read.
 */
private object SpreadFields extends Rule[LogicalPlan] {
  override def apply(plan: LogicalPlan): LogicalPlan = plan.transformUp {
    case groups: Aggregate => groups.child match {
      case Project(columns, decode: ProtolaneDecode) if WholeStageCodegenExec.isTooManyFields(conf, decode.schema) =>
        spread(groups, columns, decode)
      case _ => groups
    }
  }

  private def spread(groups: Aggregate, columns: Seq[NamedExpression], decode: ProtolaneDecode): LogicalPlan = {
    val structs = columns.collect {
      case alias @ Alias(struct @ (_: Attribute | _: Checked), _) if struct.references.contains(decode.decoded) =>
        alias.exprId -> struct
    }.toMap
    def below(expression: Expression): Option[Expression] = expression match {
      case column: Attribute => structs.get(column.exprId)
      case field: GetStructField => below(field.child).map(struct => field.withNewChildren(Seq(struct)))
      case _ => None
    }
    val fields = mutable.LinkedHashMap.empty[Expression, Alias]
    val upper = groups.transformExpressionsDown {
      case field: GetStructField if below(field).isDefined =>
        val name = field.childSchema(field.ordinal).name
        fields.getOrElseUpdate(field.canonicalized, Alias(below(field).get, name)()).toAttribute
    }
    val read = upper.references
    val kept = columns.filter(column => read.contains(column.toAttribute))
    if (fields.isEmpty) groups else upper.withNewChildren(Seq(Project(kept ++ fields.values, decode)))
  }
}
