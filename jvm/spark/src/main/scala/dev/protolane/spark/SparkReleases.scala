package dev.protolane.spark

import java.util.Properties

/**
 * The releases that this jar is for. The extension uses Spark's internals and copies its results, and both change.
 *
 * This may run on another Scala than it was built for, so it uses none of Scala's collections.
 */
private object SparkReleases {
  /** `3.5` for `3.5.1-amzn-0`. */
  def minorOf(version: String): String = version.replaceFirst("^(\\d+\\.\\d+).*", "$1")

  def running: String = minorOf(org.apache.spark.SPARK_VERSION)

  /** Why the extension cannot serve these versions. */
  def obstacle(sparkVersion: String, scalaVersion: String): Option[String] = {
    val known = new Properties
    val stored = getClass.getResourceAsStream("releases.properties")
    try known.load(stored) finally stored.close()
    val knownSpark = known.getProperty("spark")
    val knownScala = known.getProperty("scala")
    val isKnown = (", " + knownSpark + ",").contains(", " + minorOf(sparkVersion) + ",")
    if (!isKnown || knownScala != minorOf(scalaVersion)) {
      Some("this protolane jar is for Spark " + knownSpark + " with Scala " + knownScala + ", and this is Spark " +
        sparkVersion + " with Scala " + scalaVersion)
    } else if (sparkVersion.matches("3\\.5\\.0(\\D.*)?")) {
      Some("Spark 3.5.0 makes a struct of nulls of a bad row, and protolane a null, as 3.5.1 and later do")
    } else None
  }
}
