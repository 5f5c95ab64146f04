//! Failures that other systems have had, each told as a script. The usual checks run at every step,
//! and each story is told under many timings.

use ottla_wire::ids::BrokerId;

use crate::checks::Violation;
use crate::faults::Fault::*;
use crate::log::Log;
use crate::network::Host;
use crate::world::{Bug, DATA, Setup, World, partition};
use crate::zookeeper::SESSION_TIMEOUT_MS;

const A: BrokerId = BrokerId(0);
const B: BrokerId = BrokerId(1);
const C: BrokerId = BrokerId(2);

type Story = fn(&mut World) -> Result<(), Violation>;

/// Starts from a whole cluster of three that A leads, under traffic, and ends with its healing.
fn tell_with(bug: Option<Bug>, replicas: i32, min_insync: usize, story: Story) -> Result<(), Violation> {
    (0..20).try_for_each(|seed| {
        let world = &mut World::new(Setup {
            seed,
            brokers: 3,
            replicas,
            min_insync,
            bug,
            has_transactions: false,
            narrate: false,
        });
        world.heal()?;
        assert_eq!(world.state(DATA).leader, Some(A));
        world.clients.resting = false;
        world.run_for(300)?;
        story(world)?;
        world.heal()
    })
}

fn tell(replicas: i32, min_insync: usize, story: Story) {
    assert_eq!(tell_with(None, replicas, min_insync, story), Ok(()));
}

fn log(world: &World, broker: BrokerId) -> &Log {
    &world.nodes[broker.0 as usize].partitions[DATA].log
}

fn leads(world: &World, broker: BrokerId) -> bool {
    world.nodes[broker.0 as usize].partitions[DATA].leads() == Some(world.state(DATA).leader_epoch)
}

fn starve(world: &mut World, leader: BrokerId, follower: BrokerId) -> Result<(), Violation> {
    world.inflict(Cut(Host::Broker(follower), Host::Broker(leader)))
}

fn make_controller(world: &mut World, broker: BrokerId) -> Result<(), Violation> {
    world.zookeeper.controller = Some(world.zookeeper.sessions[&broker].0);
    world.run_until(|world| world.nodes.iter().all(|node| node.term.is_some() == (node.id == broker)))
}

/// Jepsen on Kafka 0.8.
#[test]
fn an_isolated_leader_acknowledges_nothing_and_loses_nothing() {
    tell(3, 2, |world| {
        world.inflict(Isolate(A))?;
        world.run_for(20)?;
        let (watermark, end) = (log(world, A).high_watermark, log(world, A).records.len());
        world.run_for(5000)?;
        assert!(log(world, A).records.len() >= end && log(world, A).high_watermark == watermark);
        assert!(world.history.committed[DATA].len() > watermark, "the others carry on");
        Ok(())
    });
}

/// KIP-101.
#[test]
fn a_record_survives_its_followers_restart_and_then_its_leaders_death() {
    let story: Story = |world| {
        make_controller(world, C)?;
        world.run_until(|world| log(world, A).high_watermark > log(world, B).high_watermark)?;
        // The controller changes too, so the new one cannot tell that B is back from a restart.
        world.inflict(Kill(B))?;
        world.inflict(ExpireSession(B))?;
        world.inflict(Kill(C))?;
        world.inflict(ExpireSession(C))?;
        starve(world, A, B)?;
        world.inflict(Start(B))?;
        world.inflict(Kill(A))?;
        world.run_until(|world| leads(world, B))
    };
    tell(2, 1, story);
    assert!(matches!(tell_with(Some(Bug::TruncateToWatermark), 2, 1, story), Err(Violation::Lost { .. })));
}

