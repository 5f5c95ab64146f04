//! The ACLs in Kafka's znodes, and this broker's copy of them.

use ottla_wire::version::{ClusterVersion, Release};
use ottla_zk_schema::InvalidName;
use ottla_zk_schema::acls::{self, Entry, Kind, Pattern, Resource};
use ottla_zk_schema::session::{Error, Mode, Session, Write, Zookeeper};
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::Mutex;

use super::Policy;
use crate::cluster::notices;
use crate::cluster::znodes::{self, ZnodeError};
use crate::config::AuthorizerSettings;

pub struct Authorizer {
    pub settings: AuthorizerSettings,
    /// The release that any Kafka brokers run, which their settings may hold below.
    notice_reader: Release,
    policy: RwLock<Policy>,
    /// One reading or change at a time, so that an older value never replaces a newer one.
    turn: Mutex<()>,
}

impl Authorizer {
    /// Reads every ACL, so that no client is ever judged by a part of them.
    pub async fn load(
        settings: AuthorizerSettings,
        version: ClusterVersion,
        replaced: Option<Release>,
        session: &Session,
    ) -> Result<Self, Error> {
        session.ensure_all(&acls::persistent_paths(version.protocol)).await?;
        let notice_reader = replaced.map_or(version.protocol, |replaced| replaced.max(version.protocol));
        let authorizer = Self { settings, notice_reader, policy: RwLock::default(), turn: Mutex::default() };
        authorizer.reload(session).await?;
        Ok(authorizer)
    }

    /// Holds a lock: do not keep it across an `await`.
    pub fn policy(&self) -> RwLockReadGuard<'_, Policy> {
        self.policy.read()
    }

    /// Follows changes for ever.
    pub async fn follow(&self, zookeeper: &Zookeeper) {
        let parents: Vec<_> = Pattern::EACH.iter().map(|pattern| pattern.changes()).collect();
        notices::follow(zookeeper, &parents, |session| async move { self.reload(&session).await }).await;
    }

    pub async fn reload(&self, session: &Session) -> Result<(), Error> {
        let _turn = self.turn.lock().await;
        let policy = read_policy(session).await?;
        *self.policy.write() = policy;
        Ok(())
    }

    /// Edits a resource's entries with no other change lost in between, and gives what they were.
    pub async fn change(
        &self,
        session: &Session,
        resource: &Resource,
        edit: impl Fn(&mut Vec<Entry>),
    ) -> Result<Result<Vec<Entry>, ZnodeError>, InvalidName> {
        let path = resource.path()?;
        let _turn = self.turn.lock().await;
        Ok(async {
            loop {
                let (before, stat) = znodes::read(session, &path, acls::decode_entries).await?.unzip();
                let before = before.unwrap_or_default();
                let mut after = before.clone();
                edit(&mut after);
                let (path, data, version) =
                    (path.clone(), acls::encode_entries(&after), stat.map(|it| it.version));
                let write = match version {
                    None if after.is_empty() => return Ok(before),
                    None => {
                        session.ensure(&resource.pattern.resources(resource.kind)).await?;
                        Write::create(path, data)
                    }
                    Some(_) if after.is_empty() => Write::Delete { path, version },
                    Some(_) => Write::Set { path, data, version },
                };
                let written = session.write(&write, None).await;
                if matches!(written, Err(Error::BadVersion(_) | Error::Exists(_))) {
                    continue;
                }
                // Also after a write whose outcome is unknown, or the other brokers might never hear of it.
                let notice = resource.encode_change(self.notice_reader);
                session
                    .create_with_parents(&resource.pattern.new_change(), &notice, Mode::Sequential)
                    .await?;
                written?;
                self.policy.write().set(resource.clone(), after);
                return Ok(before);
            }
        }
        .await)
    }
}

pub async fn read_policy(session: &Session) -> Result<Policy, Error> {
    session.sync().await?;
    let (mut resources, mut paths) = (Vec::new(), Vec::new());
    for &pattern in Pattern::EACH {
        for &kind in Kind::EACH {
            for name in session.children(&pattern.resources(kind)).await?.unwrap_or_default() {
                let resource = Resource { kind, pattern, name };
                let Ok(path) = resource.path() else { continue };
                resources.push(resource);
                paths.push(path);
            }
        }
    }
    let mut policy = Policy::default();
    for (resource, found) in
        resources.into_iter().zip(znodes::read_all(session, &paths, acls::decode_entries).await?)
    {
        let entries = found.map(|found| found.map(|(entries, _)| entries).unwrap_or_default());
        let entries = entries.unwrap_or_else(|error| {
            tracing::error!("{error}; only super.users can use that resource until it is mended");
            Policy::deny_everyone()
        });
        policy.set(resource, entries);
    }
    Ok(policy)
}
