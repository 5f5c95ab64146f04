//! Fetch sessions, by hand.

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use ottla_tests::{Cluster, Program, Wire, text};
use ottla_wire::envelope::decode_fetch_response;

use super::requests::{append, contents, fetch_request, records};

/// The error, the session, and each topic in the answer with its number of records.
fn answer(wire: &mut Wire) -> (i16, i32, Vec<(String, usize)>) {
    let response = decode_fetch_response(wire.receive_frame().unwrap().slice(4..), 11).unwrap();
    let topics =
        response.responses.iter().map(|it| (it.topic.to_string(), contents(&it.partitions[0]).len()));
    (response.error_code, response.session_id, topics.collect())
}

#[test]
fn a_session_sends_only_changes_and_serves_its_partitions_in_turn() {
    let cluster = Cluster::single(Program::Ottla, &[]);
    let (mut writer, mut reader) = (cluster.brokers[0].connect(), cluster.brokers[0].connect());
    for topic in ["a", "b"] {
        cluster.create_topic(topic, 1, 1, &[]);
        append(&mut writer, topic, records(0..1));
    }
    let at = |topic, offset| fetch_request(topic, offset, 1 << 20);
    let only = |topic: &str, count| vec![(topic.to_owned(), count)];
    let both = FetchRequest::default().with_topics([at("a", 1).topics, at("b", 1).topics].concat());
    reader.send(&both.with_session_epoch(0), 11).unwrap();
    let (_, id, first) = answer(&mut reader);
    assert!(id > 0 && first == [only("a", 0), only("b", 0)].concat());
    let send = |reader: &mut Wire, epoch, request: FetchRequest| {
        reader.send(&request.with_session_id(id).with_session_epoch(epoch), 11).unwrap();
    };

    send(&mut reader, 1, FetchRequest::default());
    assert_eq!(answer(&mut reader), (0, id, vec![]));
    send(&mut reader, 2, FetchRequest::default().with_min_bytes(1).with_max_wait_ms(600_000));
    append(&mut writer, "b", records(1..4));
    assert_eq!(answer(&mut reader), (0, id, only("b", 3)), "a resting partition wakes the fetch");

    // There is room for one batch, and the partition that had to wait goes first the next time.
    append(&mut writer, "a", records(1..3));
    let mut served = [3, 4].map(|epoch| {
        send(&mut reader, epoch, FetchRequest::default().with_max_bytes(1));
        answer(&mut reader).2.into_iter().find(|(_, count)| *count > 0).unwrap().0
    });
    served.sort();
    assert_eq!(served, ["a", "b"]);

    let forgotten = ForgottenTopic::default().with_topic(text("b")).with_partitions(vec![0]);
    send(&mut reader, 5, at("a", 3).with_forgotten_topics_data(vec![forgotten]));
    assert_eq!(answer(&mut reader), (0, id, vec![]));
    for (epoch, error) in [(5, 71), (6, 70)] {
        send(&mut reader, epoch, FetchRequest::default());
        assert_eq!(answer(&mut reader).0, error);
    }
}
