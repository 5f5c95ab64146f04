use super::*;

#[test]
fn a_commit_is_acknowledged_and_seen_only_once_it_is_replicated() {
    let mut bench = Bench::new();
    bench.stalled = true;
    let ticket = bench.send(commit(&outsider(), "t", 5));
    assert_eq!((bench.reply(ticket), bench.offsets()), (None, String::new()));
    bench.replicate();
    assert_eq!((bench.reply(ticket), bench.offsets()), (Some(DONE), "t-0=5".into()));
}

#[test]
fn a_commit_that_timed_out_counts_once_the_log_commits_it() {
    let mut bench = Bench::new();
    bench.stalled = true;
    let ticket = bench.send(commit(&outsider(), "t", 5));
    bench.pass(5000);
    assert_eq!(bench.reply(ticket), Some(Err(RequestTimedOut)));
    bench.replicate();
    assert_eq!(bench.offsets(), "t-0=5");
}

#[test]
fn a_refused_write_changes_nothing() {
    let mut bench = Bench::new();
    bench.send(commit(&outsider(), "t", 5));
    bench.refusal = Some(NotEnoughReplicas);
    assert_eq!(bench.ask(commit(&outsider(), "t", 6)), Err(CoordinatorNotAvailable));
    assert_eq!(bench.ask(Request::Delete), Err(CoordinatorNotAvailable));
    assert_eq!(bench.offsets(), "t-0=5");
}

#[test]
fn only_current_members_commit_to_a_group_that_has_members() {
    let mut bench = Bench::new();
    assert_eq!(
        bench.ask(commit(&Caller { generation: Some(1), ..outsider() }, "t", 1)),
        Err(IllegalGeneration)
    );
    let member = bench.first_member(join());
    assert_eq!(bench.ask(commit(&outsider(), "t", 1)), Err(UnknownMemberId));
    bench.send(Request::Join(join()));
    assert_eq!(bench.ask(commit(&member, "t", 2)), DONE);
    bench.send(rejoin(&member));
    assert_eq!(bench.ask(commit(&member, "t", 3)), Err(IllegalGeneration));
    assert_eq!(
        bench.ask(commit(&Caller { generation: Some(2), ..member }, "t", 4)),
        Err(RebalanceInProgress)
    );
    assert_eq!(bench.offsets(), "t-0=2");
}

/// KAFKA-4682 and KAFKA-13636.
#[test]
fn the_sweep_spares_a_live_or_rebalancing_group() {
    let mut bench = Bench::new();
    let patient = Join { session_timeout_ms: 20 * DAY_MS, rebalance_timeout_ms: 20 * DAY_MS, ..join() };
    let member = bench.first_member(patient.clone());
    bench.send(commit(&member, "t", 5));
    bench.pass(2 * DAY_MS);
    assert_eq!((bench.state(), bench.offsets()), (State::Stable, "t-0=5".into()));
    bench.send(commit(&member, "u", 6));
    bench.send(Request::Join(patient));
    bench.pass(2 * DAY_MS);
    assert_eq!((bench.state(), bench.offsets()), (State::PreparingRebalance, "t-0=5 u-0=6".into()));
    bench.send(Request::Join(Join { name: member.name, session_timeout_ms: 20 * DAY_MS, ..join() }));
    bench.pass(2 * DAY_MS);
    assert_eq!((bench.state(), bench.offsets()), (State::CompletingRebalance, "t-0=5 u-0=6".into()));
}

#[test]
fn a_topic_that_no_member_reads_expires_and_the_rest_a_retention_after_the_group_empties() {
    let mut bench = Bench::new();
    let member = bench.first_member(Join { session_timeout_ms: 20 * DAY_MS, ..join() });
    bench.send(commit(&member, "t", 5));
    bench.send(commit(&member, "u", 6));
    bench.pass(2 * DAY_MS);
    assert_eq!(bench.offsets(), "t-0=5");
    bench.send(leave(&member));
    bench.restart();
    bench.pass(DAY_MS - 1);
    assert_eq!(bench.offsets(), "t-0=5");
    bench.pass(600_000);
    assert_eq!((bench.state(), bench.offsets()), (State::Dead, String::new()));
    bench.restart();
    assert_eq!(bench.state(), State::Dead);
}

