package dev.protolane.spark

import java.util.HexFormat

import scala.collection.JavaConverters._
import scala.util.Try

import org.apache.spark.sql.{Column, DataFrame, SparkSession}
import org.apache.spark.sql.catalyst.expressions.UnsafeProjection
import org.apache.spark.sql.execution.SQLExecution
import org.apache.spark.sql.functions.col
import org.apache.spark.sql.protobuf.functions.from_protobuf
import org.junit.jupiter.api.{AfterAll, TestInstance}
import org.junit.jupiter.api.Assertions.assertEquals

/** Runs each query with the extension and with stock Spark, in one session. `node` is what runs a call natively. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
abstract class Comparison(node: String) {
  protected val spark: SparkSession = Sessions.builder("local[2]").getOrCreate()
  import spark.implicits._

  protected val Permissive: Map[String, String] = Map("mode" -> "PERMISSIVE")
  protected val Extensions: String = "spark.sql.function.protobufExtensions.enabled"

  @AfterAll def stop(): Unit = spark.stop()

  /** An RDD keeps Spark from evaluating the query while it optimizes. */
  protected def table(rows: Seq[Array[Byte]]): DataFrame =
    spark.sparkContext.parallelize(rows.zipWithIndex, 2).toDF("value", "n")

  protected def hex(rows: String*): DataFrame = table(rows.map(row => HexFormat.of.parseHex(row.replace(" ", ""))))

  protected def decode(options: Map[String, String] = Permissive, message: String = "M",
      input: Column = col("value")): Column =
    from_protobuf(input, message, Sessions.kinds, options.asJava)

  /** The types and the bytes of all rows. Or Spark's condition for the error, or else the error's own text. */
  private def outcome(query: DataFrame): Either[String, (String, Seq[String])] = {
    val schema = query.schema
    val rows = Try(SQLExecution.withSQLConfPropagated(query.queryExecution.sparkSession) {
      query.queryExecution.toRdd.mapPartitions { rows =>
        val project = UnsafeProjection.create(schema)
        rows.map(row => HexFormat.of.formatHex(project(row).getBytes))
      }.collect()
    })
    rows.toEither.map(rows => (schema.json, rows.toList.sorted)).left.map { failure =>
      val causes = Iterator.iterate(failure)(_.getCause).takeWhile(_ != null).toList
      val conditions = causes.flatMap(cause => "\\[[A-Z_.]+\\]".r.findPrefixOf(String.valueOf(cause.getMessage)))
      conditions.headOption.getOrElse(causes.last.toString)
    }
  }

  /** Gives the plan, and the error if there is one. */
  protected def compare(query: => DataFrame, isNative: Boolean = true): (String, Option[String]) =
    compareWith(query, query, isNative)

  protected def compareWith(ours: DataFrame, stock: => DataFrame, isNative: Boolean): (String, Option[String]) = {
    val expected = Sessions.stock(spark)(outcome(stock))
    val found = outcome(ours)
    val plan = ours.queryExecution.executedPlan.toString
    assertEquals(isNative, plan.contains(node), plan)
    assertEquals(!isNative, ours.queryExecution.optimizedPlan.exists(_.expressions.exists(_.exists(Calls.isStock))))
    assertEquals(expected.map(_._1), found.map(_._1))
    for (theirs <- expected; own <- found) {
      assertEquals((Nil, Nil), (theirs._2.diff(own._2).take(1), own._2.diff(theirs._2).take(1)))
    }
    (plan, found.left.toOption)
  }
}
