package dev.protolane.spark

import org.apache.spark.sql.SparkSessionExtensions
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.execution.{SparkPlan, SparkStrategy}

/** The value of `spark.sql.extensions` that makes `from_protobuf` run natively. */
final class ProtolaneExtensions extends (SparkSessionExtensions => Unit) {
  override def apply(extensions: SparkSessionExtensions): Unit = {
    extensions.injectPreCBORule(_ => ExtractCalls)
    extensions.injectPreCBORule(_ => PruneFields)
    extensions.injectPlannerStrategy(_ => PlanDecode)
  }
}

private object PlanDecode extends SparkStrategy {
  override def apply(plan: LogicalPlan): Seq[SparkPlan] = plan match {
    case ProtolaneDecode(call, input, decoded, child) =>
      Seq(ProtolaneDecodeExec(call.schema, input, decoded, planLater(child)))
    case _ => Nil
  }
}
