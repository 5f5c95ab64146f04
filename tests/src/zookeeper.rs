//! Real ZooKeeper servers.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::znodes::Login;
use crate::{Kafka, Kdc, Port, Process, SECRET, Scratch, Znodes, peers, until};

const DIGEST: &str = "org.apache.zookeeper.server.auth.DigestLoginModule required";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZooKeeperRelease {
    /// 3.4.6, as it came with Kafka 0.8.2.
    V3_4,
    /// The system's own, which is 3.8 on Debian 12.
    V3_8,
}

/// One server or an ensemble. Servers are numbered from 0, and allow sessions of 1 to 60 seconds.
#[derive(Debug)]
pub struct ZooKeeper {
    servers: Vec<Server>,
    chroot: String,
    login: Option<Login>,
}

#[derive(Debug)]
struct Server {
    release: ZooKeeperRelease,
    process: Option<Process>,
    /// For clients, followers and elections.
    ports: [Port; 3],
    scratch: Scratch,
}

impl ZooKeeper {
    pub fn start(release: ZooKeeperRelease) -> Self {
        Self::ensemble(release, 1, "")
    }

    /// `extra` is added to each server's `zoo.cfg`.
    pub fn ensemble(release: ZooKeeperRelease, size: usize, extra: &str) -> Self {
        Self::routed_ensemble(release, size, extra, |_, _, ports| ports)
    }

    /// `route` gives the ports by which one server reaches another's own, for followers and for elections.
    pub fn routed_ensemble(
        release: ZooKeeperRelease,
        size: usize,
        extra: &str,
        mut route: impl FnMut(usize, usize, [u16; 2]) -> [u16; 2],
    ) -> Self {
        let server = |_| Server {
            release,
            process: None,
            ports: std::array::from_fn(|_| Port::reserve()),
            scratch: Scratch::new("zookeeper"),
        };
        let mut this = Self { servers: (0..size).map(server).collect(), chroot: String::new(), login: None };
        for index in 0..size {
            let ports = this.servers.iter().enumerate().map(|(other, Server { ports, .. })| {
                let own = [ports[1].number(), ports[2].number()];
                if other == index { own } else { route(index, other, own) }
            });
            this.configure(index, extra, ports.collect());
        }
        (0..size).for_each(|index| this.launch(index));
        (0..size).for_each(|index| this.wait_ready(index));
        this
    }

    /// One server that knows the user `kafka` by SASL, as whom [`Self::znodes`] logs in.
    pub fn with_login(release: ZooKeeperRelease) -> Self {
        let provider = "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider";
        let mut this = Self { login: Some(Login::Kafka), ..Self::ensemble(release, 1, provider) };
        this.set_jaas(&format!("Server {{ {DIGEST} user_kafka=\"{SECRET}\"; }};"));
        this.restart(0);
        this
    }

    /// One server, as `zookeeper/localhost`, that knows a principal by its first part. [`Self::znodes`] may do all.
    pub fn with_kerberos(release: ZooKeeperRelease, kdc: &Kdc) -> Self {
        let digest = BASE64_STANDARD.encode(openssl::sha::sha1(format!("super:{SECRET}").as_bytes()));
        let settings = format!(
            "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider\n\
             kerberos.removeHostFromPrincipal=true\nkerberos.removeRealmFromPrincipal=true\n\
             DigestAuthenticationProvider.superDigest=super:{digest}"
        );
        let mut this = Self { login: Some(Login::Super), ..Self::ensemble(release, 1, &settings) };
        this.set_jaas(&format!("Server {{ {} }};", kdc.login("zookeeper/localhost")));
        peers::set_realm(&this.servers[0].scratch, kdc);
        this.restart(0);
        this
    }

    /// The JAAS section that logs a broker in to [`Self::with_login`].
    pub fn client_login() -> String {
        format!("Client {{ {DIGEST} username=\"kafka\" password=\"{SECRET}\"; }};")
    }

    /// Creates `path`, and puts it in [`Self::connect_string`] from now on.
    #[must_use]
    pub fn with_chroot(mut self, path: &str) -> Self {
        Znodes::connect(&self.hosts()).set(path, "");
        self.chroot = path.into();
        self
    }

    /// The servers' addresses, without the chroot.
    pub fn hosts(&self) -> String {
        // A ticket is for the name that is dialled.
        let host = if matches!(self.login, Some(Login::Super)) { "localhost" } else { "127.0.0.1" };
        let address = |server: &Server| format!("{host}:{}", server.ports[0].number());
        self.servers.iter().map(address).collect::<Vec<_>>().join(",")
    }

    pub fn connect_string(&self) -> String {
        self.hosts() + &self.chroot
    }

