package dev.protolane.spark

import java.io.ByteArrayOutputStream
import java.lang.reflect.InvocationTargetException
import java.util.Locale

import scala.collection.JavaConverters._
import scala.collection.mutable

import dev.protolane.{Decoder, ProtobufSchema, SparkBridge}
import org.apache.spark.sql.catalyst.expressions.Expression
import org.apache.spark.sql.internal.SQLConf
import org.apache.spark.sql.types.DataType

/** The constant arguments of a `from_protobuf` call, and the paths that the query reads: all, if there are none. */
private final case class DecodeCall(
    message: String,
    descriptorSet: Seq[Byte],
    options: Map[String, String],
    paths: Seq[String] = Nil) {

  lazy val schema: ProtobufSchema = {
    val builder = ProtobufSchema.fromDescriptorSet(descriptorSet.toArray).message(message).select(paths: _*)
    builder.option("dialect", "spark").option("spark-version", SparkReleases.running)
    (options - "mode").foreach { case (key, value) => builder.sparkOption(key, value) }
    builder.build()
  }

  def isPermissive: Boolean = options.get("mode").exists(_.equalsIgnoreCase("PERMISSIVE"))

  def dataType: DataType = {
    val decoder = Decoder.builder(schema).device("cpu").build()
    try DataType.fromJson(SparkBridge.rowType(decoder)) finally decoder.close()
  }

  override def toString: String = schema.toString
}

/** The constant arguments of a `to_protobuf` call, and the type of its structs as JSON. */
private final case class EncodeCall(message: String, descriptorSet: Seq[Byte], rowType: String) {
  def sharedEncoder: SparkBridge.Encoder =
    EncodeCall.encoders(this)(new SparkBridge.Encoder(descriptorSet.toArray, message, SparkReleases.running, rowType))

  override def toString: String = message
}

private object EncodeCall {
  private val encoders = new Recent[EncodeCall, SparkBridge.Encoder]
}

/** Reads Spark's calls by reflection, since spark-protobuf is optional and may have a class loader of its own. */
private object Calls {
  private val Extensions = "spark.sql.function.protobufExtensions.enabled"

  def isDecode(expression: Expression): Boolean =
    expression.getClass.getName == "org.apache.spark.sql.protobuf.ProtobufDataToCatalyst"

  def isEncode(expression: Expression): Boolean =
    expression.getClass.getName == "org.apache.spark.sql.protobuf.CatalystDataToProtobuf"

  def isStock(expression: Expression): Boolean = isDecode(expression) || isEncode(expression)

  /** Throws if protolane cannot give what Spark gives. */
  def decode(stock: Expression): DecodeCall = {
    val options = get[Map[String, String]](stock, "options").map { case (key, value) =>
      key.toLowerCase(Locale.ROOT) -> value
    }
    val hasExtensions = storedSet(stock).isDefined && SQLConf.get.isModifiable(Extensions) &&
      SQLConf.get.getConfString(Extensions).toBoolean
    val (message, types) = messageAndTypes(stock, getPrivate(stock, "messageDescriptor"))
    val call = DecodeCall(message, types, if (hasExtensions) options + (Extensions -> "true") else options)
    if (!DataType.equalsIgnoreNullability(call.dataType, stock.dataType)) refuse("protolane would give it other types")
    call
  }

  /** Likewise. */
  def encode(stock: Expression): EncodeCall = {
    val rowType = stock.children.head.dataType
    // Spark's own serializer says which types go with which fields in this release.
    getPrivate(stock, "serializer")
    val hasIntervals = rowType.json.contains("\"interval ")
    if (hasIntervals && SQLConf.get.legacyIntervalEnabled) refuse("Spark drops the days of legacy intervals")
    val (message, types) = messageAndTypes(stock, getPrivate(stock, "protoDescriptor"))
    val call = EncodeCall(message, types, rowType.json)
    call.sharedEncoder
    call
  }

  private def refuse(reason: String): Nothing = throw new IllegalArgumentException(reason)

  private def storedSet(stock: Expression): Option[Array[Byte]] = get(stock, "binaryFileDescriptorSet")

  /** `descriptor` is the one that Spark has chosen, by a short name or from a generated class. */
  private def messageAndTypes(stock: Expression, descriptor: AnyRef): (String, Seq[Byte]) = {
    val types = storedSet(stock).getOrElse(descriptorSet(get[AnyRef](descriptor, "getFile")))
    (get[String](descriptor, "getFullName"), types.toSeq)
  }

  private def get[T](owner: AnyRef, method: String): T = owner.getClass.getMethod(method).invoke(owner).asInstanceOf[T]

  private def getPrivate(owner: AnyRef, name: String): AnyRef = {
    val method = owner.getClass.getDeclaredMethod(name)
    method.setAccessible(true)
    try method.invoke(owner) catch { case failure: InvocationTargetException => throw failure.getCause }
  }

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
