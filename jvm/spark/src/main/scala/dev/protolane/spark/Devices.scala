package dev.protolane.spark

import scala.collection.mutable

import dev.protolane.{Decoder, GpuBudget, ProtobufSchema}
import org.apache.spark.TaskContext
import org.apache.spark.network.util.JavaUtils
import org.apache.spark.sql.internal.SQLConf

/** Where tasks decode. It is made on the driver, and used in a task. */
private final case class Devices(choice: String, gpuBytes: Long) {
  def forTask: String =
    Devices.resolve(choice, TaskContext.get().resources().get("gpu").flatMap(_.addresses.headOption))

  def decoder(schema: ProtobufSchema): Decoder = Devices.decoder(schema, forTask, gpuBytes)
}

private object Devices {
  private val MostDecoders = 32
  /** An executor's tasks share decoders, with their generated code, and one budget for each GPU. */
  private val decoders = mutable.LinkedHashMap.empty[(ProtobufSchema, String), Decoder]
  private val budgets = mutable.Map.empty[String, GpuBudget]

  def apply(conf: SQLConf): Devices = Devices(
    conf.getConfString("spark.protolane.device", "auto"),
    JavaUtils.byteStringAsBytes(conf.getConfString("spark.protolane.gpu.memory", "4g")))

  def resolve(choice: String, assigned: Option[String]): String = (choice, assigned) match {
    case ("auto" | "gpu", Some(address)) => s"gpu:$address"
    case ("auto", None) => "cpu"
    case ("gpu", None) => "gpu:0"
    case _ => choice
  }

  /** One that is forgotten is freed when its last task lets go of it. */
  private def decoder(schema: ProtobufSchema, device: String, gpuBytes: Long): Decoder = synchronized {
    val decoder = decoders.remove((schema, device)).getOrElse {
      val builder = Decoder.builder(schema).mode(Decoder.Mode.PERMISSIVE).device(device).threads(1)
      if (device != "cpu") builder.gpuBudget(budgets.getOrElseUpdate(device, new GpuBudget(gpuBytes)))
      builder.build()
    }
    decoders((schema, device)) = decoder
    if (decoders.size > MostDecoders) decoders -= decoders.head._1
    decoder
  }
}
