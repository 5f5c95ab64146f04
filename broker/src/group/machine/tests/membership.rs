use super::*;

#[test]
fn a_group_passes_through_every_state() {
    let mut bench = Bench::new();
    let member = bench.first_member(join());
    assert_eq!(bench.ask(leave(&member)), Ok(Answer::Each(vec![Ok(())])));
    assert_eq!(bench.ask(Request::Delete), DONE);
    use State::*;
    assert_eq!(
        bench.states,
        [PreparingRebalance, CompletingRebalance, Stable, PreparingRebalance, Empty, Dead]
    );
    assert_eq!(bench.machine.list(), Ok(vec![]));
}

#[test]
fn a_newcomer_waits_for_the_members_and_only_the_leader_sees_them() {
    let mut bench = Bench::new();
    let first = bench.first_member(join());
    let second = bench.send(Request::Join(join()));
    assert_eq!(bench.reply(second), None);
    assert_eq!(bench.heartbeat(&first), Err(RebalanceInProgress));
    let again = bench.send(rejoin(&first));
    let (leader, follower) = (bench.joined(again), bench.joined(second));
    assert_eq!((leader.generation, leader.members.len(), &leader.leader), (2, 2, &first.name.id));
    assert_eq!((follower.generation, follower.members.len()), (2, 0));
    assert_eq!(bench.heartbeat(&first), Err(IllegalGeneration));
}

#[test]
fn first_members_gather_while_more_keep_coming() {
    let delay = Duration::from_secs(3);
    let mut bench =
        Bench::with(GroupSettings { initial_rebalance_delay: delay, ..settings() }, ClusterVersion::CURRENT);
    let first = bench.send(Request::Join(join()));
    bench.pass(2000);
    bench.send(Request::Join(join()));
    bench.pass(2999);
    assert_eq!(bench.reply(first), None);
    bench.pass(1);
    assert_eq!(bench.joined(first).members.len(), 2);
}

#[test]
fn a_silent_member_is_removed_when_its_session_ends() {
    let mut bench = Bench::new();
    let (alive, silent) = bench.pair(join(), join());
    bench.pass(SESSION_MS - 1);
    assert_eq!(bench.heartbeat(&alive), DONE);
    bench.pass(1);
    assert_eq!(bench.heartbeat(&alive), Err(RebalanceInProgress));
    assert_eq!(bench.heartbeat(&silent), Err(UnknownMemberId));
}

#[test]
fn setting_the_clock_ends_no_session() {
    let mut bench = Bench::new();
    let member = bench.first_member(join());
    bench.now.clock.0 += i64::from(DAY_MS);
    bench.event(Event::Tick);
    assert_eq!(bench.heartbeat(&member), DONE);
}

#[test]
fn heartbeats_do_not_save_a_member_that_never_rejoins_or_never_syncs() {
    for rejoins in [false, true] {
        let mut bench = Bench::new();
        let mut stuck = bench.first_member(join());
        let newcomer = bench.send(Request::Join(join()));
        let mut waits = newcomer;
        if rejoins {
            bench.send(rejoin(&stuck));
            stuck.generation = Some(2);
            waits = bench.send(sync(&caller(&bench.joined(newcomer), &join()), &[]));
        }
        for _ in 0..REBALANCE_MS / 5000 {
            assert_eq!(bench.reply(waits), None);
            assert_ne!(bench.heartbeat(&stuck), Err(UnknownMemberId));
            bench.pass(5000);
        }
        assert_eq!(bench.heartbeat(&stuck), Err(UnknownMemberId));
        assert_eq!(bench.reply(waits).unwrap().err(), rejoins.then_some(RebalanceInProgress));
    }
}

#[test]
fn a_promised_id_holds_a_round_only_until_it_lapses() {
    let mut bench = Bench::new();
    let member = bench.first_member(Join { session_timeout_ms: 3 * SESSION_MS, ..join() });
    let Ok(Answer::JoinAgainAs(id)) = bench.ask(Request::Join(Join { can_join_again: true, ..join() }))
    else {
        panic!()
    };
    assert_eq!(bench.heartbeat(&member), DONE);
    let again = bench.send(rejoin(&member));
    assert_eq!(bench.reply(again), None);
    bench.pass(SESSION_MS);
    assert_eq!(bench.joined(again).members.len(), 1);
    let late = Join { name: MemberName { id, instance_id: None }, ..join() };
    assert_eq!(bench.ask(Request::Join(late)), Err(UnknownMemberId));
}

#[test]
fn a_follower_that_joins_unchanged_causes_no_rebalance() {
    let mut bench = Bench::new();
    let (leader, follower) = bench.pair(join(), join());
    let ticket = bench.send(rejoin(&follower));
    assert_eq!((bench.joined(ticket).generation, bench.state()), (2, State::Stable));
    // As a cooperative member does once it has given partitions up.
    let changed =
        Join { name: follower.name, protocols: vec![("range".into(), subscription("u"))], ..join() };
    bench.send(Request::Join(changed));
    assert_eq!(bench.heartbeat(&leader), Err(RebalanceInProgress));
}

