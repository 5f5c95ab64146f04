//! What is passed through, and what a bad or slow peer costs.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpListener;

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, MetadataRequest};
use ottla_tests::{Gateway, Kafka, Port, Tool, Wire, until};
use ottla_wire::records::Codec;
use ottla_wire::version::Format;

use super::{Stage, noise, values};
use crate::storage::metrics::{http, metric};
use crate::storage::requests::{append, fetch_request, fetched};

fn is_closed(wire: &mut Wire) -> bool {
    wire.receive_frame()
        .is_err_and(|error| matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset))
}

/// kafka-node's old consumer fetches again only after an error.
#[test]
fn a_gateway_that_dies_resets_its_clients() {
    let stage = Stage::shared();
    let mut gateway = Gateway::configure(&stage.cluster.bootstrap(), "", "");
    gateway.restart();
    let mut wire = gateway.connect();
    wire.call(&ApiVersionsRequest::default(), 0);
    gateway.process().kill();
    assert_eq!(wire.receive_frame().unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn every_version_of_kafka_4_is_offered_and_the_dropped_ones_too() {
    let stage = Stage::shared();
    let [ours, kafkas] = [stage.gateway.connect(), stage.direct()]
        .map(|mut wire| wire.call(&ApiVersionsRequest::default(), 0).api_keys);
    assert_eq!(ours.len(), kafkas.len());
    for (ours, kafkas) in ours.iter().zip(&kafkas) {
        // Its v2 names the controllers' addresses.
        let newest = if ours.api_key == ApiKey::DescribeQuorum as i16 { 1 } else { kafkas.max_version };
        // Kafka 3.9 had neither share groups nor a request of theirs.
        let oldest = if ours.api_key < 76 { 0 } else { kafkas.min_version };
        assert_eq!((ours.api_key, ours.min_version, ours.max_version), (kafkas.api_key, oldest, newest));
    }
}

#[test]
fn transactions_and_the_newest_kinds_of_group_pass_through() {
    let stage = Stage::shared();
    stage.cluster.create_topic("newest", 1, 1, &[]);
    let at = format!("--bootstrap-server {}", stage.gateway.address());
    let write = "--topic newest --num-records 20 --record-size 10 --throughput -1 --transactional-id t --transaction-duration-ms 1";
    Kafka::V4.tool(Tool::ProducerPerformance, &format!("{at} {write}")).success();
    let read = format!("{at} --topic newest --max-messages 20");
    let committed =
        "--from-beginning --isolation-level read_committed --command-property group.protocol=consumer";
    assert_eq!(
        Kafka::V4.tool(Tool::ConsoleConsumer, &format!("{read} {committed}")).success().lines().count(),
        20
    );
    let earliest =
        "--alter --entity-type groups --entity-name shared --add-config share.auto.offset.reset=earliest";
    Kafka::V4.tool(Tool::Configs, &format!("{at} {earliest}")).success();
    let share = Tool::Class("org.apache.kafka.tools.consumer.ConsoleShareConsumer");
    assert_eq!(Kafka::V4.tool(share, &format!("{read} --group shared")).success().lines().count(), 20);
    // The coordinator and the leader were reached through the gateway, and not round it.
    for request in ["EndTxn", "ConsumerGroupHeartbeat", "Produce\",version=\"13", "Fetch\",version=\"18"] {
        assert!(
            http(&stage.gateway.metrics, "GET /metrics")
                .contains(&format!("requests_total{{request=\"{request}\""))
        );
    }
}

#[test]
fn a_clients_damaged_bytes_cost_its_connection_after_what_was_sound_is_answered() {
    let stage = Stage::shared();
    let framed = |body: &[u8]| [&(body.len() as u32).to_be_bytes(), body].concat();
    for (bytes, cause) in [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "is the peer speaking TLS or HTTP?"),
        (framed(&[0, 3]), "its request is cut short"),
        (framed(&[0, 4, 0, 0, 0, 0, 0, 1, 0, 0]), "request 4 v0 is not served"),
        (framed(&[0, 3, 0, 99, 0, 0, 0, 1, 0, 0]), "request 3 v99 is not served"),
        (
            framed(&[0, 2, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff]),
            "not a valid ListOffsetsRequest v0",
        ),
        (
            framed(&[0x60, 0x82, 2, 0, 6, 9, 0x2a, 0x86, 0x48]),
            "it logs in with Kerberos, which Kafka does not offer",
        ),
    ] {
        let mut wire = stage.gateway.connect();
        let sound =
            ottla_wire::frame::encode_request(&MetadataRequest::default(), 1, 0, &"test".into()).unwrap();
        wire.send_bytes(&[&sound[..], &bytes].concat()).unwrap();
        assert_eq!(wire.receive::<MetadataRequest>(1).unwrap().brokers.len(), 1, "{cause}");
        assert!(is_closed(&mut wire), "{cause}");
        stage.gateway.await_log(cause);
    }
}

#[test]
fn a_brokers_damaged_bytes_cost_one_connection_and_are_never_an_acknowledgement() {
    let port = Port::reserve();
    let broker = TcpListener::bind(port.address()).unwrap();
    // With no login of its own, the gateway asks this broker only for its versions.
    let mut gateway = Gateway::configure(&port.address(), "", "kafka.security.protocol=SASL_PLAINTEXT");
    gateway.restart();
    let write = super::produce::request("t", 0, noise(Format::V0, Codec::None, 1, 9), -1);
    let cases: [(&[u8], bool, &str); 5] = [
        (&[0xff; 8], true, "a frame announces -1 bytes"),
        (&[0, 0, 0, 4, 0, 0, 0, 9], true, "it is not to the request that is next"),
        (&[0, 0, 0, 6, 0, 0, 0, 0, 0, 0], true, "not a valid ProduceResponse"),
        (&[0, 0, 0, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], true, "it leaves out a partition"),
        (&[0, 0, 0, 8, 0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff], false, "the brokers in it cannot be read"),
    ];
    for (answer, is_write, cause) in cases {
        let mut wire = gateway.connect();
        if is_write { wire.send(&write, 0) } else { wire.send(&MetadataRequest::default(), 1) }.unwrap();
        let is_the_clients = |stream: &mut std::net::TcpStream| {
            let mut start = [0; 6];
            stream.read_exact(&mut start).is_ok() && start[5] != ApiKey::ApiVersions as u8
        };
        let mut stream =
            broker.incoming().flatten().find_map(|mut it| is_the_clients(&mut it).then_some(it)).unwrap();
        stream.write_all(answer).unwrap();
        assert!(is_closed(&mut wire), "{cause}");
        gateway.await_log(cause);
    }
    assert!(http(&gateway.metrics, "GET /health/ready").contains("503"));
    gateway.process().assert_running();
}

#[test]
fn clients_that_read_nothing_delay_nobody_and_those_that_hang_up_are_freed() {
    let stage = Stage::shared();
    stage.topic("stalled", 1, &[]);
    let batch = noise(Format::V2, Codec::None, 9, 100_000);
    (0..8).for_each(|_| _ = append(&mut stage.direct(), "stalled", batch.clone()));
    let mut gateway = Gateway::configure(&stage.cluster.bootstrap(), "", "");
    gateway.restart();
    let held = || metric(&gateway.metrics, "ottla_gateway_held_bytes") >> 20;
    let stall = |version| {
        let mut wire = gateway.connect();
        (0..20).for_each(|_| wire.send(&fetch_request("stalled", 1, 50 << 20), version).unwrap());
        wire
    };
    let stalled: Vec<Wire> = [0, 4, 11].into_iter().cycle().take(45).map(stall).collect();
    until("the memory for old consumers to be used up", || held() >= 64);
    let mut wire = gateway.connect();
    for version in [0, 4, 11] {
        wire.send(&fetch_request("stalled", 1, 1 << 20), version).unwrap();
        assert_eq!(values(&fetched(&mut wire, version).records.unwrap()).len(), 9);
    }

    let waiting = [0, 11].map(|version| {
        let mut wire = gateway.connect();
        wire.send(&fetch_request("stalled", 73, 100).with_min_bytes(1).with_max_wait_ms(600_000), version)
            .unwrap();
        wire
    });
    until("the long polls", || metric(&gateway.metrics, "ottla_gateway_connections") == 48);
    drop((stalled, wire, waiting));
    until("the connections to be freed", || metric(&gateway.metrics, "ottla_gateway_connections") == 0);
    assert_eq!(held(), 0);
}

#[test]
fn a_broker_with_no_port_raises_an_alarm_and_its_own_address_is_never_given_out() {
    let stage = Stage::shared();
    let mut gateway = Gateway::configure(&stage.cluster.bootstrap(), "", "");
    let squatter = TcpListener::bind(gateway.address_of(1)).unwrap();
    gateway.restart();
    let given = |gateway: &Gateway| {
        let broker = gateway.connect().call(&MetadataRequest::default(), 12).brokers.remove(0);
        format!("{}:{}", broker.host, broker.port)
    };
    assert_eq!(given(&gateway), "unserved.invalid:0");
    gateway.await_log("cannot reach broker 1: cannot listen on");
    assert_eq!(metric(&gateway.metrics, "ottla_gateway_unserved_brokers"), 1);
    drop(squatter);
    until("the port to be opened", || http(&gateway.metrics, "GET /health/ready").contains("200 OK"));
    assert_eq!(given(&gateway), gateway.address_of(1));

    gateway.set(&format!("ottla.broker.1.advertised.listeners=PLAINTEXT://{}", stage.cluster.bootstrap()));
    let refused = gateway.run("--check");
    assert!(refused.code == Some(1) && refused.stdout.contains("Kafka itself advertises"), "{refused:?}");
    gateway.set("ottla.broker.1.advertised.listeners=PLAINTEXT://kafka1.example:9092");
    assert!(gateway.run("--check").success().contains("is served by another gateway"));
    gateway.restart();
    assert_eq!(given(&gateway), "kafka1.example:9092");
}
