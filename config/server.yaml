# server.properties as YAML. Keys may be dotted or nested, and a list stands for values with commas.

broker.id: 1
zookeeper:
  connect: 127.0.0.1:2181
log:
  dirs: [data]
listeners:
  - PLAINTEXT://127.0.0.1:9092

offsets.topic.replication.factor: 1
default.replication.factor: 1
transaction.state.log.replication.factor: 1
transaction.state.log.min.isr: 1
min.insync.replicas: 1
