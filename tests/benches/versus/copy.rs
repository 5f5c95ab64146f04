//! `ottla-migrator copy`, beside a plain script, beside only reading the znodes, and over a slower network.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use kafka_protocol::messages::DeleteGroupsRequest;
use ottla_tests::{
    Broker, Cluster, Port, Process, Program, Scratch, Store, ZooKeeper, ZooKeeperRelease, python_script, text,
};
use ottla_zk_schema::consumers;

use crate::estate::{Estate, migrator_of};
use crate::gauge::{mebibytes, poll, seconds};
use crate::report::{Column, Report, TENTH};
use crate::side::{SETTINGS, releases};

const GROUPS: usize = 1000;
const PARTITIONS: i32 = 100;
const SMALL: &str = "`copy` of 100,000 offsets";
const SLOWER: &str = "The same with 1 ms added to each round trip";
const LARGE: &str = "`copy` of 1,000,000 offsets";
const SCRIPT: Column = Column::Rival("A script");
const READING: Column = Column::Floor("Only reading");
const NEAR: Column = Column::Floor("Without");
const NO_SUCH_GROUP: i16 = 69;
/// In each direction.
const DELAY: Duration = Duration::from_micros(500);

/// Passes connections on to `target`, with each chunk held back.
fn delay(port: &Port, target: String) {
    fn pass(mut from: TcpStream, mut to: TcpStream) {
        let (sender, chunks) = mpsc::channel::<(Instant, Vec<u8>)>();
        spawn(move || {
            let mut buffer = vec![0; 256 << 10];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                drop(sender.send((Instant::now() + DELAY, buffer[..length].into())));
            }
        });
        spawn(move || {
            for (due, chunk) in &chunks {
                sleep(due.saturating_duration_since(Instant::now()));
                drop(to.write_all(&chunk));
            }
            drop(to.shutdown(std::net::Shutdown::Both));
        });
    }
    let listener = TcpListener::bind(port.address()).expect("the port");
    spawn(move || {
        for near in listener.incoming().flatten() {
            let far = TcpStream::connect(&target).expect("the server");
            [&near, &far].iter().for_each(|stream| stream.set_nodelay(true).expect("no delay"));
            pass(near.try_clone().expect("a socket"), far.try_clone().expect("a socket"));
            pass(far, near);
        }
    });
}

impl Estate {
    /// Lists and reads the offsets as fast as the session can.
    async fn read_znodes(&self, groups: usize) {
        let mut level = vec![consumers::all()];
        for _ in 0..4 {
            let listed = level.iter().zip(self.session.children_all(&level).await);
            let below = listed.flat_map(|(path, names)| {
                names.into_iter().flatten().flatten().flat_map(|name| path.child(&name))
            });
            level = below.collect();
        }
        assert_eq!(
            self.session.get_all(&level).await.into_iter().flatten().flatten().count(),
            groups * PARTITIONS as usize
        );
    }

    /// Checks that a copy has happened, and takes it back.
    fn undo(&self, groups: usize) {
        let last = format!("g{}", groups - 1);
        assert_eq!(self.cluster.committed(Store::Topic, &last, "t", PARTITIONS - 1), Some(0));
        let request = DeleteGroupsRequest::default()
            .with_groups_names((0..groups).map(|n| text(&format!("g{n}"))).collect());
        assert!(
            self.cluster.brokers[0]
                .connect()
                .call(&request, 0)
                .results
                .iter()
                .all(|it| [0, NO_SUCH_GROUP].contains(&it.error_code))
        );
        let migrations = ottla_zk_schema::ottla::root().child("migrations").expect("a name");
        self.runtime.block_on(self.session.delete_tree(&migrations, None)).expect("a deletion");
    }
}

/// Gives its time and its peak memory.
fn copy(release: Program, zookeeper: &str, brokers: &str) -> (f64, f64) {
    let (folder, mut command, mut peak) = (Scratch::new("migrator"), migrator_of(release), 0.0);
    command
        .args(["copy", "--all-groups", "--zookeeper", zookeeper, "--bootstrap-server", brokers])
        .current_dir(folder.path());
    let took = seconds(|| {
        let mut process = Process::start(&mut command, &folder.log_path());
        poll(Duration::from_millis(10), || {
            peak = mebibytes(process.id(), "VmHWM").unwrap_or(peak);
            process.status().is_some()
        });
        assert!(process.wait().success());
    });
    (took, peak)
}

pub fn run(report: &mut Report, programs: &mut [Program]) {
    let (zookeeper, [far_zookeeper, far_broker, behind]) =
        (ZooKeeper::start(ZooKeeperRelease::V3_8), [(); 3].map(|()| Port::reserve()));
    let mut broker = Broker::configure(Program::Ottla, 1, &zookeeper, SETTINGS);
    broker.set("listeners", format!("PLAINTEXT://{},FAR://{}", broker.address(), behind.address()));
    broker.set(
        "advertised.listeners",
        format!("PLAINTEXT://{},FAR://{}", broker.address(), far_broker.address()),
    );
    broker.set("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,FAR:PLAINTEXT");
    broker.restart();
    delay(&far_zookeeper, zookeeper.hosts());
    delay(&far_broker, behind.address());
    let (hosts, address) = (zookeeper.hosts(), broker.address());
    let estate = Estate::new(Cluster { brokers: vec![broker], zookeeper }, PARTITIONS);
    let read = |groups| seconds(|| estate.runtime.block_on(estate.read_znodes(groups)));
    estate.add_groups(0..GROUPS);

    for round in 0..4 {
        let reading = read(GROUPS);
        for release in releases(programs) {
            let near = copy(release, &hosts, &address);
            estate.undo(GROUPS);
            let (far, _) = copy(release, &far_zookeeper.address(), &far_broker.address());
            estate.undo(GROUPS);
            if round == 0 {
                continue;
            }
            report.row(SMALL, "s").add(release, near.0);
            report.row(SLOWER, "s").add(release, far);
            if release == Program::Ottla {
                report.row(SMALL, "s").aim(SCRIPT, 30.0).add(READING, reading);
                report.row(SLOWER, "s").aim(NEAR, 1.5).add(NEAR, near.0);
                report.row(LARGE, "s").add(TENTH, near.0);
                report.row(LARGE, "MiB").add(TENTH, near.1);
            }
        }
    }
    if programs.iter().any(|program| matches!(program, Program::Kafka(_))) {
        // It does one group after another, so a tenth of them takes a tenth of the time.
        let mut script = python_script("plain_copy");
        script
            .args([&hosts, &address])
            .args((GROUPS - GROUPS / 10..GROUPS).map(|number| format!("g{number}")));
        let took = seconds(|| assert!(script.status().expect("Python").success()));
        report.row(SMALL, "s").add(SCRIPT, 10.0 * took);
        estate.undo(GROUPS);
    }
    estate.add_groups(GROUPS..10 * GROUPS);
    report.row(LARGE, "s").aim(READING, 2.0).add(READING, read(10 * GROUPS));
    for release in releases(programs) {
        if release == Program::Released {
            estate.undo(10 * GROUPS);
        }
        let (took, peak) = copy(release, &hosts, &address);
        report.row(LARGE, "s").add(release, took);
        report.row(LARGE, "MiB").aim(Column::Ottla, 150.0).add(release, peak);
    }
}
