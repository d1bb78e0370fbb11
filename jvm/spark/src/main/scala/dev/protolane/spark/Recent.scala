package dev.protolane.spark

import scala.collection.mutable

/** What a JVM's tasks share. One that is forgotten is freed when its last task lets go of it. */
private final class Recent[K, V] {
  private val Most = 32
  private val values = mutable.LinkedHashMap.empty[K, V]

  def apply(key: K)(make: => V): V = synchronized {
    val value = values.remove(key).getOrElse(make)
    values(key) = value
    if (values.size > Most) values -= values.head._1
    value
  }
}