    /// A new session, under the chroot.
    pub fn znodes(&self) -> Znodes {
        Znodes::connect_as(&self.connect_string(), self.login)
    }

    /// Gives every server a JAAS file, for its next start.
    pub fn set_jaas(&self, contents: &str) {
        self.servers.iter().for_each(|server| peers::set_jaas(&server.scratch, contents));
    }

    /// For signals.
    pub fn process(&mut self, index: usize) -> &mut Process {
        self.servers[index].process.as_mut().expect("a server that was launched")
    }

    /// Kills a server if it runs, starts it on the same data, and waits until it serves.
    pub fn restart(&mut self, index: usize) {
        self.launch(index);
        self.wait_ready(index);
    }

    /// Stops a server, and starts another release on its data, with `extra` added to its `zoo.cfg`.
    pub fn upgrade(&mut self, index: usize, release: ZooKeeperRelease, extra: &str) {
        self.process(index).terminate();
        let file = self.servers[index].scratch.join("zoo.cfg");
        fs::write(&file, fs::read_to_string(&file).expect("zoo.cfg") + extra).expect("zoo.cfg");
        self.servers[index].release = release;
        self.restart(index);
    }

    /// Like [`Self::restart`] without the wait, for when there is no quorum yet.
    pub fn launch(&mut self, index: usize) {
        let class_path = match self.servers[index].release {
            ZooKeeperRelease::V3_4 => Kafka::V0_8.class_path(),
            ZooKeeperRelease::V3_8 => {
                let jar = std::env::var("ZOOKEEPER_JAR").unwrap_or("/usr/share/java/zookeeper.jar".into());
                // Debian's jar leaves out the parts of Netty that TLS needs.
                let more = ["slf4j-simple", "netty-codec", "netty-resolver"]
                    .map(|name| format!(":/usr/share/java/{name}.jar"));
                jar + &more.concat()
            }
        };
        let server = &mut self.servers[index];
        server.process = None;
        let mut java = peers::java(&class_path, "INFO");
        java.args(peers::login_options(&server.scratch));
        java.arg("org.apache.zookeeper.server.quorum.QuorumPeerMain").arg(server.scratch.join("zoo.cfg"));
        server.process = Some(Process::start(&mut java, &server.scratch.log_path()));
    }

    pub fn wait_ready(&mut self, index: usize) {
        until("ZooKeeper to serve", || {
            self.process(index).assert_running();
            self.mode(index).is_some()
        });
    }

    /// Waits until every server has on disk all that was written so far. One that is killed just after it has caught up
    /// can come back without that, win the election, and take the ensemble back in time (ZOOKEEPER-4643).
    pub fn await_logs(&self) {
        let mark = uuid::Uuid::new_v4().simple().to_string();
        self.znodes().set("/mark", &mark);
        let has_mark = |file: fs::DirEntry| {
            fs::read(file.path()).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(&mark))
        };
        for server in &self.servers {
            let files = || server.scratch.join("version-2").read_dir().expect("ZooKeeper's data").flatten();
            until("a ZooKeeper server to log a write", || files().any(has_mark));
        }
    }

    /// `standalone`, `leader` or `follower`; `None` from a server that is not serving.
    pub fn mode(&self, index: usize) -> Option<String> {
        let mut stream = TcpStream::connect(self.servers[index].ports[0].address()).ok()?;
        stream.set_read_timeout(Some(Duration::from_secs(2))).ok()?;
        stream.write_all(b"srvr").ok()?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).ok()?;
        answer.lines().find_map(|line| line.strip_prefix("Mode: ")).map(Into::into)
    }

    fn configure(&self, index: usize, extra: &str, view: Vec<[u16; 2]>) {
        let Server { ports, scratch, .. } = &self.servers[index];
        // Tests kill processes and never the machine, so nothing needs to be synced to disk.
        let mut config = format!(
            "dataDir={}\nclientPort={}\nclientPortAddress=127.0.0.1\ntickTime=500\ninitLimit=20\nsyncLimit=20\n\
             maxSessionTimeout=60000\nmaxClientCnxns=0\nforceSync=no\npreAllocSize=1024\n\
             admin.enableServer=false\n4lw.commands.whitelist=*\n{extra}\n",
            scratch.path().display(),
            ports[0].number(),
        );
        if self.servers.len() > 1 {
            for (id, [followers, elections]) in (1..).zip(view) {
                config += &format!("server.{id}=127.0.0.1:{followers}:{elections}\n");
            }
            fs::write(scratch.join("myid"), (index + 1).to_string()).expect("myid");
        }
        fs::write(scratch.join("zoo.cfg"), config).expect("zoo.cfg");
    }
}
