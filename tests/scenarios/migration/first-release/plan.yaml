version: 1
zookeeper: zk1:2181/kafka
bootstrap-server: kafka1:9092
separate-zookeeper: false
exclude: ["plain"]
groups:
  - name: spark
    rename: spark-v2
    topics: [t]
    retention: 90d
    last-read: true
    prefer: zookeeper
  - name: spout
    storm-root: /storm
  - pattern: "d*"
    offsets-znode: offsets