/// KAFKA-6361.
#[test]
fn leaders_in_turn_with_unreplicated_tails_end_with_the_same_log() {
    tell(3, 2, |world| {
        make_controller(world, C)?;
        for (old, new) in [(A, B), (B, A), (A, B)] {
            world.heal()?;
            world.clients.resting = false;
            [A, B, C].into_iter().filter(|id| *id != old).try_for_each(|id| starve(world, old, id))?;
            world.run_until(|world| log(world, old).records.len() > log(world, new).records.len())?;
            world.inflict(Kill(old))?;
            world.inflict(ExpireSession(old))?;
            world.run_until(|world| leads(world, new))?;
        }
        Ok(())
    });
}

/// KIP-966.
#[test]
fn the_last_isr_member_loses_its_tail_and_the_partition_waits_for_a_whole_log() {
    tell(3, 2, |world| {
        for gone in [C, B] {
            world.inflict(Kill(gone))?;
            world.run_until(|world| !world.state(DATA).isr.contains(&gone))?;
            world.run_for(500)?;
        }
        world.inflict(PowerCut(A))?;
        world.inflict(Start(A))?;
        world.inflict(Start(C))?;
        world.run_for(5000)?;
        assert_eq!(
            (world.state(DATA).leader, &world.state(DATA).isr[..]),
            (None, &[][..]),
            "B has yet to be heard"
        );
        Ok(())
    });
}

/// KAFKA-6082.
#[test]
fn a_controller_that_wakes_after_its_successor_was_elected_writes_nothing() {
    tell(3, 2, |world| {
        make_controller(world, C)?;
        let deposed = world.controller().expect("a controller at rest");
        deposed.shut_down(A, None).unwrap();
        world.inflict(Pause(C, SESSION_TIMEOUT_MS / 2))?;
        let before = world.state(DATA).leader_epoch;
        world.zookeeper.controller = Some(world.zookeeper.sessions[&B].0);
        world.run_for(2000)?;
        assert_eq!((world.state(DATA).leader, world.state(DATA).leader_epoch), (Some(A), before));
        Ok(())
    });
}

/// KAFKA-1382.
#[test]
fn a_leader_whose_isr_write_got_no_reply_reads_back_and_carries_on() {
    tell(3, 2, |world| {
        make_controller(world, B)?;
        starve(world, A, C)?;
        world.run_until(|world| !world.state(DATA).isr.contains(&C))?;
        world.net.lose_all_in_flight(Host::Zookeeper);
        let (epoch, acknowledged) = (world.state(DATA).leader_epoch, world.clients.acknowledged);
        world.run_until(|world| world.clients.acknowledged > acknowledged + 3)?;
        assert_eq!(world.state(DATA).leader_epoch, epoch, "the controller was not needed");
        Ok(())
    });
}

/// KAFKA-7235.
#[test]
fn a_broker_that_restarts_between_two_reads_of_the_controller_is_seen_as_new() {
    tell(3, 2, |world| {
        make_controller(world, C)?;
        let epoch = world.state(DATA).leader_epoch;
        world.inflict(Pause(C, SESSION_TIMEOUT_MS / 2))?;
        for fault in [Kill(A), ExpireSession(A), Start(A)] {
            world.inflict(fault)?;
        }
        world.run_until(|world| world.zookeeper.sessions.contains_key(&A))?;
        assert!(world.nodes[2].paused_until > world.net.now, "the controller never saw it gone");
        world.run_until(|world| world.nodes[0].partitions[DATA].replica.epoch() > Some(epoch))
    });
}

#[test]
fn a_move_that_is_called_off_leaves_the_partition_where_it_was() {
    tell(2, 2, |world| {
        starve(world, A, C)?;
        for (target, replicas) in [(Some(vec![C, B]), &[C, B, A][..]), (None, &[B, A])] {
            world.controller().expect("a controller at rest").reassign(&partition(DATA), target).unwrap();
            world.run_until(|world| world.zookeeper.assignment.value.partitions[&0] == replicas)?;
            world.run_for(500)?;
        }
        assert!(log(world, C).records.is_empty());
        Ok(())
    });
}
