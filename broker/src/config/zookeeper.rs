//! How to reach ZooKeeper, and as whom.

use std::time::Duration;

use ottla_operations::Address;
use ottla_zk_schema::session::{Chroot, Settings};

use super::ConfigError;
use super::reader::Reader;
use super::sasl::Logins;
use super::tls::TlsKeys;
use super::value::{self, Expected, Kind};

#[derive(Clone, Debug)]
pub struct ZookeeperSettings {
    pub ensemble: Settings,
    pub connection_timeout: Duration,
}

pub(super) fn read(reader: &mut Reader, logins: &Logins) -> Result<ZookeeperSettings, ConfigError> {
    let connect = reader.with_default("zookeeper.connect", Kind::String, "", |text| {
        let (hosts, chroot) = text.split_at(text.find('/').unwrap_or(text.len()));
        let hosts: Vec<&str> = value::list(hosts).collect();
        let legal = |host: &&str| {
            [host.to_string(), format!("{host}:2181")].iter().any(|h| Address::parse(h).is_some())
        };
        if hosts.is_empty() || !hosts.iter().all(legal) || chroot.contains([',', ' ']) {
            return Err(Expected(
                "host:port,host:port with one /chroot at the end, if any (or use --dev)".into(),
            ));
        }
        Ok(hosts.join(",") + chroot)
    })?;
    let session_timeout = reader.time("zookeeper.session.timeout.ms", Kind::Int, 18_000)?;
    let patience = |text: &str| value::millis(text, Kind::Int, 1);
    let connection_timeout = reader.optional("zookeeper.connection.timeout.ms", Kind::Int, patience)?;
    let has_tls = reader.boolean("zookeeper.ssl.client.enable", false)?;
    let tls =
        has_tls.then(|| TlsKeys { reader, prefixes: vec!["zookeeper.".into()] }.zookeeper()).transpose()?;
    let (sasl, set_acl) = (logins.zookeeper(reader)?, reader.boolean("zookeeper.set.acl", false)?);
    if set_acl && sasl.is_none() && tls.as_ref().is_none_or(|tls| tls.identity.is_none()) {
        let expected = "a login to ZooKeeper with it: the section Client of ottla.jaas.file, or zookeeper.ssl.keystore.location";
        return Err(reader.wrong("zookeeper.set.acl", Expected(expected.into())));
    }
    Ok(ZookeeperSettings {
        ensemble: Settings {
            session_timeout,
            sasl,
            tls,
            set_acl,
            ..Settings::new(&connect, Chroot::MustExist)
        },
        connection_timeout: connection_timeout.unwrap_or(session_timeout),
    })
}
