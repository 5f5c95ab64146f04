//! Finding a coordinator, and the life of a group.

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use ottla_tests::{text, until};
use ottla_wire::offsets_topic::consumer_protocol::Subscription;

use super::side::Side;

/// The only member of a group.
#[derive(Clone)]
pub struct Member {
    pub group: String,
    pub id: StrBytes,
    pub instance: Option<StrBytes>,
}

impl Member {
    /// It has joined generation 1 and has yet to sync.
    pub fn joined(side: &mut Side, group: &str, instance: Option<&str>) -> Self {
        let instance = instance.map(text);
        let request = join(group).with_group_instance_id(instance.clone());
        let answer = side.wire.call(&request, if instance.is_some() { 5 } else { 3 });
        assert_eq!((answer.error_code, answer.generation_id), (0, 1), "{group}");
        Self { group: group.into(), id: answer.member_id, instance }
    }

    pub fn stable(side: &mut Side, group: &str, instance: Option<&str>) -> Self {
        let member = Self::joined(side, group, instance);
        assert_eq!(side.wire.call(&member.sync(3), 3).error_code, 0);
        member
    }

    fn with_id(&self, id: &str) -> Self {
        Self { id: text(id), ..self.clone() }
    }

    fn in_group(&self, group: &str) -> Self {
        Self { group: group.into(), ..self.clone() }
    }

    fn sync(&self, version: i16) -> SyncGroupRequest {
        let assignment = SyncGroupRequestAssignment::default().with_member_id(self.id.clone());
        SyncGroupRequest::default()
            .with_group_id(text(&self.group))
            .with_generation_id(1)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_protocol_type((version >= 5).then(|| text("consumer")))
            .with_protocol_name((version >= 5).then(|| text("range")))
            .with_assignments(vec![assignment.with_assignment(Bytes::from_static(b"mine"))])
    }

    fn heartbeat(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(text(&self.group))
            .with_generation_id(1)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
    }

    pub fn leave(&self, version: i16) -> LeaveGroupRequest {
        let request = LeaveGroupRequest::default().with_group_id(text(&self.group));
        let identity = MemberIdentity::default().with_member_id(self.id.clone());
        match version {
            ..3 => request.with_member_id(self.id.clone()),
            _ => request.with_members(vec![identity.with_group_instance_id(self.instance.clone())]),
        }
    }
}

fn protocol(name: &str) -> Vec<JoinGroupRequestProtocol> {
    let subscription = Subscription { topics: vec!["logs".into()] }.encode().unwrap();
    vec![JoinGroupRequestProtocol::default().with_name(text(name)).with_metadata(subscription)]
}

fn join(group: &str) -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(text(group))
        .with_session_timeout_ms(600_000)
        .with_rebalance_timeout_ms(600_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(protocol("range"))
}

pub fn find(kind: i8, key: &str, version: i16) -> FindCoordinatorRequest {
    let request = FindCoordinatorRequest::default().with_key_type(kind);
    if version < 4 {
        request.with_key(text(key))
    } else {
        request.with_coordinator_keys(vec![text(key), text("other")])
    }
}

pub fn run(side: &mut Side) {
    side.ask("before there is an offsets topic", &find(0, "g", 0), 0);
    // These five names fall on the five partitions.
    for group in ["a", "b", "c", "d", "e"] {
        let describe = DescribeGroupsRequest::default().with_groups(vec![text(group)]);
        until("a coordinator", || side.wire.call(&find(0, group, 0), 0).error_code == 0);
        until("a loaded coordinator", || side.wire.call(&describe, 0).groups[0].error_code == 0);
    }
    for version in side.versions::<FindCoordinatorRequest>() {
        side.ask("a group", &find(0, "g", version), version);
        side.ask("the empty name", &find(0, "", version), version);
        if version >= 1 {
            side.ask("a share group", &find(2, "s", version), version);
            side.ask("an unknown kind", &find(9, "g", version), version);
        }
    }
    for script in [joins, syncs, heartbeats, leaves, descriptions] {
        script(side);
    }
}

fn joins(side: &mut Side) {
    for version in side.versions::<JoinGroupRequest>() {
        let right = join(&format!("join-{version}"));
        let mut ask = |case: &str, request: &JoinGroupRequest| side.ask(case, request, version).unwrap();
        ask("no group name", &join(""));
        ask("too short a session", &right.clone().with_session_timeout_ms(1));
        ask("too long a session", &right.clone().with_session_timeout_ms(i32::MAX));
        ask("a member of an unknown group", &right.clone().with_member_id(text("ghost")));
        let mut answer = ask("the first member", &right);
        if version >= 4 {
            answer = ask("with the id that it was given", &right.clone().with_member_id(answer.member_id));
        }
        let again = right.clone().with_member_id(answer.member_id);
        ask("the same again", &again);
        ask("no protocol", &right.clone().with_protocols(Vec::new()));
        ask("another protocol", &right.clone().with_protocols(protocol("sticky")));
        ask("another protocol type", &again.clone().with_protocol_type(text("connect")));
        ask("an unknown member", &right.clone().with_member_id(text("ghost")));
        ask("one more protocol", &again.with_protocols([protocol("sticky"), protocol("range")].concat()));
        if version >= 5 {
            let old = Member::stable(side, &format!("join-static-{version}"), Some("one"));
            let restarted = join(&old.group).with_group_instance_id(old.instance);
            side.ask("a restarted static member", &restarted, version);
            side.ask("its former self", &restarted.with_member_id(old.id), version);
        }
    }
}

