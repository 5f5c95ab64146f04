//! Many groups with offsets in ZooKeeper, for the topic `t`.

use std::ops::Range;
use std::process::Command;

use ottla_tests::{Cluster, Program, migrator_command, released_migrator_command};
use ottla_wire::ids::Topic;
use ottla_zk_schema::consumers::Group;
use ottla_zk_schema::session::{Chroot, Session, Settings, Write, Zookeeper};
use tokio::runtime::Runtime;

pub struct Estate {
    pub cluster: Cluster,
    pub runtime: Runtime,
    pub session: Session,
    partitions: i32,
    _zookeeper: Zookeeper,
}

impl Estate {
    pub fn new(cluster: Cluster, partitions: i32) -> Self {
        cluster.create_topic("t", partitions as usize, 1, &[]);
        let (runtime, hosts) = (Runtime::new().expect("a runtime"), cluster.zookeeper.hosts());
        let connecting = Zookeeper::connect(Settings::new(&hosts, Chroot::MustExist));
        let zookeeper = runtime.block_on(connecting).expect("a session");
        let session = runtime.block_on(zookeeper.session());
        Self { cluster, runtime, session, partitions, _zookeeper: zookeeper }
    }

    /// They are `g0`, `g1` and so on, and every offset is 0.
    pub fn add_groups(&self, numbers: Range<usize>) {
        let topic = Topic::new("t").expect("a name");
        let writes = numbers.flat_map(|number| {
            let group = Group::new(&format!("g{number}")).expect("a name");
            let parents = [group.path(), group.offsets(), group.topic_offsets(&topic)]
                .map(|path| Write::create(path, Vec::new()));
            let offsets: Vec<_> = (0..self.partitions)
                .map(|n| Write::create(group.offset(&topic.partition(n)), b"0".into()))
                .collect();
            parents.into_iter().chain(offsets)
        });
        let outcomes = self.runtime.block_on(self.session.write_all(&writes.collect::<Vec<_>>(), None));
        assert!(outcomes.iter().all(Result::is_ok));
    }
}

pub fn migrator_of(release: Program) -> Command {
    if release == Program::Released { released_migrator_command() } else { migrator_command() }
}
