package dev.protolane.spark

private object Partitions {
  /** To append to a partition's iterator. Under `coalesce` one task reads many, so its own end comes too late. */
  def atTheEnd(free: => Unit): Iterator[Nothing] = {
    free
    Iterator.empty
  }
}
