use super::*;

/// Any mix of calls, delays and faults. Returns every reply.
fn run(seed: u64) -> BTreeMap<Ticket, Reply> {
    let mut random = fastrand::Rng::with_seed(seed);
    let initial_rebalance_delay = Duration::from_secs(random.u64(0..2));
    let settings = GroupSettings { max_size: random.usize(1..5), initial_rebalance_delay, ..settings() };
    let mut bench = Bench::with(settings, ClusterVersion::CURRENT);
    for step in 0..200 {
        let known = bench.replies.values().rev().filter_map(|reply| match reply {
            Ok(Answer::Joined(joined)) => Some((joined.member_id.clone(), Some(joined.generation))),
            Ok(Answer::JoinAgainAs(id)) => Some((id.clone(), None)),
            _ => None,
        });
        let (id, generation) = known.take(random.usize(0..5)).last().unwrap_or_default();
        let instance_id = ["a", "b"].into_iter().find(|instance| id.starts_with(instance)).map(Into::into);
        let caller = Caller { name: MemberName { id, instance_id }, generation };
        match random.u8(0..16) {
            0 => drop(bench.send(Request::Join(Join { can_join_again: random.bool(), ..join() }))),
            1 => drop(bench.send(Request::Join(static_join(["a", "b"][random.usize(0..2)])))),
            2..=4 => drop(bench.send(rejoin(&caller))),
            5..=7 => drop(bench.send(sync(&caller, std::slice::from_ref(&caller)))),
            8 => drop(bench.send(leave(&caller))),
            9 | 10 => drop(bench.send(commit(&caller, ["t", "u"][random.usize(0..2)], step))),
            11 => drop(bench.send(Request::Delete)),
            12 => bench.pass(random.i32(0..2 * SESSION_MS)),
            13 => {
                (bench.stalled, bench.refusal) =
                    (random.bool(), (random.u8(0..4) == 0).then_some(NotEnoughReplicas))
            }
            14 => bench.replicate(),
            _ if random.u8(0..4) == 0 => bench.restart(),
            _ => drop(bench.heartbeat(&caller)),
        }
        for Slot { group, .. } in bench.machine.groups.values() {
            assert_eq!(group.members.is_empty(), group.phase == Phase::Empty, "seed {seed}");
            assert!(group.instances.values().all(|id| group.members.contains_key(id)), "seed {seed}");
        }
    }
    bench.refusal = None;
    bench.replicate();
    bench.pass(3 * REBALANCE_MS);
    assert_eq!(bench.replies.len() as u64, bench.tickets, "a request was never answered, seed {seed}");
    assert!(matches!(bench.state(), State::Empty | State::Dead), "seed {seed}");
    let live = bench.commits_of("g");
    bench.restart();
    assert_eq!(bench.commits_of("g"), live, "seed {seed}");
    bench.replies
}

#[test]
fn whatever_happens_each_request_gets_one_reply_and_the_log_agrees_with_memory() {
    let synced = |reply: &Reply| matches!(reply, Ok(Answer::Synced(_)));
    assert!((0..400).flat_map(|seed| run(seed).into_values()).filter(synced).count() > 400);
}

#[test]
fn the_same_events_give_the_same_replies() {
    assert_eq!(run(7), run(7));
}