fn syncs(side: &mut Side) {
    for version in side.versions::<SyncGroupRequest>() {
        let member = Member::joined(side, &format!("sync-{version}"), (version >= 3).then_some("one"));
        let mut ask = |case: &str, request: SyncGroupRequest| drop(side.ask(case, &request, version));
        ask("no group name", member.in_group("").sync(version));
        ask("an unknown group", member.in_group("unknown").sync(version));
        ask("another member id", member.with_id("ghost").sync(version));
        ask("another generation", member.sync(version).with_generation_id(7));
        if version >= 5 {
            ask("another protocol", member.sync(version).with_protocol_name(Some(text("sticky"))));
            ask("no protocol", member.sync(version).with_protocol_name(None));
        }
        ask("the leader", member.sync(version));
        ask("once it is stable", member.sync(version).with_assignments(Vec::new()));
    }
}

fn heartbeats(side: &mut Side) {
    for version in side.versions::<HeartbeatRequest>() {
        let member = Member::stable(side, &format!("heartbeat-{version}"), (version >= 3).then_some("one"));
        let mut ask = |case: &str, request: HeartbeatRequest| drop(side.ask(case, &request, version));
        ask("a member", member.heartbeat());
        ask("no group name", member.in_group("").heartbeat());
        ask("an unknown group", member.in_group("unknown").heartbeat());
        ask("another member id", member.with_id("ghost").heartbeat());
        ask("another generation", member.heartbeat().with_generation_id(-1));
        let mut newcomer = side.cluster.brokers[0].connect();
        newcomer.send(&join(&member.group), 3).unwrap();
        until("a rebalance", || side.wire.call(&member.heartbeat(), version).error_code != 0);
        side.ask("during a rebalance", &member.heartbeat(), version);
        side.ask("during a rebalance", &member.sync(3), 3);
    }
}

fn leaves(side: &mut Side) {
    for version in side.versions::<LeaveGroupRequest>() {
        let member = Member::stable(side, &format!("leave-{version}"), (version >= 3).then_some("one"));
        side.ask("no group name", &member.in_group("").leave(version), version);
        side.ask("an unknown group", &member.in_group("unknown").leave(version), version);
        side.ask("another member id", &member.with_id("ghost").leave(version), version);
        side.ask("a member", &member.leave(version), version);
        side.ask("one that has left", &member.leave(version), version);
        if version >= 3 {
            let member = Member::stable(side, &format!("leave-static-{version}"), Some("one"));
            side.ask("by instance id alone", &member.with_id("").leave(version), version);
            side.ask("no one", &member.leave(version).with_members(Vec::new()), version);
        }
    }
}

fn descriptions(side: &mut Side) {
    let groups = ["join-0", "sync-0", "sync-3", "heartbeat-0", "leave-0", "unknown", ""].map(text);
    for version in side.versions::<DescribeGroupsRequest>() {
        let request = DescribeGroupsRequest::default().with_groups(groups.to_vec());
        side.ask("every state", &request, version);
        if version >= 3 {
            side.ask("with what is allowed", &request.with_include_authorized_operations(true), version);
        }
    }
    for version in side.versions::<ListGroupsRequest>() {
        let all = ListGroupsRequest::default();
        side.ask("all", &all, version);
        if version >= 4 {
            side.ask(
                "by state",
                &all.clone().with_states_filter(vec![text("stable"), text("Empty")]),
                version,
            );
            side.ask("by an unknown state", &all.clone().with_states_filter(vec![text("asleep")]), version);
        }
        if version >= 5 {
            side.ask("by type", &all.clone().with_types_filter(vec![text("Classic")]), version);
            side.ask("by another type", &all.with_types_filter(vec![text("consumer")]), version);
        }
    }
    for version in side.versions::<DeleteGroupsRequest>() {
        let names = [&format!("leave-{version}"), "sync-0", "unknown", ""].map(text);
        let request = DeleteGroupsRequest::default().with_groups_names(names.to_vec());
        side.ask("empty, live and unknown", &request, version);
        side.ask("the same again", &request, version);
    }
}
