//! Committing, fetching and deleting offsets, in both stores.

use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::offset_delete_request::*;
use kafka_protocol::messages::offset_fetch_request::*;
use ottla_tests::text;

use super::groups::Member;
use super::side::Side;

const ASKED: [(&str, &[i32]); 4] =
    [("logs", &[0, 1, 9, -1]), ("old", &[0]), ("unknown", &[0]), ("a/b", &[0])];

fn commit(group: &str, metadata: Option<&str>, version: i16) -> OffsetCommitRequest {
    let partition = |index: &i32| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(*index)
            .with_committed_offset(100 + i64::from(version))
            .with_committed_leader_epoch(if version >= 6 { 3 } else { -1 })
            .with_committed_metadata(metadata.map(text))
    };
    let topic = |(name, partitions): (&str, &[i32])| {
        OffsetCommitRequestTopic::default()
            .with_name(text(name))
            .with_partitions(partitions.iter().map(partition).collect())
    };
    OffsetCommitRequest::default().with_group_id(text(group)).with_topics(ASKED.map(topic).into())
}

fn fetch(group: &str, all: bool, version: i16) -> OffsetFetchRequest {
    if version < 8 {
        let topic = |(name, partitions): (&str, &[i32])| {
            OffsetFetchRequestTopic::default().with_name(text(name)).with_partition_indexes(partitions.into())
        };
        return OffsetFetchRequest::default()
            .with_group_id(text(group))
            .with_topics((!all).then(|| ASKED.map(topic).into()));
    }
    let topic = |(name, partitions): (&str, &[i32])| {
        OffsetFetchRequestTopics::default().with_name(text(name)).with_partition_indexes(partitions.into())
    };
    let asking = |name| {
        OffsetFetchRequestGroup::default()
            .with_group_id(text(name))
            .with_topics((!all).then(|| ASKED.map(topic).into()))
    };
    OffsetFetchRequest::default().with_groups(vec![asking(group), asking("commit-1")])
}

pub fn run(side: &mut Side) {
    for version in side.versions::<OffsetCommitRequest>() {
        let group = format!("commit-{version}");
        let mut both = |case: &str, request: OffsetCommitRequest| {
            side.ask(case, &request, version);
            for fetch_version in [0, 7] {
                side.ask(
                    &format!("after {case}"),
                    &fetch(&request.group_id, false, fetch_version),
                    fetch_version,
                );
            }
        };
        if version >= 1 {
            both(
                "a member of an unknown group",
                commit(&group, None, version).with_generation_id_or_member_epoch(1),
            );
        }
        both("null metadata", commit(&group, None, version));
        both("metadata", commit(&group, Some("naïve"), version));
        both("too much metadata", commit(&group, Some(&"m".repeat(4097)), version));
        both("no group name", commit("", None, version));
        both("a slash in the group name", commit("x/y", None, version));
        both("nothing", commit(&group, None, version).with_topics(Vec::new()));
        let mut negative = commit(&format!("negative-{version}"), None, version);
        negative.topics[0].partitions[0].committed_offset = -1;
        both("offset -1", negative);
        if (2..=4).contains(&version) {
            both("a retention", commit(&group, Some("kept"), version).with_retention_time_ms(86_400_000));
        }
        if version >= 1 {
            member_commits(side, version);
        }
    }
    for version in side.versions::<OffsetFetchRequest>() {
        let group = format!("commit-{}", if version == 0 { 0 } else { 8 });
        side.ask("some partitions", &fetch(&group, false, version), version);
        side.ask("an unknown group", &fetch("unknown", false, version), version);
        if version >= 2 {
            side.ask("all partitions", &fetch(&group, true, version), version);
            side.ask("all of an unknown group", &fetch("unknown", true, version), version);
        }
        if version >= 7 {
            side.ask("stable offsets", &fetch(&group, false, version).with_require_stable(true), version);
        }
    }
    deletes(side);
}

fn member_commits(side: &mut Side, version: i16) {
    let from = |member: &Member| {
        commit(&member.group, None, version)
            .with_generation_id_or_member_epoch(1)
            .with_member_id(member.id.clone())
            .with_group_instance_id(member.instance.clone())
    };
    let member = Member::stable(side, &format!("member-{version}"), (version >= 7).then_some("one"));
    side.ask("a member", &from(&member), version);
    side.ask("another generation", &from(&member).with_generation_id_or_member_epoch(2), version);
    side.ask("another member id", &from(&member).with_member_id(text("ghost")), version);
    side.ask("an outsider in a live group", &commit(&member.group, None, version), version);
    let early = Member::joined(side, &format!("early-{version}"), None);
    side.ask("before the assignment", &from(&early), version);
}

fn deletes(side: &mut Side) {
    let partition = |index: &i32| OffsetDeleteRequestPartition::default().with_partition_index(*index);
    let topic = |(name, partitions): (&str, &[i32])| {
        OffsetDeleteRequestTopic::default()
            .with_name(text(name))
            .with_partitions(partitions.iter().map(partition).collect())
    };
    for version in side.versions::<OffsetDeleteRequest>() {
        for (case, group) in [
            ("a live group", "member-2"),
            ("an empty group", "commit-2"),
            ("an unknown group", "unknown"),
            ("no group name", ""),
        ] {
            let request = OffsetDeleteRequest::default()
                .with_group_id(text(group))
                .with_topics(ASKED.map(topic).into());
            side.ask(case, &request, version);
            side.ask(&format!("after deleting from {case}"), &fetch(group, true, 7), 7);
        }
    }
}
