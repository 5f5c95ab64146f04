//! Taking an ephemeral znode that an earlier life of ours may still hold.

use tokio::time::{Instant, sleep_until};

use super::{Error, Mode, Session, Stat};
use crate::ZnodePath;

/// A dead session's znodes go within its timeout and a tick, counted anew when the ensemble comes back.
const TIMEOUTS_TO_WAIT: u32 = 2;

impl Session {
    /// Creates an ephemeral znode, with its parents, and gives its stat. It may be called again.
    ///
    /// Nothing tells a crashed holder from a live one but time, so this waits for two session timeouts for
    /// the holder to go before it gives [`Error::Taken`].
    pub async fn claim(&self, path: &ZnodePath, data: &[u8]) -> Result<Stat, Error> {
        let patience = self.timeout() * TIMEOUTS_TO_WAIT;
        let (mut deadline, mut connection) = (Instant::now() + patience, self.0.state.clone());
        let mut announced = false;
        loop {
            match self.create_with_parents(path, data, Mode::Ephemeral).await {
                Ok(_) | Err(Error::Exists(_) | Error::OutcomeUnknown(_)) => {}
                Err(error) => return Err(error),
            }
            self.sync().await?;
            let (stat, mut changed) = self.watch_stat(path).await?;
            let Some(stat) = stat else { continue };
            let taken = Error::Taken { path: path.clone(), owner: stat.owner };
            match stat.owner {
                Some(owner) if owner == self.id() => return Ok(stat),
                Some(owner) if !std::mem::replace(&mut announced, true) => {
                    tracing::info!("znode {path} is held by session {owner}; waiting for that to expire");
                }
                Some(_) => {}
                None => return Err(taken),
            }
            loop {
                tokio::select! {
                    biased;
                    () = &mut changed => break,
                    // An election drops every connection, and gives every session its full time again.
                    _ = connection.changed() => deadline = Instant::now() + patience,
                    () = sleep_until(deadline) => {
                        // A stalled server expires nothing, and this waits until it is back or replaced.
                        self.sync().await?;
                        if deadline.elapsed() < self.timeout() / 2 {
                            return Err(taken);
                        }
                        deadline = Instant::now() + patience;
                    }
                }
            }
        }
    }
}