#[test]
fn a_commit_to_a_long_empty_group_gets_a_whole_retention() {
    let mut bench = Bench::new();
    let member = bench.first_member(join());
    bench.send(commit(&member, "t", 5));
    bench.send(leave(&member));
    bench.pass(DAY_MS - 1000);
    bench.send(commit(&outsider(), "t", 0));
    bench.pass(DAY_MS - 1000);
    assert_eq!(bench.offsets(), "t-0=0");
}

#[test]
fn the_clients_own_retention_overrides_the_brokers() {
    let mut bench = Bench::new();
    for (topic, retention) in [("brief", Duration::from_secs(1)), ("lasting", Duration::MAX)] {
        let offsets = vec![new_offset(partition(topic), 1)];
        bench.send(Request::Commit { caller: outsider(), retention: Some(retention), offsets });
    }
    bench.restart();
    bench.pass(600_000);
    assert_eq!(bench.offsets(), "lasting-0=1");
    bench.pass(3 * DAY_MS);
    assert_eq!(bench.offsets(), "lasting-0=1");
}

#[test]
fn the_sweep_spares_an_offset_whose_renewal_is_on_its_way() {
    let mut bench = Bench::new();
    bench.send(commit(&outsider(), "t", 5));
    bench.pass(DAY_MS - 1);
    bench.stalled = true;
    bench.send(commit(&outsider(), "t", 6));
    bench.pass(1);
    bench.replicate();
    assert_eq!(bench.offsets(), "t-0=6");
}

#[test]
fn deleting_a_group_also_deletes_commits_on_their_way() {
    let mut bench = Bench::new();
    assert_eq!(bench.ask(Request::Delete), Err(GroupIdNotFound));
    bench.stalled = true;
    bench.send(commit(&outsider(), "t", 5));
    let ticket = bench.send(Request::Delete);
    bench.replicate();
    assert_eq!((bench.reply(ticket), bench.state()), (Some(DONE), State::Dead));
}

#[test]
fn what_members_read_cannot_be_deleted() {
    let mut bench = Bench::new();
    let member = bench.first_member(join());
    bench.send(commit(&member, "t", 5));
    bench.send(commit(&member, "u", 6));
    assert_eq!(bench.ask(Request::Delete), Err(NonEmptyGroup));
    let outcome = bench.ask(Request::DeleteOffsets(vec![partition("t"), partition("u")]));
    assert_eq!(outcome, Ok(Answer::Each(vec![Err(GroupSubscribedToTopic), Ok(())])));
    assert_eq!(bench.offsets(), "t-0=5");
}

#[test]
fn a_deleted_topic_takes_its_offsets_along_even_during_a_load() {
    let mut bench = Bench::new();
    for topic in ["t", "u", "v"] {
        bench.send(commit(&outsider(), topic, 5));
    }
    bench.event(Event::Notice(Notice::TopicDeleted(partition("t").topic)));
    bench.start_loading();
    bench.event(Event::Notice(Notice::TopicDeleted(partition("u").topic)));
    bench.event(Event::Loaded);
    assert_eq!(bench.offsets(), "v-0=5");
}

#[test]
fn commits_carry_an_expiry_while_old_brokers_could_load_them() {
    let mut bench = Bench::with(settings(), ClusterVersion::of("0.10.1".parse().unwrap()));
    bench.send(commit(&outsider(), "t", 5));
    bench.restart();
    assert_eq!(bench.commits_of("g")[0].1.expires_at, Some(Timestamp(bench.now.clock.0 + i64::from(DAY_MS))));
}

#[test]
fn a_long_name_cannot_blow_a_commit_up() {
    let mut bench = Bench::new();
    let offsets = vec![new_offset(partition("t"), 1); 100_000];
    let ticket =
        bench.send_to(&"g".repeat(30_000), Request::Commit { caller: outsider(), retention: None, offsets });
    assert_eq!((bench.reply(ticket), bench.log.len()), (Some(Err(InvalidCommitOffsetSize)), 0));
}
