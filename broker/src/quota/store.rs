//! The quotas under `/config`, and keeping this broker's table like them.

use std::collections::HashSet;

use futures::future::try_join_all;
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::configs::{Config, Entity};
use ottla_zk_schema::quotas::QuotaEntity;
use ottla_zk_schema::session::{Error, Session, Zookeeper};

use super::table::Rates;
use super::{Quotas, Resource};
use crate::cluster::{notices, znodes};
use crate::config::Overrides;

pub struct Stored {
    pub entity: QuotaEntity,
    pub path: ZnodePath,
    /// `None` if the znode cannot be read. The error is not kept, as it could quote a credential.
    pub settings: Option<Overrides>,
}

pub async fn read_all(session: &Session) -> Result<Vec<Stored>, Error> {
    let trees = try_join_all(QuotaEntity::roots().iter().map(|root| session.tree(root))).await?;
    read(session, trees.concat()).await
}

/// Leaves out the paths that are no place for a quota. A znode that is not there has no settings.
pub async fn read(session: &Session, paths: Vec<ZnodePath>) -> Result<Vec<Stored>, Error> {
    let (entities, paths): (Vec<_>, Vec<_>) =
        paths.into_iter().filter_map(|path| Some((QuotaEntity::at(&path)?, path))).unzip();
    let found = znodes::read_all(session, &paths, Config::decode).await?;
    let all = entities.into_iter().zip(paths).zip(found).map(|((entity, path), found)| {
        let settings = found.ok().map(|found| found.map(|(config, _)| config.settings).unwrap_or_default());
        Stored { entity, path, settings }
    });
    Ok(all.collect())
}

impl Stored {
    /// What cannot be used leaves the rate as it was `before`.
    fn rates(&self, before: Rates) -> Rates {
        let Some(settings) = &self.settings else {
            tracing::error!("znode {} cannot be read, so its quotas stay as they were", self.path);
            return before;
        };
        Resource::ALL.map(|resource| {
            let (key, text) = settings.get_key_value(resource.key())?;
            Resource::parse(text).filter(|rate| *rate > 0.0 && rate.is_finite()).or_else(|| {
                tracing::error!(
                    "{key} in {} is {text:?} and not a number above 0, so it stays as it was",
                    self.path
                );
                before[resource as usize]
            })
        })
    }
}

impl Quotas {
    /// Follows changes for ever.
    pub async fn follow(&self, zookeeper: &Zookeeper) {
        notices::follow_configs(zookeeper, notices::Expired::Leave, |session, changed| async move {
            let path = |entity| if let Entity::Other(path) = entity { Some(path) } else { None };
            self.load(&session, changed.map(|all| all.into_iter().filter_map(path).collect())).await
        })
        .await;
    }

    /// Reads these znodes afresh, or all of them.
    pub async fn load(&self, session: &Session, paths: Option<Vec<ZnodePath>>) -> Result<(), Error> {
        if paths.as_ref().is_some_and(Vec::is_empty) {
            return Ok(());
        }
        let (_reading, is_all) = (self.reading.lock().await, paths.is_none());
        // Our server may be behind the one that took the write.
        session.sync().await?;
        let found = match paths {
            Some(paths) => read(session, paths).await?,
            None => read_all(session).await?,
        };
        let stored = &mut self.table.write().stored;
        let count = stored.len();
        if is_all {
            let present: HashSet<_> = found.iter().map(|it| &it.entity).collect();
            stored.retain(|entity, _| present.contains(entity));
        }
        let mut has_changed = stored.len() != count;
        for one in found {
            let before = stored.remove(&one.entity).unwrap_or_default();
            let rates = one.rates(before);
            has_changed |= rates != before;
            stored.extend((rates != Rates::default()).then_some((one.entity, rates)));
        }
        if has_changed {
            tracing::info!("quotas are now set for {} user(s) and client id(s)", stored.len());
            self.announce_change();
        }
        Ok(())
    }
}