#[test]
fn the_shared_protocol_with_most_first_votes_wins() {
    let offering = |names: &[&str]| {
        Request::Join(Join {
            protocols: names.iter().map(|name| ((*name).into(), subscription(name))).collect(),
            ..join()
        })
    };
    let delay = Duration::from_secs(1);
    let mut bench =
        Bench::with(GroupSettings { initial_rebalance_delay: delay, ..settings() }, ClusterVersion::CURRENT);
    let leader = bench.send(offering(&["own", "a", "b"]));
    bench.send(offering(&["b", "a"]));
    bench.send(offering(&["b", "a"]));
    assert_eq!(bench.ask(offering(&["own"])), Err(InconsistentGroupProtocol));
    bench.pass(1000);
    let joined = bench.joined(leader);
    assert_eq!(joined.protocol, "b");
    assert!(joined.members.iter().all(|member| member.subscription == subscription("b")));
}

#[test]
fn wrong_joins_are_refused_and_leave_no_group_behind() {
    let mut bench = Bench::new();
    for (join, error) in [
        (Join { session_timeout_ms: 5999, ..join() }, InvalidSessionTimeout),
        (Join { session_timeout_ms: -1, ..join() }, InvalidSessionTimeout),
        (Join { protocols: vec![], ..join() }, InconsistentGroupProtocol),
        (Join { protocol_type: String::new(), ..join() }, InconsistentGroupProtocol),
        (Join { name: MemberName { id: "ghost".into(), instance_id: None }, ..join() }, UnknownMemberId),
        (static_join(&"i".repeat(40_000)), InvalidRequest),
    ] {
        assert_eq!(bench.ask(Request::Join(join)), Err(error));
    }
    let unnamed = bench.send_to("", Request::Join(join()));
    assert_eq!(bench.reply(unnamed), Some(Err(InvalidGroupId)));
    assert_eq!(bench.machine.list(), Ok(vec![]));
}

#[test]
fn a_full_group_takes_no_newcomer_but_takes_back_a_static_member() {
    let mut bench = Bench::with(GroupSettings { max_size: 1, ..settings() }, ClusterVersion::CURRENT);
    bench.first_member(static_join("a"));
    assert_eq!(bench.ask(Request::Join(join())), Err(GroupMaxSizeReached));
    assert!(bench.ask(Request::Join(static_join("a"))).is_ok());
}

#[test]
fn a_restarted_static_member_keeps_its_assignment_and_fences_its_old_self() {
    for can_skip_assignment in [false, true] {
        let mut bench = Bench::new();
        let (old, other) = bench.pair(static_join("a"), static_join("b"));
        let join = Join { can_skip_assignment, ..static_join("a") };
        let ticket = bench.send(Request::Join(join.clone()));
        let joined = bench.joined(ticket);
        assert_eq!(
            (joined.leader == joined.member_id, joined.skip_assignment),
            (can_skip_assignment, can_skip_assignment)
        );
        bench.restart();
        assert_eq!(bench.ask(sync(&caller(&joined, &join), &[])), synced(&old.name.id));
        assert_eq!(bench.heartbeat(&other), DONE);
        assert_eq!(bench.ask(commit(&old, "t", 1)), Err(FencedInstanceId));
    }
}

#[test]
fn a_static_member_that_returns_with_other_topics_causes_a_rebalance() {
    let mut bench = Bench::new();
    let (leader, _) = bench.pair(join(), static_join("b"));
    bench.send(Request::Join(Join {
        protocols: vec![("range".into(), subscription("u"))],
        ..static_join("b")
    }));
    assert_eq!(bench.heartbeat(&leader), Err(RebalanceInProgress));
}

#[test]
fn an_absent_static_member_keeps_its_place_until_it_is_removed_by_name() {
    let mut bench = Bench::new();
    bench.first_member(Join { session_timeout_ms: 5 * REBALANCE_MS, ..static_join("away") });
    let newcomer = bench.send(Request::Join(join()));
    bench.pass(REBALANCE_MS);
    let joined = bench.joined(newcomer);
    assert_eq!((joined.members.len(), &joined.leader), (2, &joined.member_id));
    let names = vec![static_join("away").name, static_join("unknown").name];
    assert_eq!(bench.ask(Request::Leave(names)), Ok(Answer::Each(vec![Ok(()), Err(UnknownMemberId)])));
}

#[test]
fn static_members_are_refused_where_the_log_could_not_hold_them() {
    let mut bench = Bench::with(settings(), ClusterVersion::of("2.2".parse().unwrap()));
    assert_eq!(bench.ask(Request::Join(static_join("a"))), Err(UnsupportedVersion));
}

#[test]
fn an_assignment_is_handed_out_only_once_it_is_replicated() {
    for (replicated, expected) in [(true, synced("")), (false, Err(RebalanceInProgress))] {
        let mut bench = Bench::new();
        let ticket = bench.send(Request::Join(join()));
        bench.stalled = true;
        let ticket = bench.send(sync(&caller(&bench.joined(ticket), &join()), &[]));
        assert_eq!((bench.reply(ticket), bench.state()), (None, State::CompletingRebalance));
        if replicated {
            bench.replicate()
        } else {
            bench.pass(5000)
        }
        assert_eq!(bench.reply(ticket), Some(expected));
    }
}

#[test]
fn resigning_sends_everyone_who_waits_to_the_next_coordinator() {
    let mut bench = Bench::new();
    let member = bench.first_member(join());
    bench.stalled = true;
    let waiting = [bench.send(commit(&member, "t", 1)), bench.send(Request::Join(join()))];
    bench.event(Event::Resigned);
    assert_eq!(waiting.map(|ticket| bench.reply(ticket)), [const { Some(Err(NotCoordinator)) }; 2]);
    assert_eq!(bench.heartbeat(&member), Err(NotCoordinator));
}
