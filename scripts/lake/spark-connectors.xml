<?xml version="1.0" encoding="UTF-8"?>
<!-- Spark's connectors for protobuf and Kafka, which PySpark lacks, without the jars that it has. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.protolane</groupId>
  <artifactId>spark-connectors</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <!-- That of pyspark in requirements-dev.txt. -->
    <spark.version>4.1.4</spark.version>
  </properties>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
        <configuration>
          <includeArtifactIds>
            spark-protobuf_2.13,spark-sql-kafka-0-10_2.13,spark-token-provider-kafka-0-10_2.13,kafka-clients,commons-pool2
          </includeArtifactIds>
        </configuration>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <id>spark-connectors</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.spark</groupId>
          <artifactId>spark-protobuf_2.13</artifactId>
          <version>${spark.version}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.spark</groupId>
          <artifactId>spark-sql-kafka-0-10_2.13</artifactId>
          <version>${spark.version}</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
