//! Scenarios on real processes, one folder for each subject, in one binary so that it is linked once.

mod admin;
mod cluster;
mod compatibility;
mod faults;
mod gateway;
mod groups;
mod harness;
mod main_job;
mod migration;
mod operating;
mod security;
mod settings;
mod storage;
mod takeover;
mod transactions;
mod whole_road;
mod zookeeper_session;
