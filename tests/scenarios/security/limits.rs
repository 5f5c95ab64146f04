//! Damaged, oversized and stalled input, to a broker whose memory is capped.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::scope;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use ottla_tests::{Cluster, Program, Wire, patience, until};
use ottla_wire::records::{self, Codec, Record};
use ottla_wire::version::Format;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::storage::requests::{append, contents, fetch, produce, records};

const MEMORY_CAP: u64 = 1 << 30;

fn batch(codec: Codec, value: &[u8]) -> Bytes {
    records::build(Format::V2, codec, [Record { value: Some(value), ..Record::default() }]).unwrap()
}

#[test]
fn a_flood_of_bad_input_under_a_memory_cap_leaves_the_broker_serving_and_its_data_whole() {
    let settings = [("queued.max.request.bytes", "16000000"), ("socket.request.max.bytes", "16000000")];
    let mut cluster = Cluster::single(Program::Ottla, &settings);
    ["t", "other"].iter().for_each(|topic| cluster.create_topic(topic, 1, 1, &[]));
    let broker = cluster.broker(1);
    let cap = Rlimit { current: Some(MEMORY_CAP), maximum: Some(MEMORY_CAP) };
    prlimit(Pid::from_raw(broker.process().id() as i32), Resource::Data, cap).unwrap();
    let (mut wire, address) = (broker.connect(), broker.address());
    append(&mut wire, "t", records(0..100));
    let before = contents(&fetch(&mut wire, 11, "t", 0, 1 << 20));

    // They announce 3 GB in all, and stay until the end.
    let stalled = (0..200).map(|_| TcpStream::connect(&address).unwrap());
    let stalled: Vec<_> =
        stalled.inspect(|mut stream| stream.write_all(&[0, 0xf0, 0, 0, 0, 0, 0, 3]).unwrap()).collect();
    append(&mut wire, "other", batch(Codec::None, &vec![7; 900_000]));

    for length in [16_000_001, i32::MAX, -1, i32::from_be_bytes(*b"GET ")] {
        let mut stranger = broker.connect();
        stranger.send_bytes(&length.to_be_bytes()).unwrap();
        assert!(stranger.receive_frame().is_err(), "{length}");
    }

    // Well-formed orders are obeyed from anyone where there are no ACLs, so they have no place here.
    let orders =
        [ApiKey::LeaderAndIsr, ApiKey::StopReplica, ApiKey::UpdateMetadata, ApiKey::ControlledShutdown];
    let mut random = fastrand::Rng::with_seed(9);
    let served = wire.call(&ApiVersionsRequest::default(), 0).api_keys;
    for api in served.iter().filter(|api| orders.iter().all(|key| *key as i16 != api.api_key)) {
        for version in (api.min_version..=api.max_version).flat_map(|version| [version; 4]) {
            let noise =
                (0..random.usize(..60)).map(|_| [0, 0, 1, 2, 0x7f, 0xff, random.u8(..)][random.usize(..7)]);
            let frame =
                [&api.api_key.to_be_bytes()[..], &version.to_be_bytes(), &[0; 6], &noise.collect::<Vec<_>>()]
                    .concat();
            let mut stranger = broker.connect().with_timeout(Duration::from_millis(20)).unwrap();
            stranger.send_bytes(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat()).unwrap();
            drop(stranger.receive_frame());
        }
    }

    let bombs = [Codec::Zstd, Codec::Lz4].map(|codec| batch(codec, &vec![0; 140 << 20]));
    // Metadata v0 for a million topics with no name, in a frame that is filled up to 15 MB.
    let mut crowd =
        [&15_000_000u32.to_be_bytes()[..], &[0, 3, 0, 0, 0, 0, 0, 0, 0, 0], &1_000_000u32.to_be_bytes()]
            .concat();
    crowd.resize(15_000_004, 0);
    scope(|scope| {
        for bomb in bombs.iter().cycle().take(24) {
            scope.spawn(|| {
                let answer = produce(&mut Wire::open(&address).unwrap(), "t", bomb.clone(), 60_000);
                assert!(
                    answer.error_message.is_some_and(|why| why.contains("decompresses to more")),
                    "{}",
                    answer.error_code
                );
            });
        }
        for _ in 0..8 {
            scope.spawn(|| {
                let mut stranger = Wire::open(&address).unwrap();
                stranger.send_bytes(&crowd).unwrap();
                stranger.receive_frame().unwrap();
            });
        }
    });
    let mut damaged = records(0..5).to_vec();
    damaged[70] ^= 1;
    assert_eq!(produce(&mut wire, "t", damaged.into(), 60_000).error_code, 2);

    assert_eq!(contents(&fetch(&mut wire, 11, "t", 0, 1 << 20)), before);
    assert_eq!(append(&mut wire, "t", records(100..101)), 100);
    for mut stream in stalled {
        stream.set_read_timeout(Some(patience())).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0, "a stalled request costs its connection");
    }
    assert!(broker.stop().success() && !broker.log().contains("panicked"));
    broker.restart();
    assert_eq!(append(&mut broker.connect(), "t", records(101..102)), 101);
}

#[test]
fn connections_past_a_limit_are_closed_and_idle_ones_make_room() {
    let mut cluster = Cluster::single(Program::Ottla, &[]);
    for key in ["max.connections", "max.connections.per.ip"] {
        let broker = cluster.broker(1);
        broker.stop();
        ["max.connections", "max.connections.per.ip"]
            .iter()
            .for_each(|it| broker.set(it, if *it == key { 5 } else { 99 }));
        broker.set("connections.max.idle.ms", 2000);
        broker.restart();
        let is_served = |wire: &mut Wire| wire.try_call(&ApiVersionsRequest::default(), 0).is_ok();
        let mut held = Vec::new();
        until("a refusal", || {
            held.push(broker.connect());
            !is_served(held.last_mut().unwrap())
        });
        assert!(broker.log_of_last_run().contains(&format!("{key} is reached")));
        until("room", || is_served(&mut broker.connect()));
    }
}

#[test]
fn a_connection_is_idle_from_its_last_request_and_not_from_its_first() {
    let cluster = Cluster::single(Program::Ottla, &[("connections.max.idle.ms", "3000")]);
    let broker = &cluster.brokers[0];
    let mut busy = broker.connect();
    busy.call(&ApiVersionsRequest::default(), 0);
    let mut silent = broker.connect();
    silent.call(&ApiVersionsRequest::default(), 0);
    std::thread::scope(|scope| {
        let closed = scope.spawn(|| silent.receive_frame().unwrap_err().kind());
        until("the later connection to be closed", || {
            busy.call(&ApiVersionsRequest::default(), 0);
            closed.is_finished()
        });
        assert_eq!(closed.join().unwrap(), std::io::ErrorKind::UnexpectedEof);
    });
    busy.call(&ApiVersionsRequest::default(), 0);
}
