<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>dev.protolane</groupId>
    <artifactId>protolane-parent</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>protolane</artifactId>

  <dependencies>
    <dependency>
      <groupId>org.apache.arrow</groupId>
      <artifactId>arrow-c-data</artifactId>
      <version>${arrow.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.arrow</groupId>
      <artifactId>arrow-vector</artifactId>
      <version>${arrow.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.arrow</groupId>
      <artifactId>arrow-memory-unsafe</artifactId>
      <version>${arrow.version}</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <resources>
      <resource>
        <directory>../../target/${native.profile}</directory>
        <targetPath>dev/protolane/${os.name}-${os.arch}</targetPath>
        <includes>
          <include>libprotolane_jni.so</include>
          <include>libprotolane_jni.dylib</include>
        </includes>
      </resource>
      <!-- The native library holds Google's .proto files. -->
      <resource>
        <directory>../../crates/plan/include</directory>
        <targetPath>META-INF/licenses/protobuf</targetPath>
        <includes>
          <include>LICENSE</include>
        </includes>
      </resource>
    </resources>
    <plugins>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <configuration>
          <!-- A heap that is fixed and touched leaves only native memory to grow. -->
          <argLine>-Xcheck:jni -Xms128m -Xmx128m -XX:+AlwaysPreTouch --add-opens=java.base/java.nio=ALL-UNNAMED</argLine>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
