# ZooKeeper, three brokers and the migrator, for trying Ottla out. Nothing here is secured, so ports are
# published on loopback only: ZooKeeper on 2181, and the brokers on 19092, 29092 and 39092.
#
#   docker compose up --build --detach
#   docker compose run --rm migrator status --all-groups
#
# Or Kafka 4 behind the gateway, for clients of any age on 49092 and in ZooKeeper's /gateway:
#
#   docker compose up --build --detach gateway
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

  kafka:
    image: apache/kafka:4.0.0
    profiles: [gateway]
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1

  # The root belongs to the brokers above. It ends well if the znode is there, whoever made it.
  chroot:
    image: zookeeper:3.8
    profiles: [gateway]
    depends_on:
      zookeeper:
        condition: service_healthy
    entrypoint: [sh, -c, "zkCli.sh -server zookeeper create /gateway; zkCli.sh -server zookeeper stat /gateway"]

  gateway:
    build: .
    profiles: [gateway]
    depends_on:
      kafka:
        condition: service_started
      chroot:
        condition: service_completed_successfully
    restart: unless-stopped
    entrypoint:
      - ottla-gateway
      - --bootstrap-server=kafka:9092
      - --zookeeper=zookeeper:2181/gateway
      - --listen=0.0.0.0:49092
      - --override=advertised.listeners=PLAINTEXT://127.0.0.1:49092
    # For bootstrapping, and for broker 1.
    ports: ["127.0.0.1:49092:49092", "127.0.0.1:49094:49094"]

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
