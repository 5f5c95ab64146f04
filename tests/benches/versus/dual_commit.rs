//! How long a commit takes to reach the other store, while `dual-commit` takes many groups on and afterwards.

use std::thread::sleep;
use std::time::{Duration, Instant};

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};
use ottla_tests::{Cluster, Process, Program, Scratch, Wire, Znodes, ZooKeeper, ZooKeeperRelease, text};
use ottla_wire::records::Codec;
use ottla_wire::version::Format;

use crate::estate::{Estate, migrator_of};
use crate::gauge::mebibytes;
use crate::load::Batch;
use crate::report::{Column, Report};
use crate::side::{SETTINGS, end_of, releases};

/// Between two commits. They are made on time, however many are under way.
const PERIOD: Duration = Duration::from_millis(20);
const COMMITS_AFTERWARDS: usize = 300;
/// Steps through the groups out of order, and meets each once.
const STRIDE: usize = 7919;

pub fn run(report: &mut Report, programs: &mut [Program]) {
    use ZooKeeperRelease::{V3_4, V3_8};
    // The last release holds all its locks in one session, and so many would stop ZooKeeper.
    measure(report, "50,000 groups of 4 partitions", Program::Ottla, V3_8, [50_000, 4]);
    for release in releases(programs) {
        measure(report, "1,000 groups of 100", release, V3_8, [1000, 100]);
        measure(report, "1,000 groups of 100, ZooKeeper 3.4", release, V3_4, [1000, 100]);
    }
}

fn measure(
    report: &mut Report,
    name: &str,
    release: Program,
    zookeeper: ZooKeeperRelease,
    [groups, partitions]: [usize; 2],
) {
    let estate = Estate::new(
        Cluster::start(ZooKeeper::start(zookeeper), Program::Ottla, 1, SETTINGS),
        partitions as i32,
    );
    let (cluster, folder) = (&estate.cluster, Scratch::new("migrator"));
    estate.add_groups(0..groups);
    (0..200).for_each(|number| drop(cluster.coordinator(&format!("g{number}"))));
    let mut stores = Stores { broker: cluster.brokers[0].connect(), znodes: cluster.zookeeper.znodes() };
    for partition in 0..2 {
        end_of(&cluster.brokers[0], "t", partition);
        let frame = Batch::new(Format::V2, Codec::None, 8, 1000).produce("", "t", partition, 1).frame;
        stores.broker.send_bytes(&frame).and_then(|()| stores.broker.receive_frame()).expect("a write");
    }
    let mut commits = (0..).map(|n| (format!("g{}", n * STRIDE % groups), 1 + (n / groups) as i64));

    let mut command = migrator_of(release);
    command.current_dir(folder.path()).args(["dual-commit", "--all-groups"]);
    command.args(["--zookeeper", &cluster.zookeeper.hosts(), "--bootstrap-server", &cluster.bootstrap()]);
    let (start, process) = (Instant::now(), Process::start(&mut command, &folder.log_path()));
    let (mut looks, mut took) = (0, 0.0);
    let is_starting = |_: &_| {
        (looks, took) = (looks + 1, start.elapsed().as_secs_f64());
        looks % 25 != 0 || folder.log().matches(" mirroring ").count() < groups
    };
    let during = stores.p99(commits.by_ref().take_while(is_starting).map(|it| (it, true)));
    let afterwards = stores.p99(commits.zip([true, false].into_iter().cycle()).take(COMMITS_AFTERWARDS));
    assert!(!folder.log().contains(" alarm "), "dual-commit raised an alarm");

    let name = format!("`dual-commit`, {name}");
    report.row(&name, "s to take all on").add(release, took);
    for (unit, figure, most) in [
        ("ms at p99 meanwhile", during, 1000.0),
        ("ms at p99 afterwards", afterwards, 1000.0),
        ("MiB at its peak", mebibytes(process.id(), "VmHWM").expect("a running migrator"), 250.0),
    ] {
        let row = report.row(&name, unit).add(release, figure);
        if zookeeper != ZooKeeperRelease::V3_4 {
            row.aim(Column::Ottla, most);
        }
    }
}

struct Stores {
    broker: Wire,
    znodes: Znodes,
}

/// A group and its new offset, and whether that is committed to ZooKeeper, for partition 0, or to Kafka, for partition 1.
type Commit = ((String, i64), bool);

impl Stores {
    /// In milliseconds, from when each commit was due until it is seen in the other store.
    fn p99(&mut self, commits: impl Iterator<Item = Commit>) -> f64 {
        let (mut commits, mut due) = (commits.fuse(), Instant::now());
        let (mut under_way, mut delays) = (Vec::new(), Vec::new());
        loop {
            while Instant::now() >= due {
                let Some(commit) = commits.next() else { break };
                self.commit(&commit);
                under_way.push((commit, due));
                due += PERIOD;
            }
            under_way.retain(|(commit, since)| {
                assert!(since.elapsed() < Duration::from_secs(600), "dual-commit has stalled");
                let has_arrived = self.has_arrived(commit);
                delays.extend(has_arrived.then(|| since.elapsed().as_secs_f64() * 1000.0));
                !has_arrived
            });
            if under_way.is_empty() && due.elapsed() > Duration::from_secs(1) {
                delays.sort_by(f64::total_cmp);
                return delays[delays.len() * 99 / 100];
            }
            // With many under way, looking must not become the load.
            sleep(Duration::from_millis(2 + under_way.len() as u64));
        }
    }

    fn commit(&mut self, ((group, offset), is_to_zookeeper): &Commit) {
        if *is_to_zookeeper {
            return self.znodes.set(&format!("/consumers/{group}/offsets/t/0"), offset.to_string());
        }
        let partition =
            OffsetCommitRequestPartition::default().with_partition_index(1).with_committed_offset(*offset);
        let topic = OffsetCommitRequestTopic::default().with_name(text("t")).with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic]);
        assert_eq!(self.broker.call(&request, 2).topics[0].partitions[0].error_code, 0);
    }

    fn has_arrived(&mut self, ((group, offset), is_to_zookeeper): &Commit) -> bool {
        if !is_to_zookeeper {
            return self.znodes.get(&format!("/consumers/{group}/offsets/t/1")) == Some(offset.to_string());
        }
        let topic = OffsetFetchRequestTopic::default().with_name(text("t")).with_partition_indexes(vec![0]);
        let request = OffsetFetchRequest::default().with_group_id(text(group)).with_topics(Some(vec![topic]));
        self.broker.call(&request, 1).topics[0].partitions[0].committed_offset >= *offset
    }
}
