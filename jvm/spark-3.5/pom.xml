<!-- The sources of ../spark, built for Spark 3.5. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>dev.protolane</groupId>
    <artifactId>protolane-parent</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>protolane-spark-3.5_2.12</artifactId>

  <properties>
    <scala.binary.version>2.12</scala.binary.version>
    <!-- Scala 2.12 takes a private object for unused when only other files use it. -->
    <scala.lint>-Xlint:-unused,_</scala.lint>
    <spark.version>3.5.10</spark.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql_2.12</artifactId>
      <version>${spark.version}</version>
      <scope>provided</scope>
    </dependency>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-protobuf_2.12</artifactId>
      <version>${spark.version}</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>dev.protolane</groupId>
      <artifactId>protolane</artifactId>
      <version>${project.version}</version>
      <!-- The extension needs no Arrow, and must not replace the one that Spark has. -->
      <exclusions>
        <exclusion>
          <groupId>org.apache.arrow</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>

  <build>
    <testResources>
      <testResource>
        <directory>../spark/src/test/resources</directory>
      </testResource>
    </testResources>
    <plugins>
      <plugin>
        <groupId>net.alchim31.maven</groupId>
        <artifactId>scala-maven-plugin</artifactId>
      </plugin>
    </plugins>
  </build>
</project>
