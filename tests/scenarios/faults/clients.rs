//! Clients that are slow, gone or too many, and harm nobody else.

use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::{ApiVersionsRequest, FindCoordinatorRequest, JoinGroupRequest};
use ottla_tests::{Cluster, Port, Program, Wire, patience, text, until};
use ottla_wire::envelope::decode_fetch_response;
use ottla_wire::frame::encode_request;
use ottla_wire::records::{Codec, Record, build};
use ottla_wire::version::Format;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::storage::metrics::metric;
use crate::storage::requests::{append, contents, fetch, fetch_request, fetched, records};

pub fn limit_open_files(cluster: &mut Cluster, id: i32, limit: u64) {
    let pid = Pid::from_raw(cluster.broker(id).process().id().cast_signed());
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    prlimit(pid, Resource::Nofile, Rlimit { current: Some(limit), maximum }).unwrap();
}

#[test]
fn old_consumers_that_stall_hold_up_no_other_and_lose_nothing() {
    let mut cluster = Cluster::single(Program::Ottla, &[]);
    cluster.create_topic("t", 1, 1, &[]);
    let broker = cluster.broker(1);
    let value = |offset: i64| vec![offset as u8; 100_000];
    for offset in 0..90 {
        let value = value(offset);
        let batch = build(Format::V2, Codec::None, [Record { value: Some(&value), ..Record::default() }]);
        append(&mut broker.connect(), "t", batch.unwrap());
    }
    // Each answer is begun, and then not read. Together they are three times the shared memory.
    let mut stalled: Vec<_> = (0..24).map(|_| TcpStream::connect(broker.address()).unwrap()).collect();
    let request = encode_request(&fetch_request("t", 0, 8 << 20), 0, 0, &text("slow"));
    let request = request.unwrap();
    let begin = |stream: &mut TcpStream| {
        stream.write_all(&request).unwrap();
        stream.set_read_timeout(Some(patience())).unwrap();
        let mut length = [0; 4];
        stream.read_exact(&mut length).unwrap();
        u32::from_be_bytes(length) as usize
    };
    let lengths: Vec<_> = stalled.iter_mut().map(begin).collect();

    assert_eq!(contents(&fetch(&mut broker.connect(), 0, "t", 89, 1 << 20)), [(89, value(89))]);

    for (stream, length) in stalled.iter_mut().zip(lengths) {
        let mut body = vec![0; length];
        stream.read_exact(&mut body).expect("a stalled reader is not cut off");
        let answer = decode_fetch_response(Bytes::from(body).slice(4..), 0);
        let found = contents(&answer.unwrap().responses[0].partitions[0]);
        assert!(found.into_iter().eq((0..83).map(|offset| (offset, value(offset)))));
    }
}

#[test]
fn clients_that_hang_up_while_they_wait_are_let_go_at_once() {
    let port = Port::reserve();
    let settings =
        [("ottla.metrics.listener", &*port.address()), ("group.initial.rebalance.delay.ms", "600000")];
    let mut cluster = Cluster::single(Program::Ottla, &settings);
    cluster.create_topic("t", 1, 1, &[]);
    let broker = cluster.broker(1);
    let mut wire = broker.connect();
    append(&mut wire, "t", records(0..1));
    let find = FindCoordinatorRequest::default().with_key(text("g"));
    until("a coordinator", || wire.call(&find, 0).error_code == 0);
    let join = JoinGroupRequest::default()
        .with_group_id(text("g"))
        .with_session_timeout_ms(600_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("range"))]);
    until("the coordinator to load", || wire.call(&join, 4).error_code == 79);

    let poll = fetch_request("t", 1, 1000).with_min_bytes(1).with_max_wait_ms(600_000);
    let wait = |number: usize| {
        let mut wire = broker.connect();
        match number % 3 {
            0 => wire.send(&join, 0).unwrap(),
            // The close may lie behind a request that has not been read yet.
            polls => (0..polls).for_each(|_| wire.send(&poll, 4).unwrap()),
        }
        wire
    };
    let waiting: Vec<Wire> = (0..600).map(wait).collect();
    wire.send(&poll, 4).unwrap();
    until("all to be connected", || metric(&port, "ottla_connections") > 600);
    drop(waiting);
    until("their sockets to be closed", || metric(&port, "ottla_connections") < 10);

    append(&mut broker.connect(), "t", records(1..2));
    assert_eq!(contents(&fetched(&mut wire, 4)).len(), 1, "one that stayed has gone on waiting");
}

#[test]
fn connections_leave_the_logs_their_descriptors() {
    let mut cluster = Cluster::single(Program::Ottla, &[]);
    cluster.create_topic("t", 1, 1, &[("segment.bytes", "100")]);
    let mut wire = cluster.broker(1).connect();
    limit_open_files(&mut cluster, 1, 256);

    let mut crowd: Vec<_> = (0..300).map(|_| cluster.broker(1).connect()).collect();
    crowd.retain_mut(|wire| wire.try_call(&ApiVersionsRequest::default(), 0).is_ok());
    assert!((100..200).contains(&crowd.len()), "{} were served, and the rest closed", crowd.len());
    assert!(cluster.broker(1).log().contains("limit on open files (ulimit -n) is reached"));

    // Each of these opens a segment of its own.
    (0..10).for_each(|offset| assert_eq!(append(&mut wire, "t", records(0..1)), offset));
    cluster.zookeeper.znodes().set("/brokers/topics/new", r#"{"version":1,"partitions":{"0":[1]}}"#);
    assert_eq!(append(&mut wire, "new", records(0..1)), 0);
    drop(crowd);
    cluster.broker(1).wait_ready();
}
