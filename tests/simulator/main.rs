//! The deterministic simulator: the broker's real controller, replica, group and transaction machines, run from a
//! seed on a model of the network, the disks and ZooKeeper.
//!
//! `OTTLA_SEEDS=7` replays one seed and prints its story, and `OTTLA_SEEDS=0..100000` runs a range.

mod bridge;
mod checks;
mod clients;
mod controller;
mod coordinator;
mod faults;
mod log;
mod network;
mod node;
mod replica;
mod stories;
mod transactions;
mod world;
mod zookeeper;

use std::ops::Range;

use bridge::Host;
use checks::Violation;
use world::{Bug, Setup, World};

const QUICK_SEEDS: Range<u64> = 0..300;
/// Each planted bug must be caught within this many seeds.
const TRIAL_SEEDS: Range<u64> = 0..3000;

fn run(seed: u64, bug: Option<Bug>, narrate: bool) -> Result<World, Violation> {
    run_with(Setup { bug, narrate, ..Setup::from_seed(seed) })
}

fn run_transactions(seed: u64, bug: Option<Bug>) -> Result<World, Violation> {
    run_with(Setup { bug, has_transactions: true, ..Setup::from_seed(seed) })
}

fn run_with(setup: Setup) -> Result<World, Violation> {
    let mut world = World::new(setup);
    world.storm()?;
    world.heal()?;
    Ok(world)
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("OTTLA_SEEDS") else { return QUICK_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("OTTLA_SEEDS is a seed, or a range such as 0..1000");
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

#[test]
fn every_seed_keeps_the_promises() {
    let seeds = seeds();
    let (mut faults, mut records, mut commits, mut deferrals) = (0, 0, 0, 0);
    for seed in seeds.clone() {
        let replay =
            format!("replay: OTTLA_SEEDS={seed} cargo test --test simulator every_seed -- --nocapture");
        let outcome = std::panic::catch_unwind(|| run(seed, None, seeds.end - seeds.start == 1));
        let world = outcome.expect(&replay).unwrap_or_else(|violation| panic!("{violation:?}\n{replay}"));
        faults += world.faults;
        deferrals += world.history.deferrals;
        records += world.clients.acknowledged;
        commits += world.clients.commits.len();
    }
    println!(
        "seeds {seeds:?}: {faults} faults, {records} acknowledged records, {commits} acknowledged commits"
    );
    assert!(faults > 0 && records > 0 && commits > 0);
    assert!(deferrals > 0 || seeds != QUICK_SEEDS, "no LeaderAndIsr met a slow truncation");
}

#[test]
fn every_seed_ends_each_transaction_whole_and_shows_readers_only_committed_ones() {
    let (mut faults, mut committed, mut aborted) = (0, 0, 0);
    for seed in seeds() {
        let replay = |violation| panic!("{violation:?}\nreplay: OTTLA_SEEDS={seed}");
        let World { faults: dealt, history, .. } = run_transactions(seed, None).unwrap_or_else(replay);
        faults += dealt;
        committed += history.transactions.count(true);
        aborted += history.transactions.count(false);
    }
    println!("transaction seeds {:?}: {faults} faults, {committed} committed, {aborted} aborted", seeds());
    assert!(committed > 0 && aborted > 0);
}

#[test]
fn each_bug_planted_in_transactions_is_caught() {
    use Bug::*;
    for bug in [
        UnfencedProducer,
        UnrepeatedMarker,
        UnfencedCoordinator,
        UnverifiedWrite,
        UnguardedWrite,
        UnreplicatedOutcome,
    ] {
        let caught =
            TRIAL_SEEDS.clone().find_map(|seed| Some((seed, run_transactions(seed, Some(bug)).err()?)));
        let (seed, violation) = caught.unwrap_or_else(|| panic!("no seed caught {bug:?}"));
        println!("seed {seed} catches {bug:?}: {:.100}", format!("{violation:?}"));
        assert!(run_transactions(seed, None).is_ok(), "seed {seed} fails without the bug too");
    }
}

/// Each of these runs is several times as long as one of the cluster's.
fn bridge_outcomes(host: Host) -> Vec<bridge::Outcome> {
    let all = seeds();
    let seeds = all.start..all.start + (all.end - all.start).div_ceil(5);
    let read = |seed| {
        let replay = |violation| panic!("{violation}\nreplay: OTTLA_SEEDS={seed}");
        bridge::run(seed, host, None).unwrap_or_else(replay)
    };
    let outcomes: Vec<_> = seeds.clone().map(read).collect();
    let records: i64 = outcomes.iter().map(|it| it.records).sum();
    println!("bridge seeds {seeds:?} on the {host:?}: {records} records read");
    assert!(records > 0);
    outcomes
}

#[test]
fn every_seed_of_the_bridge_has_one_owner_for_each_partition_and_skips_nothing() {
    // A member lets go, its claim is released, and the coordinator fails before the round ends.
    let withheld = bridge_outcomes(Host::Coordinator).iter().any(|it| it.assignments_withheld > 0);
    assert!(withheld || seeds() != QUICK_SEEDS, "no new coordinator had to hold a stored assignment back");
}

#[test]
fn every_seed_of_a_held_bridge_has_one_owner_for_each_partition_and_skips_nothing() {
    let outcomes = bridge_outcomes(Host::Holder);
    let met = outcomes.iter().any(|it| it.adoptions > 0) && outcomes.iter().any(|it| it.evictions > 0);
    assert!(met || seeds() != QUICK_SEEDS, "no holder took an assignment over, or none the lead back");
}

#[test]
fn each_bug_planted_in_the_bridge_is_caught() {
    use bridge::Bug::*;
    for (host, bug) in [
        (Host::Coordinator, ForcedClaim),
        (Host::Coordinator, LostReport),
        (Host::Holder, EarlyRelease),
        (Host::Holder, UnvouchedHolder),
    ] {
        let caught =
            TRIAL_SEEDS.clone().find_map(|seed| Some((seed, bridge::run(seed, host, Some(bug)).err()?)));
        let (seed, violation) = caught.unwrap_or_else(|| panic!("no seed caught {bug:?}"));
        println!("seed {seed} catches {bug:?}: {violation:.100}");
        assert!(bridge::run(seed, host, None).is_ok(), "seed {seed} fails without the bug too");
    }
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    let summary =
        |seed| run(seed, None, false).map(|world| (world.net.now, world.net.sent, world.history.committed));
    assert_eq!(summary(1), summary(1));
    assert_ne!(summary(1), summary(2));
}

/// No check looks for a bug itself: each is caught by the harm that it does.
#[test]
fn each_planted_bug_is_caught() {
    use Bug::*;
    for bug in [
        TruncateToWatermark,
        UnfencedController,
        AcknowledgeOneEarly,
        StaleAnswer,
        SkippedTruncation,
        EagerShrink,
        BlindIsrWrite,
        DroppedProposal,
    ] {
        let caught = TRIAL_SEEDS.clone().find_map(|seed| Some((seed, run(seed, Some(bug), false).err()?)));
        let (seed, violation) = caught.unwrap_or_else(|| panic!("no seed caught {bug:?}"));
        println!("seed {seed} catches {bug:?}: {violation:?}");
        assert!(run(seed, None, false).is_ok(), "seed {seed} fails without the bug too");
    }
}
