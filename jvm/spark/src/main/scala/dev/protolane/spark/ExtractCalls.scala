package dev.protolane.spark

import scala.util.control.NonFatal

import org.apache.spark.sql.catalyst.catalog.HiveTableRelation
import org.apache.spark.sql.catalyst.expressions.{Left => _, Right => _, _}
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.connector.read.SupportsRuntimeV2Filtering
import org.apache.spark.sql.execution.datasources.{HadoopFsRelation, LogicalRelation}
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2ScanRelation
import org.apache.spark.sql.types._

/** Appends a column of structs, decoded from a binary one. A bad row is null. */
private final case class ProtolaneDecode(call: ProtobufCall, input: Attribute, decoded: Attribute, child: LogicalPlan)
    extends UnaryNode {
  override def output: Seq[Attribute] = child.output :+ decoded
  override def producedAttributes: AttributeSet = AttributeSet(decoded)
  override protected def withNewChildInternal(newChild: LogicalPlan): LogicalPlan = copy(child = newChild)
}

/**
 * Moves each `from_protobuf` call into a node below its own, which decodes whole batches.
 *
 * That node never fails on a bad row. The call's place keeps a [[Checked]], which does so only where Spark would have.
 */
private object ExtractCalls extends Rule[LogicalPlan] with PredicateHelper {
  override def apply(plan: LogicalPlan): LogicalPlan =
    if (!conf.getConfString("spark.protolane.enabled", "true").toBoolean) plan
    else {
      lazy val hasJoin = plan.exists(_.isInstanceOf[Join])
      lazy val readsFileNames = plan.exists(_.expressions.exists(_.exists {
        case _: InputFileName | _: InputFileBlockStart | _: InputFileBlockLength => true
        case _ => false
      }))
      plan.transformUp { case node if calls(node).nonEmpty => 
        val obstacle =
          if (readsFileNames) Some("the query reads the names of its files")
          else Option.when(hasJoin && passesPartitions(node))("a join could prune its partitions")
        extractAll(node, obstacle)
      }
    }

  /** Each before those that it is an argument of. */
  private def calls(node: LogicalPlan): Seq[Expression] =
    node.expressions.flatMap(_.collect { case own if ProtobufCall.isStock(own) => own })
      .reverse.distinctBy(_.canonicalized)

  /** Spark adds its dynamic pruning later, and cannot push that through a node that it does not know. */
  private def passesPartitions(node: LogicalPlan): Boolean = conf.dynamicPartitionPruningEnabled && node.exists {
    case table: LogicalRelation =>
      val names = PartialFunction.condOpt(table.relation) { case files: HadoopFsRelation => files.partitionSchema }
      names.exists(own => node.references.exists(column => own.fieldNames.contains(column.name)) ||
        node.output.exists(column => own.fieldNames.contains(column.name)))
    case table: DataSourceV2ScanRelation => table.scan.isInstanceOf[SupportsRuntimeV2Filtering]
    case table: HiveTableRelation => table.isPartitioned
    case _ => false
  }

  private def extractAll(node: LogicalPlan, obstacle: Option[String]): LogicalPlan = {
    def from(node: LogicalPlan, refused: Set[Expression]): LogicalPlan =
      calls(node).find(stock => !refused(stock.canonicalized)).fold(node) { stock =>
        obstacle.toLeft(()).flatMap(_ => native(node, stock)) match {
          case Right(call) => from(extract(node, stock, call), refused)
          case Left(reason) =>
            logWarning(s"from_protobuf stays with Spark, because $reason")
            from(node, refused + stock.canonicalized)
        }
      }
    val extracted = from(node, Set.empty)
    if (extracted.output == node.output) extracted else Project(node.output, extracted)
  }

  private def native(node: LogicalPlan, stock: Expression): Either[String, ProtobufCall] = node match {
    case _: Project | _: Filter | _: Aggregate | _: Generate | _: Expand =>
      val (input, beside) = (stock.children.head, node.children.head.output.filter(needed(node)).map(_.dataType))
      if (!input.deterministic || input.exists(isBoundElsewhere)) Left("its input is not a function of the row alone")
      else if (!cannotFail(input) && !isAlwaysEvaluated(node, stock)) Left("its input could fail on other rows")
      else if (!beside.forall(isColumnar)) Left("a column beside it has no columnar form")
      else {
        try {
          val call = ProtobufCall.of(stock)
          val isSame = DataType.equalsIgnoreNullability(call.dataType, stock.dataType)
          Either.cond(isSame, call, "protolane would give it other types")
        } catch {
          case cause @ (NonFatal(_) | _: LinkageError) => Left(String.valueOf(cause.getMessage))
        }
      }
    case _ => Left(s"it is in a ${node.nodeName}")
  }

