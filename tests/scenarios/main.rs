//! Scenarios on real processes, one folder for each subject, in one binary so that it is linked once.

mod compatibility;
mod groups;
mod harness;
mod main_job;
mod migration;
mod zookeeper_session;
