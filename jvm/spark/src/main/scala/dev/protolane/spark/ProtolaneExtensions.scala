package dev.protolane.spark

import org.apache.spark.SPARK_VERSION
import org.apache.spark.sql.SparkSessionExtensions
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.execution.{SparkPlan, SparkStrategy}
import org.slf4j.LoggerFactory

/** The value of `spark.sql.extensions` that makes `from_protobuf` and `to_protobuf` run natively. */
final class ProtolaneExtensions extends (SparkSessionExtensions => Unit) {
  // This runs on any Spark and any Scala, so all that depends on their releases is in other classes.
  override def apply(extensions: SparkSessionExtensions): Unit =
    SparkReleases.obstacle(SPARK_VERSION, scala.util.Properties.versionNumberString) match {
      case Some(reason) => LoggerFactory.getLogger(getClass).warn("Every query stays with Spark, because " + reason)
      case None => Rules.inject(extensions)
    }
}

private object Rules {
  def inject(extensions: SparkSessionExtensions): Unit = {
    extensions.injectPreCBORule(_ => ExtractCalls)
    extensions.injectPreCBORule(_ => PruneFields)
    extensions.injectPreCBORule(_ => SpreadFields)
    extensions.injectPlannerStrategy(_ => PlanCalls)
    extensions.injectColumnar(_ => ReadInPlace)
  }
}

private object PlanCalls extends SparkStrategy {
  override def apply(plan: LogicalPlan): Seq[SparkPlan] = plan match {
    case ProtolaneDecode(call, input, decoded, child) =>
      Seq(ProtolaneDecodeExec(call.schema, input, decoded, planLater(child)))
    case ProtolaneEncode(call, struct, kept, encoded, unusual, child) =>
      Seq(ProtolaneEncodeExec(call, struct, kept, encoded, unusual, planLater(child)))
    case _ => Nil
  }
}
