//! Winning `/controller`, and giving it up.

use std::sync::Arc;

use ottla_wire::ids::{ControllerEpoch, Timestamp};
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::controller;
use ottla_zk_schema::session::{Error, Fence, Mode, Session, Write};

use super::ControllerHandle;
use super::term::Term;
use crate::cluster::znodes::{self, RETRY_PAUSE, ZnodeError};
use crate::cluster::{Dialer, LiveSettings, Membership};
use crate::config::ControllerSettings;

/// What a broker needs in order to be the controller.
pub struct Candidate {
    pub membership: Membership,
    pub version: ClusterVersion,
    pub settings: ControllerSettings,
    pub topic_settings: Arc<LiveSettings>,
    pub dialer: Dialer,
    pub handle: ControllerHandle,
}

impl Candidate {
    /// Stands for every vacancy, for ever.
    pub async fn run(&self) {
        loop {
            let (_, session) = self.membership.registered().await;
            if let Err(error) = self.stand(&session).await {
                tracing::warn!("not acting as controller: {error}");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Who has won shows in the znode's owner.
    async fn claim(&self, session: &Session) -> Result<(), Error> {
        let claim = controller::Controller {
            broker: self.membership.me.id,
            timestamp: Timestamp::now(),
            unknown: Default::default(),
        };
        match session.create(&controller::path(), &claim.encode(self.version), Mode::Ephemeral).await {
            Ok(_) | Err(Error::Exists(_) | Error::OutcomeUnknown(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Returns once `/controller` has changed. Every way out leads back here, so a term that failed
    /// is followed by a new one, with a new epoch and everything read afresh.
    async fn stand(&self, session: &Session) -> Result<(), ZnodeError> {
        let path = controller::path();
        if session.stat(&path).await?.is_none() {
            self.claim(session).await?;
        }
        // Read first. If another broker wins after this, one of the two sets below fails; if it is
        // theirs, they still hold `/controller` and try again.
        session.sync().await?;
        let last = znodes::read(session, &controller::epoch(), controller::decode_epoch).await?;
        let (holder, changed) = session.watch_stat(&path).await?;
        let Some(holder) = holder else { return Ok(()) };
        if holder.owner != Some(session.id()) {
            changed.await;
            return Ok(());
        }

        let epoch = last.as_ref().map_or(ControllerEpoch(0), |(epoch, _)| *epoch).next();
        let (path, data) = (controller::epoch(), controller::encode_epoch(epoch));
        let write = match last {
            Some((_, stat)) => Write::Set { path: path.clone(), data, version: Some(stat.version) },
            None => Write::create(path.clone(), data),
        };
        let version = session.write(&write, None).await?.version().unwrap_or_default();
        tracing::info!("this broker is the controller, in epoch {epoch}");
        tokio::select! {
            error = Term::new(self, session, epoch, Fence { path, version }).run() => Err(error),
            () = changed => {
                tracing::info!("controller epoch {epoch} is over");
                Ok(())
            }
        }
    }
}
