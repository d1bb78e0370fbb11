package org.apache.spark.sql.protolane

import org.apache.arrow.memory.BufferAllocator
import org.apache.arrow.vector.types.pojo.Field
import org.apache.spark.sql.types.DataType
import org.apache.spark.sql.util.ArrowUtils
import org.apache.spark.util.Utils

/** What Spark keeps to its own packages. Not part of protolane's API. */
object Internals {
  def fromArrow(field: Field): DataType = ArrowUtils.fromArrowField(field)

  def newAllocator(name: String): BufferAllocator = ArrowUtils.rootAllocator.newChildAllocator(name, 0, Long.MaxValue)

  def classForName(name: String): Class[_] = Utils.classForName[Any](name)
}
