//! How to reach ZooKeeper, and as whom.

use std::time::Duration;

use ottla_operations::Address;
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::session::{Chroot, Settings};

use super::reader::Reader;
use super::sasl::Logins;
use super::tls::TlsKeys;
use super::value::{self, Expected, Kind};
use super::{ConfigError, respelled};

#[derive(Clone, Debug)]
pub struct ZookeeperSettings {
    pub ensemble: Settings,
    pub connection_timeout: Duration,
    /// `zookeeper.connect` as Ottla 0.1.0 read it, if that is something else, and what to say if it holds a cluster.
    pub former_reading: Option<(String, String)>,
}

const CONNECT: &str = "zookeeper.connect";

pub fn read(reader: &mut Reader, logins: &Logins) -> Result<ZookeeperSettings, ConfigError> {
    let connect = reader.with_default(CONNECT, Kind::String, "", |text| {
        let (hosts, chroot) = text.split_at(text.find('/').unwrap_or(text.len()));
        let hosts: Vec<&str> = value::list(hosts).collect();
        let legal = |host: &&str| {
            [host.to_string(), format!("{host}:2181")].iter().any(|h| Address::parse(h).is_some())
        };
        if hosts.is_empty() || !hosts.iter().all(legal) {
            let instead = if text.is_empty() { " (or use --dev)" } else { "" };
            return Err(Expected(format!(
                "host:port,host:port with one /chroot at the end, if any{instead}"
            )));
        }
        Ok(hosts.join(",") + chroot)
    })?;
    let chroot = connect.find('/').map_or("", |start| &connect[start..]);
    if chroot.contains([',', ' ']) {
        let text = format!(
            "has the chroot {chroot:?}: as in Kafka, it is all that follows the first slash, and only the servers \
             before that are used"
        );
        reader.warn(CONNECT, text);
    }
    if ZnodePath::parse(if chroot.is_empty() { "/" } else { chroot }).is_err() {
        return Err(reader.wrong(CONNECT, Expected("a chroot that is a znode's path, such as /kafka".into())));
    }
    let former = reader.source.get(CONNECT).and_then(|entry| entry.as_utf8.clone());
    let former_reading = former.map(|former| (former.clone(), respelled::choice(CONNECT, &connect, &former)));
    let session_timeout = reader.timeout("zookeeper.session.timeout.ms", Kind::Int, 18_000)?;
    // Kafka takes any number, and none below 1 would do.
    let patience = |text: &str| value::number::<i64>(text, Kind::Int, i32::MIN.into());
    let connection_timeout = reader.optional("zookeeper.connection.timeout.ms", Kind::Int, patience)?;
    let connection_timeout =
        connection_timeout.filter(|ms| *ms > 0).map(|ms| Duration::from_millis(ms.unsigned_abs()));
    let by_property = reader.system.get("zookeeper.client.secure") == Some("true");
    let has_tls = reader.boolean("zookeeper.ssl.client.enable", by_property)?;
    let tls =
        has_tls.then(|| TlsKeys { reader, prefixes: vec!["zookeeper.".into()] }.zookeeper()).transpose()?;
    let set_acl = reader.boolean("zookeeper.set.acl", false)?;
    let mut ensemble = Settings {
        session_timeout,
        tls,
        set_acl,
        resume: true,
        ..Settings::new(&connect, Chroot::MustExist)
    };
    logins.zookeeper(reader, &mut ensemble)?;
    let has_key = ensemble.tls.as_ref().is_some_and(|tls| tls.identity.is_some());
    if set_acl && ensemble.sasl.is_none() && ensemble.kerberos.is_none() && !has_key {
        let expected = "a login to ZooKeeper with it: the section Client of ottla.jaas.file, or zookeeper.ssl.keystore.location";
        return Err(reader.wrong("zookeeper.set.acl", Expected(expected.into())));
    }
    Ok(ZookeeperSettings {
        ensemble,
        connection_timeout: connection_timeout.unwrap_or(session_timeout),
        former_reading,
    })
}