  private def needed(node: LogicalPlan)(column: Attribute): Boolean =
    node.references.contains(column) || node.outputSet.contains(column)

  private def isBoundElsewhere(expression: Expression): Boolean = expression match {
    case _: NamedLambdaVariable | _: objects.LambdaVariable | _: aggregate.AggregateExpression => true
    case _: PlanExpression[_] | _: OuterReference | _: PythonFuncExpression => true
    case _ => false
  }

  /** Plain conditions, and the usual ways to take a message out of its column. */
  private def cannotFail(expression: Expression): Boolean = expression match {
    case _: Attribute | _: Literal => true
    case _: BinaryComparison | _: In | _: InSet | _: IsNull | _: IsNotNull | _: And | _: Or | _: Not =>
      expression.children.forall(cannotFail)
    case _: GetStructField | _: Substring | _: Length | _: OctetLength => expression.children.forall(cannotFail)
    case Subtract(length @ (_: Length | _: OctetLength), IntegerLiteral(count), _) => count >= 0 && cannotFail(length)
    case cast: Cast =>
      cast.child.dataType.isInstanceOf[StringType] && cast.dataType == BinaryType && cannotFail(cast.child)
    case _ => false
  }

  private def isAlwaysEvaluated(node: LogicalPlan, stock: Expression): Boolean = {
    def leadsToIt(expression: Expression): Boolean = expression match {
      case _: Alias | _: GetStructField => leadsToIt(expression.children.head)
      case _ => expression.semanticEquals(stock)
    }
    node.isInstanceOf[Project] && node.expressions.exists(leadsToIt)
  }

  private def isColumnar(dataType: DataType): Boolean = dataType match {
    case struct: StructType => struct.forall(field => isColumnar(field.dataType))
    case ArrayType(item, _) => isColumnar(item)
    case MapType(key, value, _) => isColumnar(key) && isColumnar(value)
    case _: NumericType | _: StringType | _: DayTimeIntervalType | _: YearMonthIntervalType => true
    case BooleanType | BinaryType | DateType | TimestampType | TimestampNTZType => true
    case _ => false
  }

  private def extract(node: LogicalPlan, stock: Expression, call: ProtobufCall): LogicalPlan = {
    val (upper, lower) = separate(node)
    val input = stock.children.head match {
      case column: Attribute => column
      case computed => Alias(computed, "protobuf")()
    }
    val decoded = AttributeReference("decoded", stock.dataType)()
    val below = Project((lower.output.filter(needed(upper)) :+ input).distinct, lower)
    val isSame = (other: Expression) => ProtobufCall.isStock(other) && other.semanticEquals(stock)
    val value = if (call.isPermissive) decoded else Checked(decoded, input.toAttribute, new StockCall(stock))
    val rebuilt = upper.withNewChildren(Seq(ProtolaneDecode(call, input.toAttribute, decoded, below)))
    rebuilt.transformExpressionsDown { case same if isSame(same) => value } match {
      // It names the columns that it drops by their places.
      case generate: Generate =>
        val dropped = generate.child.output.zipWithIndex.filterNot(column => node.outputSet.contains(column._1))
        generate.copy(unrequiredChildIndex = dropped.map(_._2))
      case other => other
    }
  }

  /** A filter's other conditions stay next to the scan, where they prune files and spare decoding. */
  private def separate(node: LogicalPlan): (LogicalPlan, LogicalPlan) = node match {
    case Filter(condition, child) if condition.deterministic =>
      val isOurs = (part: Expression) => part.exists(own => ProtobufCall.isStock(own) || own.isInstanceOf[Checked])
      val (earlier, later) = splitConjunctivePredicates(condition).span(!isOurs(_))
      // The call may guard a later condition.
      val (harmless, ours) = later.partition(cannotFail)
      val others = earlier ++ harmless
      (Filter(ours.reduce(And), child), others.reduceOption(And).fold(child)(Filter(_, child)))
    case _ => (node, node.children.head)
  }
}
