package dev.protolane.spark

import java.io.ByteArrayOutputStream
import java.util.Locale

import scala.collection.mutable
import scala.jdk.CollectionConverters._
import scala.util.Using

import dev.protolane.{Decoder, ProtobufSchema}
import org.apache.arrow.memory.RootAllocator
import org.apache.spark.SPARK_VERSION
import org.apache.spark.sql.catalyst.expressions.Expression
import org.apache.spark.sql.internal.SQLConf
import org.apache.spark.sql.protolane.Internals
import org.apache.spark.sql.types.DataType

/** The constant arguments of a `from_protobuf` call, and the paths that the query reads: all, if there are none. */
private final case class ProtobufCall(
    message: String,
    descriptorSet: Seq[Byte],
    options: Map[String, String],
    paths: Seq[String] = Nil) {

  lazy val schema: ProtobufSchema = {
    val builder = ProtobufSchema.fromDescriptorSet(descriptorSet.toArray).message(message).select(paths: _*)
    builder.option("dialect", "spark").option("spark-version", SPARK_VERSION.split('.').take(2).mkString("."))
    (options - "mode").foreach { case (key, value) => builder.sparkOption(key, value) }
    builder.build()
  }

  def isPermissive: Boolean = options.get("mode").exists(_.equalsIgnoreCase("PERMISSIVE"))

  def dataType: DataType = Using.resources(new RootAllocator(), Decoder.builder(schema).device("cpu").build()) {
    (allocator, decoder) => Internals.fromArrow(decoder.field(allocator))
  }

  override def toString: String = schema.toString
}

private object ProtobufCall {
  private val Extensions = "spark.sql.function.protobufExtensions.enabled"

  /** It is matched by name, since spark-protobuf is optional and may have a class loader of its own. */
  def isStock(expression: Expression): Boolean =
    expression.getClass.getName == "org.apache.spark.sql.protobuf.ProtobufDataToCatalyst"

  def of(stock: Expression): ProtobufCall = {
    val name = get[String](stock, "messageName")
    val options = get[Map[String, String]](stock, "options").map { case (key, value) =>
      key.toLowerCase(Locale.ROOT) -> value
    }
    get[Option[Array[Byte]]](stock, "binaryFileDescriptorSet") match {
      case Some(stored) =>
        val hasExtensions = SQLConf.get.getConfString(Extensions, "false").toBoolean
        ProtobufCall(name, stored.toSeq, options ++ Option.when(hasExtensions)(Extensions -> "true"))
      case None =>
        // Generated classes may use either the usual protobuf runtime or Spark's shaded one.
        val descriptor = Internals.classForName(name).getMethod("getDescriptor").invoke(null)
        ProtobufCall(get[String](descriptor, "getFullName"), descriptorSet(get[AnyRef](descriptor, "getFile")).toSeq,
          options)
    }
  }

  private def get[T](owner: AnyRef, method: String): T = owner.getClass.getMethod(method).invoke(owner).asInstanceOf[T]

  private def descriptorSet(main: AnyRef): Array[Byte] = {
    val (seen, out) = (mutable.Set.empty[AnyRef], new ByteArrayOutputStream)
    def add(file: AnyRef): Unit = if (seen.add(file)) {
      get[java.util.List[AnyRef]](file, "getDependencies").asScala.foreach(add)
      val proto = get[AnyRef](file, "toProto")
      out.write(1 << 3 | 2)
      proto.getClass.getMethod("writeDelimitedTo", classOf[java.io.OutputStream]).invoke(proto, out)
    }
    add(main)
    out.toByteArray
  }
}
