//! `ottla-migrator copy`, beside a plain script, beside only reading the znodes, and over a slower network.

use std::io::{Read, Write as _};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::sync::mpsc;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use kafka_protocol::messages::DeleteGroupsRequest;
use ottla_tests::{
    Broker, Cluster, Port, Process, Program, Scratch, Store, ZooKeeper, ZooKeeperRelease, migrator_command,
    python_script, text,
};
use ottla_wire::ids::Topic;
use ottla_zk_schema::consumers::{self, Group};
use ottla_zk_schema::session::{Chroot, Session, Settings, Write, Zookeeper};
use tokio::runtime::Runtime;

use crate::gauge::{mebibytes, poll, seconds};
use crate::report::{Column, Report, SAMPLES, median};
use crate::single::SETTINGS;

const GROUPS: usize = 1000;
const PARTITIONS: i32 = 100;
const NAME: &str = "`copy` of 100,000 offsets, against a script";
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

struct Fixture {
    cluster: Cluster,
    runtime: Runtime,
    session: Session,
    _zookeeper: Zookeeper,
}

impl Fixture {
    fn add_groups(&self, numbers: Range<usize>) {
        let topic = Topic::new("t").expect("a name");
        let writes = numbers.flat_map(|number| {
            let group = Group::new(&format!("g{number}")).expect("a name");
            let parents = [group.path(), group.offsets(), group.topic_offsets(&topic)]
                .map(|path| Write::create(path, Vec::new()));
            let offsets: Vec<_> = (0..PARTITIONS)
                .map(|n| Write::create(group.offset(&topic.partition(n)), b"0".into()))
                .collect();
            parents.into_iter().chain(offsets)
        });
        let outcomes = self.runtime.block_on(self.session.write_all(&writes.collect::<Vec<_>>(), None));
        assert!(outcomes.iter().all(Result::is_ok));
    }

    /// Lists and reads the offsets as fast as the session can.
    async fn read_znodes(&self) {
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
            GROUPS * PARTITIONS as usize
        );
    }

    /// Checks that a copy has happened, and takes it back.
    fn undo(&self) {
        let last = format!("g{}", GROUPS - 1);
        assert_eq!(self.cluster.committed(Store::Topic, &last, "t", PARTITIONS - 1), Some(0));
        let request = DeleteGroupsRequest::default()
            .with_groups_names((0..GROUPS).map(|n| text(&format!("g{n}"))).collect());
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
fn copy(zookeeper: &str, brokers: &str) -> (f64, f64) {
    let (folder, mut command, mut peak) = (Scratch::new("migrator"), migrator_command(), 0.0);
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
    let (hosts, address, runtime) = (zookeeper.hosts(), broker.address(), Runtime::new().expect("a runtime"));
    let keeper =
        runtime.block_on(Zookeeper::connect(Settings::new(&hosts, Chroot::MustExist))).expect("a session");
    let session = runtime.block_on(keeper.session());
    let fixture = Fixture {
        cluster: Cluster { brokers: vec![broker], zookeeper },
        runtime,
        session,
        _zookeeper: keeper,
    };
    fixture.cluster.create_topic("t", PARTITIONS as usize, 1, &[]);
    fixture.add_groups(0..GROUPS);

    let (mut times, mut peak) = (Vec::new(), 0.0);
    for round in 0..=SAMPLES {
        let reading = seconds(|| fixture.runtime.block_on(fixture.read_znodes()));
        let near = copy(&hosts, &address);
        fixture.undo();
        let (far, _) = copy(&far_zookeeper.address(), &far_broker.address());
        fixture.undo();
        if round > 0 {
            report
                .row(NAME, "s")
                .aim(Some(30.0), Some(2.0))
                .add(Column::Ottla, near.0)
                .add(Column::Floor, reading);
            let slower = report.row("`copy` with 1 ms added to each round trip", "s").aim(None, Some(1.5));
            slower.add(Column::Ottla, far).add(Column::Floor, near.0);
            times.push(near.0);
            peak = near.1;
        }
    }
    if programs.len() > 1 {
        // It does one group after another, so a tenth of them takes a tenth of the time.
        let mut script = python_script("plain_copy");
        script
            .args([&hosts, &address])
            .args((GROUPS - GROUPS / 10..GROUPS).map(|number| format!("g{number}")));
        let took = seconds(|| assert!(script.status().expect("Python").success()));
        report.row(NAME, "s").add(Column::Rival, 10.0 * took);
        fixture.undo();
        fixture.add_groups(GROUPS..10 * GROUPS);
        let large = copy(&hosts, &address);
        report.growth("100,000 to 1,000,000 offsets: `copy`", "s", [median(&times), large.0]);
        report.growth("100,000 to 1,000,000 offsets: its memory", "MiB", [peak, large.1]);
    }
}
