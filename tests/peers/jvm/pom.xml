<?xml version="1.0" encoding="UTF-8"?>
<!-- Builds nothing: each profile names the jars of one Apache Kafka release, for ../fetch.sh. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ottla</groupId>
  <artifactId>peers</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <profiles>
    <profile>
      <id>old</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka_2.11</artifactId>
          <version>${kafka}</version>
          <exclusions>
            <!-- Optional parts of log4j 1.2.15 that Maven Central does not hold. -->
            <exclusion><groupId>com.sun.jmx</groupId><artifactId>*</artifactId></exclusion>
            <exclusion><groupId>com.sun.jdmk</groupId><artifactId>*</artifactId></exclusion>
            <exclusion><groupId>javax.jms</groupId><artifactId>*</artifactId></exclusion>
          </exclusions>
        </dependency>
        <!-- 0.10 uses it, and it left the JDK with Java 11. -->
        <dependency>
          <groupId>jakarta.xml.bind</groupId>
          <artifactId>jakarta.xml.bind-api</artifactId>
          <version>2.3.3</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>middle</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka_${scala}</artifactId>
          <version>${kafka}</version>
        </dependency>
        <dependency>
          <groupId>org.slf4j</groupId>
          <artifactId>slf4j-reload4j</artifactId>
          <version>1.7.36</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>current</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka_2.13</artifactId>
          <version>${kafka}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka-tools</artifactId>
          <version>${kafka}</version>
          <exclusions>
            <exclusion><groupId>org.apache.kafka</groupId><artifactId>connect-runtime</artifactId></exclusion>
            <exclusion><groupId>org.apache.logging.log4j</groupId><artifactId>*</artifactId></exclusion>
          </exclusions>
        </dependency>
        <!-- One logger and one configuration file then serve every release. -->
        <dependency>
          <groupId>org.slf4j</groupId>
          <artifactId>slf4j-reload4j</artifactId>
          <version>1.7.36</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
