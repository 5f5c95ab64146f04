use kafka_protocol::messages::{DeleteGroupsRequest, LeaveGroupRequest};
use kafka_protocol::protocol::StrBytes;
use ottla_tests::{Client, Cluster, Consumer, Kafka, Store, text, until};

use super::{produce, weblogs};

fn wait_for_state(cluster: &Cluster, state: &str, members: usize) {
    until(&format!("the group to be {state} with {members} members"), || {
        let group = cluster.describe_group("g");
        &*group.group_state == state && group.members.len() == members
    });
}

/// Waits until the consumers own the six partitions between them, in equal shares.
fn wait_for_shares(consumers: &mut [Consumer]) {
    let share = 6 / consumers.len();
    until(&format!("{share} partitions each"), || {
        let mut owned: Vec<_> =
            consumers.iter_mut().flat_map(|it| it.assignment().to_vec()).map(|(_, p)| p).collect();
        owned.sort_unstable();
        owned == [0, 1, 2, 3, 4, 5] && consumers.iter_mut().all(|it| it.assignment().len() == share)
    });
}

fn wait_for_numbers(consumers: &mut [Consumer], count: u64) {
    let mut all = Vec::new();
    until(&format!("{count} records"), || {
        all = consumers.iter_mut().flat_map(Consumer::numbers).collect();
        all.len() as u64 >= count
    });
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..count));
}

fn member_ids(cluster: &Cluster) -> Vec<StrBytes> {
    cluster.describe_group("g").members.into_iter().map(|member| member.member_id).collect()
}

#[test]
fn three_consumers_share_six_partitions_and_two_take_over_from_one_that_is_killed() {
    let cluster = weblogs(0, &[]);
    let at = cluster.endpoints();
    assert_eq!(&*cluster.describe_group("g").group_state, "Dead");

    // A member that has stalled holds the group in each passing state for long enough to be seen.
    let mut stalled = Client::Librdkafka.at(&at).with("session.timeout.ms", 290_000).consumer("g", "weblogs");
    stalled.wait_for_partitions(6);
    let stalled_id = member_ids(&cluster).remove(0);
    stalled.kill();
    let mut consumers = [
        Client::Java(Kafka::V4).at(&at).consumer("g", "weblogs"),
        Client::KafkaPython(None).at(&at).with("session_timeout_ms", 45_000).consumer("g", "weblogs"),
        Client::Librdkafka.at(&at).with("session.timeout.ms", 10_000).consumer("g", "weblogs"),
    ];
    wait_for_state(&cluster, "PreparingRebalance", 4);
    consumers.iter_mut().for_each(|consumer| consumer.process().pause());
    let leave = LeaveGroupRequest::default().with_group_id(text("g")).with_member_id(stalled_id);
    assert_eq!(cluster.coordinator("g").1.call(&leave, 0).error_code, 0);
    wait_for_state(&cluster, "CompletingRebalance", 3);
    consumers.iter_mut().for_each(|consumer| consumer.process().resume());

    wait_for_state(&cluster, "Stable", 3);
    wait_for_shares(&mut consumers);
    produce(&cluster, 0..300);
    wait_for_numbers(&mut consumers, 300);
    consumers.iter_mut().for_each(Consumer::commit);

    consumers[2].kill();
    wait_for_shares(&mut consumers[..2]);
    wait_for_state(&cluster, "Stable", 2);
    produce(&cluster, 300..600);
    wait_for_numbers(&mut consumers, 600);

    consumers[..2].iter_mut().for_each(Consumer::stop);
    wait_for_state(&cluster, "Empty", 0);
    let delete = DeleteGroupsRequest::default().with_groups_names(vec![text("g")]);
    assert_eq!(cluster.coordinator("g").1.call(&delete, 0).results[0].error_code, 0);
    wait_for_state(&cluster, "Dead", 0);
    assert_eq!(cluster.committed(Store::Topic, "g", "weblogs", 0), None);
}

#[test]
fn cooperative_members_hand_over_only_what_must_move() {
    let cluster = weblogs(60, &[]);
    let java = Client::Java(Kafka::V3_9).at(&cluster.endpoints());
    let java = java
        .with("partition.assignment.strategy", "org.apache.kafka.clients.consumer.CooperativeStickyAssignor");
    let mut consumers = vec![java.clone().consumer("g", "weblogs")];
    wait_for_numbers(&mut consumers, 60);
    consumers.push(java.consumer("g", "weblogs"));
    wait_for_shares(&mut consumers);
    produce(&cluster, 60..120);
    wait_for_numbers(&mut consumers, 120);
    let log = consumers[0].log();
    let revoked: Vec<_> = log.lines().filter(|line| line.contains("Revoke previously assigned")).collect();
    assert!(revoked.len() == 1 && revoked[0].matches("weblogs-").count() == 3, "{revoked:?}");
}

#[test]
fn neither_a_static_members_restart_nor_the_brokers_causes_a_rebalance() {
    let mut cluster = weblogs(0, &[]);
    let at = cluster.endpoints();
    let start = |instance: &str| {
        Client::Librdkafka.at(&at).with("group.instance.id", instance).consumer("g", "weblogs")
    };
    let rebalances = |cluster: &Cluster| cluster.brokers[0].log().matches("PreparingRebalance").count();
    let mut consumers = [start("a"), start("b")];
    wait_for_shares(&mut consumers);
    let (share, before) = (consumers[1].assignment().to_vec(), rebalances(&cluster));
    assert!(before > 0);

    consumers[1].kill();
    consumers[1] = start("b");
    consumers[1].wait_for_partitions(3);
    assert_eq!(consumers[1].assignment(), share);

    let members = member_ids(&cluster);
    cluster.broker(1).restart();
    produce(&cluster, 0..60);
    wait_for_numbers(&mut consumers, 60);
    consumers.iter_mut().for_each(Consumer::commit);
    assert_eq!((member_ids(&cluster), rebalances(&cluster)), (members, before));
}
