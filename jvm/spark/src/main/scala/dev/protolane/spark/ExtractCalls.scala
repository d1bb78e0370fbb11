package dev.protolane.spark

import scala.util.Try
import scala.util.control.NonFatal

import org.apache.spark.sql.catalyst.catalog.HiveTableRelation
import org.apache.spark.sql.catalyst.expressions.{Left => _, Right => _, _}
import org.apache.spark.sql.catalyst.plans.logical._
import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.connector.read.SupportsRuntimeV2Filtering
import org.apache.spark.sql.execution.datasources.{HadoopFsRelation, LogicalRelation}
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2ScanRelation
import org.apache.spark.sql.types._

/**
 * Moves each `from_protobuf` and `to_protobuf` call into a node below its own, which works on whole batches.
 *
 * That node never fails on a row. The call's place keeps a [[Checked]] or a [[Completed]], which does so only where
 * Spark would have.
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
          if (plan.exists(isRealTime)) Some("the query streams in real-time mode")
          else if (readsFileNames) Some("the query reads the names of its files")
          else if (hasJoin && passesPartitions(node)) Some("a join could prune its partitions")
          else None
        extractAll(node, obstacle)
      }
    }

  /** That mode refuses operators that it does not know. Releases before 4.1 lack it, and these methods. */
  private def isRealTime(node: LogicalPlan): Boolean = node.nodeName == "StreamingDataSourceV2ScanRelation" && Try {
    val relation = node.getClass.getMethod("relation").invoke(node)
    relation.getClass.getMethod("realTimeModeDuration").invoke(relation) != None
  }.getOrElse(false)

  /** Each before those that it is an argument of. */
  private def calls(node: LogicalPlan): Seq[Expression] =
    node.expressions.flatMap(_.collect { case own if Calls.isStock(own) => own }).reverse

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
        obstacle.orElse(obstacleTo(node, stock)).toLeft(()).flatMap(_ => extract(node, stock)) match {
          case Right(extracted) => from(extracted, refused)
          case Left(reason) =>
            logWarning(s"${stock.prettyName} stays with Spark, because $reason")
            from(node, refused + stock.canonicalized)
        }
      }
    val extracted = from(node, Set.empty)
    if (extracted.output == node.output) extracted else Project(node.output, extracted)
  }

  private def obstacleTo(node: LogicalPlan, stock: Expression): Option[String] = node match {
    case groups: Aggregate if groups.aggregateExpressions.exists(takesGroups(groups, stock)) =>
      Some("it takes the result of an aggregation")
    case _: Project | _: Filter | _: Aggregate | _: Generate | _: Expand =>
      val (input, beside) = (stock.children.head, node.children.head.output.filter(needed(node)).map(_.dataType))
      if (!input.deterministic || input.exists(isBoundElsewhere)) Some("its input is not a function of the row alone")
      else if (!cannotFail(input) && !isAlwaysEvaluated(node, stock)) Some("its input could fail on other rows")
      else if (!beside.forall(isColumnar)) Some("a column beside it has no columnar form")
      else None
    case _ => Some(s"it is in a ${node.nodeName}")
  }

  /** Whether `expression` evaluates the call for each group, and not for each row. */
  private def takesGroups(node: Aggregate, stock: Expression)(expression: Expression): Boolean = expression match {
    case _: aggregate.AggregateExpression => false
    case key if node.groupingExpressions.exists(_.semanticEquals(key)) => false
    case _ => isSame(stock)(expression) || expression.children.exists(takesGroups(node, stock))
  }

  private def isSame(stock: Expression)(other: Expression): Boolean =
    Calls.isStock(other) && other.semanticEquals(stock)

  private def needed(node: LogicalPlan): Attribute => Boolean = (node.references ++ node.outputSet).contains(_)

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
    case _: GetStructField | _: CreateNamedStruct | _: Substring | _: Length | _: OctetLength =>
      expression.children.forall(cannotFail)
    case Subtract(length @ (_: Length | _: OctetLength), IntegerLiteral(count), _) => count >= 0 && cannotFail(length)
    case cast: Cast =>
      cast.child.dataType.isInstanceOf[StringType] && cast.dataType == BinaryType && cannotFail(cast.child)
    case _ => false
  }

  private def isAlwaysEvaluated(node: LogicalPlan, stock: Expression): Boolean = {
    def leadsToIt(expression: Expression): Boolean = expression match {
      case _: Alias | _: GetStructField | _: Cast => leadsToIt(expression.children.head)
      // This puts an envelope before a message.
      case Concat(parts) => parts.exists(leadsToIt)
      case _ => isSame(stock)(expression) || Calls.isStock(expression) && leadsToIt(expression.children.head)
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

  /** The plan with the call moved, or why protolane refuses the call. */
  private def extract(node: LogicalPlan, stock: Expression): Either[String, LogicalPlan] = try {
    Right(if (Calls.isDecode(stock)) extractDecode(node, stock) else extractEncode(node, stock))
  } catch {
    case cause @ (NonFatal(_) | _: LinkageError) => Left(Option(cause.getMessage).getOrElse(cause.toString))
  }

  private def extractDecode(node: LogicalPlan, stock: Expression): LogicalPlan = {
    val call = Calls.decode(stock)
    val (upper, lower) = separate(node)
    val input = named(stock.children.head)
    val decoded = AttributeReference("decoded", stock.dataType)()
    val below = Project((lower.output.filter(needed(upper)) :+ input).distinct, lower)
    val value = if (call.isPermissive) decoded else Checked(decoded, input.toAttribute, new StockCall(stock))
    withChild(replace(upper, stock, value), ProtolaneDecode(call, input.toAttribute, decoded, below))
  }

  private def extractEncode(node: LogicalPlan, stock: Expression): LogicalPlan = {
    val call = Calls.encode(stock)
    val (upper, lower) = separate(node)
    // The fields of a struct that is made for the call stay columns, so that they need not pass through rows.
    val (inputs, struct) = stock.children.head match {
      case made: CreateNamedStruct =>
        val fields = made.valExprs.map(named)
        val arguments = made.nameExprs.zip(fields).flatMap { case (name, field) => Seq(name, field.toAttribute) }
        (fields, CreateNamedStruct(arguments))
      case whole =>
        val column = named(whole)
        (Seq(column), column.toAttribute)
    }
    val (encoded, unusual) = (AttributeReference("encoded", BinaryType)(), AttributeReference("unusual", BinaryType)())
    val replaced = replace(upper, stock, Completed(encoded, unusual, stock.nullable, new StockCall(stock)))
    val kept = lower.output.filter(needed(replaced))
    val below = Project((kept ++ inputs).distinct, lower)
    withChild(replaced, ProtolaneEncode(call, struct, kept, encoded, unusual, below))
  }

  private def named(input: Expression): NamedExpression = input match {
    case column: Attribute => column
    case computed => Alias(computed, "protobuf")()
  }

  private def replace(node: LogicalPlan, stock: Expression, value: Expression): LogicalPlan =
    node.transformExpressionsDown { case same if isSame(stock)(same) => value }

  private def withChild(node: LogicalPlan, child: LogicalPlan): LogicalPlan = node.withNewChildren(Seq(child)) match {
    // It names the columns that it drops by their places.
    case generate: Generate =>
      val dropped = child.output.zipWithIndex.filterNot(column => node.outputSet.contains(column._1))
      generate.copy(unrequiredChildIndex = dropped.map(_._2))
    case other => other
  }

  /** A filter's other conditions stay next to the scan, where they prune files and spare decoding. */
  private def separate(node: LogicalPlan): (LogicalPlan, LogicalPlan) = node match {
    case Filter(condition, child) if condition.deterministic =>
      val isOurs = (part: Expression) => part.exists {
        case _: Checked | _: Completed => true
        case other => Calls.isStock(other)
      }
      val (earlier, later) = splitConjunctivePredicates(condition).span(!isOurs(_))
      // The call may guard a later condition.
      val (harmless, ours) = later.partition(cannotFail)
      val others = earlier ++ harmless
      (Filter(ours.reduce(And), child), others.reduceOption(And).fold(child)(Filter(_, child)))
    case _ => (node, node.children.head)
  }
}
