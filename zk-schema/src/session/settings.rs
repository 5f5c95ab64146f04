//! How to reach an ensemble.

use std::fmt;
use std::time::Duration;

use zookeeper_client as zk;

use super::{ConnectError, kerberos};
use crate::ZnodePath;

#[derive(Clone, Debug)]
pub struct Settings {
    /// `host:port,host:port/chroot`, as in `zookeeper.connect`.
    pub connect: String,
    /// Also how long one attempt to connect goes on.
    pub session_timeout: Duration,
    pub chroot: Chroot,
    /// The `digest` scheme, as in `addauth digest user:password`.
    pub digest: Option<Credentials>,
    /// SASL DIGEST-MD5.
    pub sasl: Option<Credentials>,
    /// SASL GSSAPI. A process has only one such login.
    pub kerberos: Option<ottla_kerberos::Login>,
    pub tls: Option<Tls>,
    /// Kafka's `zookeeper.set.acl`: only their creator may change new znodes, but for those of consumers.
    pub set_acl: bool,
    /// Whether to ask for an ended session back before opening a new one. The library gives a session up once it
    /// has seen no server for a while, but a ZooKeeper that was down keeps it, with its ephemeral znodes.
    pub resume: bool,
    /// Whether the reads of many tasks may share requests. A read may then be sent after a write that was begun later.
    pub gather: bool,
}

/// What to do about a chroot that does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chroot {
    Create,
    MustExist,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub user: String,
    pub password: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

/// PEM text.
#[derive(Clone, PartialEq, Eq)]
pub struct Tls {
    pub authorities: String,
    /// A certificate chain and its key, where the server asks for one.
    pub identity: Option<(String, String)>,
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

impl Settings {
    pub fn new(connect: &str, chroot: Chroot) -> Self {
        Self {
            connect: connect.into(),
            session_timeout: Duration::from_secs(18),
            chroot,
            digest: None,
            sasl: None,
            kerberos: None,
            tls: None,
            set_acl: false,
            resume: false,
            gather: false,
        }
    }

    pub(super) fn hosts(&self) -> String {
        let hosts = self.connect.split_once('/').map_or(self.connect.as_str(), |(hosts, _)| hosts);
        hosts.split(',').map(str::trim).collect::<Vec<_>>().join(",")
    }

    pub(super) fn chroot_path(&self) -> Result<ZnodePath, ConnectError> {
        let chroot = self.connect.find('/').map_or("/", |start| self.connect[start..].trim_end());
        ZnodePath::parse(chroot).map_err(|cause| ConnectError::BadChroot { chroot: chroot.into(), cause })
    }

    /// A new session inside the chroot, which is taken to exist.
    pub(super) async fn open(&self) -> Result<zk::Client, ConnectError> {
        let chroot = self.chroot_path()?;
        Ok(enter(self.open_at_root(None).await?, &chroot))
    }

    pub(super) async fn open_at_root(
        &self,
        earlier: Option<zk::SessionInfo>,
    ) -> Result<zk::Client, ConnectError> {
        let connector = zk::Client::connector();
        self.open_with(match earlier {
            Some(earlier) => connector.with_session(earlier),
            None => connector,
        })
        .await
    }

    pub(super) async fn open_with(&self, connector: zk::Connector) -> Result<zk::Client, ConnectError> {
        // 3.4 drops the connection on the newer create request, and later servers know the old one too.
        let mut connector = connector.with_server_version(3, 4, 0).with_session_timeout(self.session_timeout);
        if let Some(Credentials { user, password }) = &self.digest {
            connector = connector.with_auth("digest", format!("{user}:{password}").as_bytes());
        }
        if let Some(Credentials { user, password }) = self.sasl.clone() {
            connector = connector.with_sasl(zk::SaslOptions::digest_md5(user, password));
        }
        let (hosts, is_secure) = (self.hosts(), self.tls.is_some());
        if let Some(tls) = &self.tls {
            connector = connector.with_tls(tls.options().map_err(ConnectError::Tls)?);
        }
        let connected = match &self.kerberos {
            Some(login) => kerberos::connect(login, connector, &hosts, is_secure).await?,
            None => connect(connector, &hosts, is_secure).await,
        };
        connected.map_err(|cause| match cause {
            zk::Error::BadArguments(_) => ConnectError::Address { address: self.connect.clone(), cause },
            zk::Error::AuthFailed => ConnectError::Authentication { hosts },
            cause => ConnectError::Unreachable { hosts, cause },
        })
    }
}

pub(super) async fn connect(
    connector: zk::Connector,
    hosts: &str,
    is_secure: bool,
) -> Result<zk::Client, zk::Error> {
    if is_secure { connector.secure_connect(hosts).await } else { connector.connect(hosts).await }
}

/// The library hands the client back unchanged only for a malformed path, which a `ZnodePath` never is.
pub(super) fn enter(client: zk::Client, chroot: &ZnodePath) -> zk::Client {
    client.chroot(chroot.as_str()).expect("a ZnodePath is well formed")
}

impl Tls {
    fn options(&self) -> Result<zk::TlsOptions, zk::Error> {
        let options = zk::TlsOptions::new().with_pem_ca(&self.authorities)?;
        match &self.identity {
            Some((chain, key)) => options.with_pem_identity(chain, key),
            None => Ok(options),
        }
    }
}
