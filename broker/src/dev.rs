//! `--dev`: a private, real ZooKeeper on loopback, which lives as long as the broker does.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use crate::config::{Origin, Source};

/// Where Debian and Ubuntu put it. Its manifest names the jars that it needs.
const PACKAGED_JAR: &str = "/usr/share/java/zookeeper.jar";
const USUAL_PORT: u16 = 2181;
const START_PATIENCE: Duration = Duration::from_secs(120);
/// The shell ends ZooKeeper when its standard input closes, which even a kill -9 of the broker brings about.
const SUPERVISOR: &str = r#"exec 3<&0; java "$@" & java=$!; (read -r _ <&3; kill $java) & wait $java"#;

pub struct DevZookeeper {
    supervisor: Option<Child>,
    port: u16,
    folder: TempDir,
}

impl DevZookeeper {
    /// Fills in what a broker of one needs. Its data is thrown away with ZooKeeper's, so a folder or an
    /// ensemble of the operator's is refused.
    pub fn configure(source: &mut Source) -> Result<Self> {
        for key in ["zookeeper.connect", "log.dirs", "log.dir"] {
            if let Some(entry) = source.get(key) {
                bail!(
                    "{}: {key} cannot be used with --dev, which keeps everything in a temporary folder",
                    entry.origin
                );
            }
        }
        let folder = tempfile::Builder::new()
            .prefix("ottla-dev-")
            .tempdir()
            .context("cannot make a temporary folder")?;
        let free = TcpListener::bind((Ipv4Addr::LOCALHOST, USUAL_PORT))
            .or_else(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let port =
            free.and_then(|socket| socket.local_addr()).context("cannot find a port for ZooKeeper")?.port();
        let settings = [
            ("zookeeper.connect", format!("127.0.0.1:{port}")),
            ("log.dirs", folder.path().join("logs").display().to_string()),
            ("broker.id", "1".into()),
            ("offsets.topic.replication.factor", "1".into()),
            ("transaction.state.log.replication.factor", "1".into()),
            ("transaction.state.log.min.isr", "1".into()),
            ("group.initial.rebalance.delay.ms", "0".into()),
        ];
        for (key, value) in settings {
            if source.get(key).is_none() {
                source.set(key, &value, Origin::Dev);
            }
        }
        Ok(Self { supervisor: None, port, folder })
    }

    pub async fn start(&mut self) -> Result<()> {
        let (folder, port) = (&self.folder, self.port);
        let (config, log) = (folder.path().join("zoo.cfg"), folder.path().join("zookeeper.log"));
        let data = folder.path().join("zookeeper");
        let lines = format!(
            "tickTime=1000\ndataDir={}\nclientPort={port}\nclientPortAddress=127.0.0.1\nadmin.enableServer=false\nmaxClientCnxns=0\n",
            data.display()
        );
        std::fs::write(&config, lines)?;
        let output = std::fs::File::create(&log)?;
        let supervisor = Command::new("sh")
            .args(["-c", SUPERVISOR, "sh", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-cp"])
            .arg(class_path()?)
            .arg("org.apache.zookeeper.server.ZooKeeperServerMain")
            .arg(&config)
            .stdin(Stdio::piped())
            .stdout(output.try_clone()?)
            .stderr(output)
            // Ctrl-C must reach the broker alone, which needs ZooKeeper in order to stop cleanly.
            .process_group(0)
            .spawn()
            .context("cannot start ZooKeeper")?;
        self.supervisor = Some(supervisor);
        tokio::time::timeout(START_PATIENCE, self.await_serving(&log))
            .await
            .context("ZooKeeper did not start in time")??;
        tracing::info!(
            "started a private ZooKeeper at 127.0.0.1:{port}; all data is deleted when the broker stops"
        );
        Ok(())
    }

    async fn await_serving(&mut self, log: &Path) -> Result<()> {
        while !self.is_serving().await {
            if self.supervisor.as_mut().map(Child::try_wait).transpose()?.flatten().is_some() {
                bail!("ZooKeeper did not start (it needs java): {}", std::fs::read_to_string(log)?.trim());
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    async fn is_serving(&self) -> bool {
        let ask = async {
            let mut socket = tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await?;
            let mut answer = String::new();
            socket.write_all(b"srvr").await?;
            socket.read_to_string(&mut answer).await.map(|_| answer)
        };
        matches!(tokio::time::timeout(Duration::from_secs(1), ask).await, Ok(Ok(answer)) if answer.contains("Mode: "))
    }

    pub async fn stop(mut self) -> Result<()> {
        if let Some(supervisor) = &mut self.supervisor {
            // Waiting closes its standard input.
            supervisor.wait().await?;
        }
        self.folder.close().context("cannot delete the temporary folder")
    }
}

fn class_path() -> Result<PathBuf> {
    if let Some(home) = std::env::var_os("ZOOKEEPER_HOME").map(PathBuf::from) {
        ensure!(home.join("lib").is_dir(), "ZOOKEEPER_HOME is {}, which has no lib folder", home.display());
        return Ok(format!("{0}/*:{0}/lib/*", home.display()).into());
    }
    ensure!(
        Path::new(PACKAGED_JAR).exists(),
        "--dev needs ZooKeeper: run `apt install zookeeper`, or set ZOOKEEPER_HOME to an unpacked Apache ZooKeeper"
    );
    Ok(PACKAGED_JAR.into())
}
