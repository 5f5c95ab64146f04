//! A plain look at ZooKeeper that shares no code with the programs under test.

use std::future::Future;
use std::sync::LazyLock;

use zookeeper_client::{Acls, Client, CreateMode, Error, SaslOptions};

use crate::eventually;

static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime")
});

/// Works inside another runtime too, where `Runtime::block_on` would panic.
fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(future)).join().expect("no panic"))
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Login {
    Kafka,
    Super,
}

/// One session. Each call is repeated until ZooKeeper answers it.
#[derive(Clone, Debug)]
pub struct Znodes {
    client: Client,
}

impl Znodes {
    pub fn connect(connect_string: &str) -> Self {
        Self::connect_as(connect_string, None)
    }

    pub(crate) fn connect_as(connect_string: &str, login: Option<Login>) -> Self {
        let connect = || {
            let timeout = std::time::Duration::from_secs(60);
            let connector = Client::connector().with_server_version(3, 4, 0).with_session_timeout(timeout);
            let connector = match login {
                Some(Login::Kafka) => connector.with_sasl(SaslOptions::digest_md5("kafka", crate::SECRET)),
                Some(Login::Super) => {
                    connector.with_auth("digest", format!("super:{}", crate::SECRET).as_bytes())
                }
                None => connector,
            };
            block_on(async { connector.connect(connect_string).await }).ok()
        };
        Self { client: eventually("a ZooKeeper session", connect) }
    }

    /// `None` if there is no such znode.
    pub fn get(&self, path: &str) -> Option<String> {
        let (data, _) = answered(|| self.client.get_data(path)).ok()?;
        Some(String::from_utf8_lossy(&data).into_owned())
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> Option<serde_json::Value> {
        self.get(path).map(|data| serde_json::from_str(&data).expect("JSON in the znode"))
    }

    /// The transaction that created it.
    #[track_caller]
    pub fn czxid(&self, path: &str) -> i64 {
        answered(|| self.client.get_data(path)).expect("the znode").1.czxid
    }

    /// The transaction that last wrote it.
    #[track_caller]
    pub fn mzxid(&self, path: &str) -> i64 {
        answered(|| self.client.get_data(path)).expect("the znode").1.mzxid
    }

    /// Creates an ephemeral znode.
    #[track_caller]
    pub fn hold(&self, path: &str, data: &str) {
        let options = CreateMode::Ephemeral.with_acls(Acls::anyone_all());
        answered(|| self.client.create(path, data.as_bytes(), &options)).expect("a new znode");
    }

    /// Tries, with the data that the znode has.
    pub fn may_write(&self, path: &str) -> bool {
        let data = self.get(path).unwrap_or_default();
        block_on(async { self.client.set_data(path, data.as_bytes(), None).await }).is_ok()
    }

    /// Sorted; none if there is no such znode.
    pub fn children(&self, path: &str) -> Vec<String> {
        let mut children = answered(|| self.client.list_children(path)).unwrap_or_default();
        children.sort();
        children
    }

    /// Sets a znode, or creates it and its parents.
    pub fn set(&self, path: &str, data: impl AsRef<[u8]>) {
        let data = data.as_ref();
        let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
        let create = |path: &str, data: &[u8]| answered(|| self.client.create(path, data, &options));
        while answered(|| self.client.set_data(path, data, None)).is_err() {
            for (end, _) in path.match_indices('/').skip(1) {
                // Most parents are there already.
                let _ = create(&path[..end], b"");
            }
            if create(path, data).is_ok() {
                return;
            }
        }
    }

    /// Deletes a znode and all below it, if it is there.
    pub fn delete(&self, path: &str) {
        self.children(path).iter().for_each(|child| self.delete(&format!("{path}/{child}")));
        let _ = answered(|| self.client.delete(path, None));
    }
}

/// The only errors left are "no such znode" and "it exists".
fn answered<T: Send, F: Future<Output = Result<T, Error>> + Send>(call: impl Fn() -> F) -> Result<T, Error> {
    eventually("an answer from ZooKeeper", || match block_on(call()) {
        Err(Error::ConnectionLoss | Error::Custom(_)) => None,
        result @ (Ok(_) | Err(Error::NoNode | Error::NodeExists)) => Some(result),
        Err(error) => panic!("ZooKeeper answered: {error}"),
    })
}
