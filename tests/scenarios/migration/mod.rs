//! The migrator, as an operator runs it.

mod advice;
mod bridge;
mod commands;
mod connections;
mod discard;
mod dual_commit;
mod files;
pub mod fixture;
mod hold;
mod layouts;
mod locks;
mod many_groups;
mod page;
mod readers;
mod released;
mod releases;
mod roll;
mod secured;
mod survey;
mod traffic;

use fixture::Fixture;
use ottla_tests::{Kafka, Program};

/// Each check is a test of its own on Ottla. On Apache Kafka, which is slow to start, they share one broker.
macro_rules! on_every_broker {
    ($($module:ident::$check:ident,)*) => {
        $(#[test]
        fn $check() {
            $module::$check(&Fixture::start(Program::Ottla, &[]));
        })*

        fn every_check(fixture: &Fixture) {
            $(eprintln!(stringify!($check));
            $module::$check(fixture);)*
        }
    };
}

on_every_broker! {
    commands::a_copy_is_shown_made_and_verified,
    commands::a_copy_leaves_an_offset_that_is_ahead_in_kafka,
    commands::a_rewind_in_zookeeper_survives_a_copy,
    commands::an_offset_outside_the_log_is_named,
    commands::cutover_is_refused_while_there_is_an_owner_or_a_recent_write,
    commands::a_straggler_is_reported_and_does_not_overwrite_kafka,
    commands::rollback_brings_back_idle_partitions_and_new_topics,
    commands::reset_moves_both_stores_or_neither,
    commands::a_retired_group_comes_back_from_its_archive,
    commands::status_finds_groups_that_only_kafka_has,
    discard::a_discarded_group_is_not_copied_and_comes_back_whole,
    bridge::only_ottla_keeps_a_bridge_with_no_holder,
    files::an_undo_file_restores_what_the_broker_can,
    dual_commit::commits_are_copied_both_ways_and_rewinds_survive,
}

#[test]
fn every_check_holds_on_kafka_0_8() {
    every_check(&Fixture::start(Program::Kafka(Kafka::V0_8), &[]));
}

#[test]
fn every_check_holds_on_kafka_0_10() {
    every_check(&Fixture::start(Program::Kafka(Kafka::V0_10), &[]));
}

#[test]
fn every_check_holds_on_kafka_3_9() {
    every_check(&Fixture::start(Program::Kafka(Kafka::V3_9), &[]));
}

#[test]
fn every_check_holds_on_kafka_4_and_a_stopped_group_resumes_there() {
    let fixture = Fixture::start(Program::Kafka(Kafka::V4), &[]);
    every_check(&fixture);
    traffic::a_stopped_group_resumes_under_the_newest_protocol(&fixture);
}
