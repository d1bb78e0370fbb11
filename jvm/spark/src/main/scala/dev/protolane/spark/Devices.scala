package dev.protolane.spark

import scala.collection.concurrent.TrieMap

import dev.protolane.{BadRowException, Decoder, GpuBudget, ProtobufSchema, ProtolaneException}
import org.apache.spark.TaskContext
import org.apache.spark.network.util.JavaUtils
import org.apache.spark.sql.internal.SQLConf
import org.slf4j.LoggerFactory

/** Where tasks decode. It is made on the driver, and used in a task. */
private final case class Devices(choice: String, gpuBytes: Long) {
  /** Runs `work` on the task's device. */
  def run[T](work: String => T): T =
    runOn(TaskContext.get().resources().get("gpu").flatMap(_.addresses.headOption))(work)

  /** Under `auto`, what fails on the assigned GPU is done again on the CPU. */
  def runOn[T](assigned: Option[String])(work: String => T): T = (choice, assigned.map("gpu:" + _)) match {
    case ("auto", Some(gpu)) if !Devices.unusable.contains(gpu) =>
      try work(gpu) catch {
        case bad: BadRowException => throw bad
        case cause @ (_: ProtolaneException | _: IllegalArgumentException) =>
          // If this fails too, the fault is not the GPU's.
          val result = work("cpu")
          Devices.giveUp(gpu, cause)
          result
      }
    case ("auto", _) => work("cpu")
    case ("gpu", gpu) => work(gpu.getOrElse("gpu:0"))
    case _ => work(choice)
  }

  def decoder(schema: ProtobufSchema, device: String): Decoder = Devices.decoders((schema, device)) {
    val builder = Decoder.builder(schema).mode(Decoder.Mode.PERMISSIVE).device(device).threads(1)
    if (device != "cpu") builder.gpuBudget(Devices.budgets.getOrElseUpdate(device, new GpuBudget(gpuBytes)))
    builder.build()
  }
}

private object Devices {
  /** An executor's tasks share decoders, one budget for each GPU, and what they have learnt of the GPUs. */
  private val decoders = new Recent[(ProtobufSchema, String), Decoder]
  private val budgets = TrieMap.empty[String, GpuBudget]
  private val unusable = TrieMap.empty[String, Unit]

  def apply(conf: SQLConf): Devices = Devices(
    conf.getConfString("spark.protolane.device", "auto"),
    JavaUtils.byteStringAsBytes(conf.getConfString("spark.protolane.gpu.memory", "4g")))

  private def giveUp(gpu: String, cause: Throwable): Unit = if (unusable.putIfAbsent(gpu, ()).isEmpty) {
    LoggerFactory.getLogger(classOf[Devices])
      .warn(s"This executor decodes on the CPU in place of $gpu: ${cause.getMessage}")
  }
}
