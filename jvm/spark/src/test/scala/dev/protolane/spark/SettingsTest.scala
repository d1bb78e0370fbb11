package dev.protolane.spark

import scala.collection.mutable
import scala.util.{Properties, Try}

import org.apache.spark.SPARK_VERSION
import org.junit.jupiter.api.Assertions._
import org.junit.jupiter.api.Test

/** The choices that need no session. */
class SettingsTest {
  @Test def onlyKnownReleasesAreServed(): Unit = {
    val scala = Properties.versionNumberString
    for (known <- Seq(SPARK_VERSION, SPARK_VERSION + "-amzn-0")) {
      assertEquals(None, SparkReleases.obstacle(known, scala))
    }
    val otherLine = if (Sessions.isAtLeast("4.0")) "3.5.1" else "4.1.0"
    for (unknown <- Seq("3.4.4", "4.10.0", "5.0.0", "4", "", otherLine)) {
      assertTrue(SparkReleases.obstacle(unknown, scala).exists(_.contains(s"this is Spark $unknown ")), unknown)
    }
    assertTrue(SparkReleases.obstacle("3.5.0", scala).isDefined)
    assertTrue(SparkReleases.obstacle(SPARK_VERSION, "3.3.0").isDefined)
  }

  @Test def tasksFollowSparksGpuAssignment(): Unit = {
    val cases = Seq("auto" -> Some("3"), "gpu" -> Some("3"), "cpu" -> Some("3"), "auto" -> None, "gpu" -> None)
    val chosen = cases.map { case (choice, assigned) => Devices(choice, 0).runOn(assigned)(device => device) }
    assertEquals(Seq("gpu:3", "gpu:3", "cpu", "cpu", "gpu:0"), chosen)
  }

  @Test def aGpuIsGivenUpOnlyWhenTheCpuDoesBetter(): Unit = {
    val tried = mutable.Buffer.empty[String]
    def run(failing: String*) = Try(Devices("auto", 0).runOn(Some("7")) { device =>
      tried += device
      require(!failing.contains(device))
    }).isSuccess
    assertEquals(Seq(false, true, true, true), Seq(run("gpu:7", "cpu"), run(), run("gpu:7"), run()))
    assertEquals(Seq("gpu:7", "cpu", "gpu:7", "gpu:7", "cpu", "cpu"), tried.toList)
  }
}
