# Which groups ottla-migrator works on, and where. docs/migrator.md lists every key.
version: 1
zookeeper: 127.0.0.1:2181
bootstrap-server: 127.0.0.1:9092
groups:
  - name: billing
