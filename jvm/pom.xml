<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.protolane</groupId>
  <artifactId>protolane-parent</artifactId>
  <version>0.1.0</version>
  <packaging>pom</packaging>

  <modules>
    <module>core</module>
    <module>spark</module>
    <module>spark-3.5</module>
  </modules>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <!-- Spark 3.5 may run on Java 8. Tests always need 17. -->
    <maven.compiler.release>8</maven.compiler.release>
    <maven.compiler.testRelease>17</maven.compiler.testRelease>
    <arrow.version>19.0.0</arrow.version>
    <!-- The Cargo profile's folder under target/, from which the native library is taken. -->
    <native.profile>release</native.profile>
    <!-- Or any other folder, as an absolute path. -Dnative.aarch64=FOLDER adds a library for Linux on Arm. -->
    <native.folder>${project.basedir}/../../target/${native.profile}</native.folder>
    <!-- Tests are short, so they are quicker without the optimizing compiler. -->
    <test.jit>-XX:TieredStopAtLevel=1</test.jit>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter</artifactId>
      <version>6.1.3</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <!-- What the two builds of the extension share. -->
    <pluginManagement>
      <plugins>
        <plugin>
          <groupId>net.alchim31.maven</groupId>
          <artifactId>scala-maven-plugin</artifactId>
          <version>4.10.0</version>
          <configuration>
            <recompileMode>all</recompileMode>
            <sourceDir>${project.basedir}/../spark/src/main/scala</sourceDir>
            <testSourceDir>${project.basedir}/../spark/src/test/scala</testSourceDir>
            <jvmArgs>
              <jvmArg>-XX:TieredStopAtLevel=1</jvmArg>
              <jvmArg>-XX:+UseSerialGC</jvmArg>
            </jvmArgs>
            <args>
              <arg>-deprecation</arg>
              <arg>-feature</arg>
              <arg>${scala.lint}</arg>
              <arg>-Xfatal-warnings</arg>
              <!-- Scala 2.12 has no other converters. -->
              <arg>-Wconf:msg=JavaConverters:silent</arg>
            </args>
          </configuration>
          <executions>
            <execution>
              <id>main</id>
              <goals>
                <goal>compile</goal>
              </goals>
            </execution>
            <execution>
              <id>tests</id>
              <goals>
                <goal>testCompile</goal>
              </goals>
              <configuration>
                <release>${maven.compiler.testRelease}</release>
              </configuration>
            </execution>
          </executions>
        </plugin>
        <plugin>
          <artifactId>maven-surefire-plugin</artifactId>
          <configuration>
            <argLine>
              -Xmx3g ${test.jit}
              --add-opens=java.base/java.lang=ALL-UNNAMED
              --add-opens=java.base/java.lang.invoke=ALL-UNNAMED
              --add-opens=java.base/java.net=ALL-UNNAMED
              --add-opens=java.base/java.nio=ALL-UNNAMED
              --add-opens=java.base/java.util=ALL-UNNAMED
              --add-opens=java.base/sun.nio.ch=ALL-UNNAMED
              --add-opens=java.base/sun.util.calendar=ALL-UNNAMED
            </argLine>
            <environmentVariables>
              <!-- What the executors of a local cluster need. -->
              <SPARK_HOME>${project.build.directory}/spark-home</SPARK_HOME>
              <SPARK_SCALA_VERSION>${scala.binary.version}</SPARK_SCALA_VERSION>
              <SPARK_LOCAL_IP>127.0.0.1</SPARK_LOCAL_IP>
            </environmentVariables>
          </configuration>
        </plugin>
      </plugins>
    </pluginManagement>
    <plugins>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.16.0</version>
        <configuration>
          <compilerArgs>
            <arg>-Xlint:all,-classfile,-options,-path</arg>
            <arg>-Werror</arg>
          </compilerArgs>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.5.0</version>
      </plugin>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <version>3.5.1</version>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.6.1</version>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <id>benchmark</id>
      <activation>
        <property>
          <name>workloads</name>
        </property>
      </activation>
      <properties>
        <test.jit>-XX:TieredStopAtLevel=4</test.jit>
      </properties>
    </profile>
  </profiles>
</project>
