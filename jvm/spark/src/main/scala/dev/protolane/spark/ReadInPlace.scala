package dev.protolane.spark

import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.codegen.CodegenFallback
import org.apache.spark.sql.catalyst.plans.physical.Partitioning
import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.execution._
import org.apache.spark.sql.execution.aggregate.HashAggregateExec
import org.apache.spark.sql.internal.SQLConf
import org.apache.spark.sql.vectorized.{ColumnVector, ColumnarBatch}

/**
 * Lets generated code read wide structs where they were decoded.
 *
 * Past `spark.sql.codegen.maxFields`, Spark fuses no operators: it copies each struct to a row, and again in each
 * projection. This leaves those copies out below the operators that take any row and read it by generated code.
 */
private object ReadInPlace extends ColumnarRule {
  override def postColumnarTransitions: Rule[SparkPlan] = new Rule[SparkPlan] {
    override def apply(plan: SparkPlan): SparkPlan = plan.transformDown {
      case parent @ (_: ProjectExec | _: HashAggregateExec | _: ExpandExec) =>
        val rows = inPlace(parent.children.head)
        if (rows.isDefined && isGenerated(parent)) parent.withNewChildren(rows.toList) else parent
    }
  }

  /** Interpreted expressions ask Spark's columnar rows for values in a way that overlooks nulls. */
  private def isGenerated(plan: SparkPlan): Boolean =
    SQLConf.get.getConfString(SQLConf.CODEGEN_FACTORY_MODE.key) != "NO_CODEGEN" &&
      !plan.expressions.exists(_.exists(own => own.isInstanceOf[CodegenFallback] && own.children.nonEmpty))

  private def inPlace(plan: SparkPlan): Option[SparkPlan] = plan match {
    case ColumnarToRowExec(decode: ProtolaneDecodeExec) if isWide(decode) =>
      Some(ProtolaneRowsExec(decode.output, decode))
    case ProjectExec(columns, ColumnarToRowExec(decode: ProtolaneDecodeExec))
        if isWide(decode) && columns.forall(isColumnOf(decode)) =>
      Some(ProtolaneRowsExec(columns, decode))
    case filter: FilterExec =>
      inPlace(filter.child).filter(_ => isGenerated(filter)).map(rows => filter.withNewChildren(Seq(rows)))
    case _ => None
  }

  private def isWide(plan: SparkPlan): Boolean = WholeStageCodegenExec.isTooManyFields(SQLConf.get, plan.schema)

  private def isColumnOf(decode: ProtolaneDecodeExec)(column: Expression): Boolean = {
    def isDecoded(expression: Expression): Boolean = expression match {
      case struct: Attribute => struct.exprId == decode.decoded.exprId
      case Checked(struct: Attribute, _: Attribute, _) => isDecoded(struct)
      case field: GetStructField => isDecoded(field.child)
      case _ => false
    }
    column match {
      case _: Attribute | Alias(_: Attribute, _) => true
      case Alias(child, _) => isDecoded(child)
      case _ => false
    }
  }
}

/** Gives rows that point into batches. Each of `columns` is a column of those, or a field of the decoded struct. */
private final case class ProtolaneRowsExec(columns: Seq[NamedExpression], child: SparkPlan)
    extends ColumnarToRowTransition {
  override def output: Seq[Attribute] = columns.map(_.toAttribute)
  override def outputPartitioning: Partitioning = ProjectExec(columns, child).outputPartitioning
  override def outputOrdering: Seq[SortOrder] = ProjectExec(columns, child).outputOrdering

  override protected def doExecute(): RDD[InternalRow] = {
    val bound = BindReferences.bindReferences[Expression](columns, child.output).toArray
    val check = bound.flatMap(_.find(_.isInstanceOf[Checked])).headOption
    child.executeColumnar().mapPartitions(_.flatMap(ProtolaneRowsExec.rows(_, bound, check)))
  }

  override protected def withNewChildInternal(newChild: SparkPlan): SparkPlan = copy(child = newChild)
}

private object ProtolaneRowsExec {
  /** A bad row fails when it is asked for, as in the projection that this stands for. */
  private def rows(batch: ColumnarBatch, columns: Array[Expression],
      check: Option[Expression]): Iterator[InternalRow] = {
    val projected = new ColumnarBatch(columns.map(vector(batch, _)), batch.numRows)
    check match {
      case Some(Checked(struct, input, stock)) if vector(batch, struct).hasNull =>
        val (structs, messages) = (vector(batch, struct), vector(batch, input))
        Iterator.tabulate(batch.numRows) { at =>
          if (structs.isNullAt(at) && !messages.isNullAt(at)) stock.judge(messages.getBinary(at))
          projected.getRow(at)
        }
      case _ => Iterator.tabulate(batch.numRows)(projected.getRow)
    }
  }

  private def vector(batch: ColumnarBatch, column: Expression): ColumnVector = column match {
    case reference: BoundReference => batch.column(reference.ordinal)
    case field: GetStructField => vector(batch, field.child).asInstanceOf[NativeVector].field(field.ordinal)
    case aliasOrCheck => vector(batch, aliasOrCheck.children.head)
  }
}
