# ZooKeeper, three brokers and the migrator, for trying Ottla out. Nothing here is secured, so ports are
# published on loopback only: ZooKeeper on 2181, and the brokers on 19092, 29092 and 39092.
#
#   docker compose up --build --detach
#   docker compose run --rm migrator status --all-groups
name: ottla

x-broker: &broker
  build: .
  depends_on:
    zookeeper:
      condition: service_healthy
  restart: unless-stopped
  # Time to hand leadership over and close the logs.
  stop_grace_period: 2m
  entrypoint:
    - ottla-broker
    - --override=zookeeper.connect=zookeeper:2181
    - --override=log.dirs=/var/lib/ottla/data
    # Old consumers find a broker in ZooKeeper, by its first listener.
    - --override=listeners=HOST://0.0.0.0:9093,DOCKER://0.0.0.0:9092
    - --override=listener.security.protocol.map=HOST:PLAINTEXT,DOCKER:PLAINTEXT
    - --override=inter.broker.listener.name=DOCKER
    - --override=default.replication.factor=3
    - --override=min.insync.replicas=2

services:
  zookeeper:
    image: zookeeper:3.8
    restart: unless-stopped
    environment:
      ZOO_ADMINSERVER_ENABLED: "false"
    healthcheck:
      test: [CMD, zkServer.sh, status]
      interval: 5s
      timeout: 10s
      retries: 12
    ports: ["127.0.0.1:2181:2181"]
    volumes: ["zookeeper-data:/data", "zookeeper-log:/datalog"]

  broker-1:
    <<: *broker
    command:
      - --override=broker.id=1
      - --override=advertised.listeners=HOST://127.0.0.1:19092,DOCKER://broker-1:9092
    ports: ["127.0.0.1:19092:9093"]
    volumes: ["broker-1:/var/lib/ottla"]

  broker-2:
    <<: *broker
    command:
      - --override=broker.id=2
      - --override=advertised.listeners=HOST://127.0.0.1:29092,DOCKER://broker-2:9092
    ports: ["127.0.0.1:29092:9093"]
    volumes: ["broker-2:/var/lib/ottla"]

  broker-3:
    <<: *broker
    command:
      - --override=broker.id=3
      - --override=advertised.listeners=HOST://127.0.0.1:39092,DOCKER://broker-3:9092
    ports: ["127.0.0.1:39092:9093"]
    volumes: ["broker-3:/var/lib/ottla"]

  migrator:
    build: .
    # Runs only when asked for.
    profiles: [tools]
    depends_on: [broker-1, broker-2, broker-3]
    entrypoint:
      - ottla-migrator
      - --zookeeper=zookeeper:2181
      - --bootstrap-server=broker-1:9092,broker-2:9092,broker-3:9092
    command: [status, --all-groups]
    # Keeps the files that undo its changes.
    volumes: ["migrator:/var/lib/ottla"]

volumes:
  zookeeper-data:
  zookeeper-log:
  broker-1:
  broker-2:
  broker-3:
  migrator:
