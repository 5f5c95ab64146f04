//! How long a commit takes to reach the other store while `dual-commit` watches 100,000 partitions.

#[allow(dead_code, reason = "the scenarios use the rest")]
#[path = "../scenarios/migration/fixture.rs"]
mod fixture;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fixture::Fixture;
use kafka_protocol::messages::OffsetFetchRequest;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use ottla_tests::{Cluster, Program, ZooKeeper, ZooKeeperRelease, text};
use ottla_wire::ids::Topic;
use ottla_zk_schema::consumers::Group;
use ottla_zk_schema::session::{Chroot, Settings, Write, Zookeeper};

const GROUPS: usize = 1000;
const PARTITIONS: usize = 100;
const SAMPLES: usize = 100;
/// The old JVM consumer's default.
const COMMIT_INTERVAL: Duration = Duration::from_secs(60);

fn main() {
    for release in [ZooKeeperRelease::V3_4, ZooKeeperRelease::V3_8] {
        println!("ZooKeeper {release:?}: {GROUPS} groups of {PARTITIONS} partitions");
        measure(release);
    }
}

fn timed(what: &str, work: impl FnOnce()) {
    let start = Instant::now();
    work();
    println!("  {what}: {:.1} s", start.elapsed().as_secs_f64());
}

fn measure(release: ZooKeeperRelease) {
    let fixture = Fixture::of(Cluster::start(ZooKeeper::start(release), Program::Ottla, 1, &[]));
    fixture.topic("t", PARTITIONS);
    let rows = (0..GROUPS * PARTITIONS).map(|n| format!("g{},t,{},1\n", n / PARTITIONS, n % PARTITIONS));
    fixture.write("all.csv", rows.collect::<String>());
    fixture.run(0, "import all.csv --to zookeeper");
    timed("copy", || drop(fixture.run(0, "copy --all-groups")));
    timed("status", || drop(fixture.run(0, "status")));
    let dual_commit = fixture.dual_commit_with("", "--all-groups");
    timed("dual-commit has every group", || {
        wait(|| dual_commit.said().matches(" mirroring ").count() >= GROUPS, 200)
    });

    let done = AtomicBool::new(false);
    let connect = fixture.cluster.zookeeper.connect_string();
    std::thread::scope(|scope| {
        scope.spawn(|| commit_like_old_consumers(&connect, &done));
        // Those commits are to partitions from 2 up, so they do not disturb the samples.
        delays("ZooKeeper to Kafka", |group| {
            let topic =
                OffsetFetchRequestTopic::default().with_name(text("t")).with_partition_indexes(vec![0]);
            let fetch =
                OffsetFetchRequest::default().with_group_id(text(group)).with_topics(Some(vec![topic]));
            let mut coordinator = fixture.cluster.coordinator(group).1;
            let start = Instant::now();
            fixture.set(group, &[50]);
            wait(|| coordinator.call(&fetch, 1).topics[0].partitions[0].committed_offset == 50, 1);
            start.elapsed()
        });
        delays("Kafka to ZooKeeper", |group| {
            let start = Instant::now();
            fixture.commit(group, "t", 1, 50);
            wait(
                || fixture.znodes.get(&format!("/consumers/{group}/offsets/t/1")).is_some_and(|n| n == "50"),
                1,
            );
            start.elapsed()
        });
        done.store(true, Ordering::Relaxed);
    });
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", dual_commit.process.id())).unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    println!("  dual-commit's peak memory: {}", peak.unwrap_or("unknown").trim());
    println!("  alarms: {}", dual_commit.said().matches(" alarm ").count());
}

fn wait(mut condition: impl FnMut() -> bool, pause_ms: u64) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(600), "dual-commit has stalled");
        std::thread::sleep(Duration::from_millis(pause_ms));
    }
}

/// Each sample includes the commit itself, and the reads that notice its arrival.
fn delays(what: &str, mut sample: impl FnMut(&str) -> Duration) {
    let mut delays = Vec::new();
    for group in (0..GROUPS).step_by(GROUPS / SAMPLES) {
        std::thread::sleep(Duration::from_millis(fastrand::u64(50..150)));
        delays.push(sample(&format!("g{group}")).as_secs_f64() * 1000.0);
    }
    delays.sort_by(f64::total_cmp);
    let [median, high, worst] = [SAMPLES / 2, SAMPLES * 9 / 10, SAMPLES - 1].map(|rank| delays[rank]);
    println!("  {what}: median {median:.1} ms, 90th percentile {high:.1} ms, worst {worst:.1} ms");
}

#[tokio::main(flavor = "current_thread")]
async fn commit_like_old_consumers(connect: &str, done: &AtomicBool) {
    let zookeeper = Zookeeper::connect(Settings::new(connect, Chroot::MustExist)).await.expect("a session");
    let (topic, mut ticks) =
        (Topic::new("t").expect("a name"), tokio::time::interval(COMMIT_INTERVAL / GROUPS as u32));
    for round in (0..).take_while(|_| !done.load(Ordering::Relaxed)) {
        ticks.tick().await;
        let group = Group::new(&format!("g{}", round % GROUPS)).expect("a name");
        let data = (2 + round / GROUPS).to_string().into_bytes();
        let set = |number| Write::Set {
            path: group.offset(&topic.partition(number)),
            data: data.clone(),
            version: None,
        };
        let writes: Vec<_> = (2..PARTITIONS as i32).map(set).collect();
        assert!(zookeeper.session().await.write_all(&writes, None).await.iter().all(Result::is_ok));
    }
}
