//! The SCRAM credentials under `/config/users`, and this broker's copy of them.

use std::collections::BTreeMap;

use ottla_client::Mechanism;
use ottla_client::scram::{Credential, Hash};
use ottla_zk_schema::configs::{self, Config};
use ottla_zk_schema::session::{Error, Session, Zookeeper};
use parking_lot::RwLock;
use tokio::sync::Mutex;
use uuid::Uuid;

use crate::cluster::{notices, znodes};

type Credentials = BTreeMap<String, BTreeMap<Hash, Credential>>;

pub struct Users {
    known: RwLock<Credentials>,
    /// One reading at a time, so that an older value never replaces a newer one.
    reading: Mutex<()>,
    decoy_secret: Uuid,
}

impl Default for Users {
    fn default() -> Self {
        Self { known: RwLock::default(), reading: Mutex::default(), decoy_secret: Uuid::new_v4() }
    }
}

impl Users {
    /// One that nothing fits, if the user has none.
    pub fn credential(&self, user: &str, hash: Hash) -> Credential {
        let found = self.known.read().get(user).and_then(|all| all.get(&hash)).cloned();
        found.unwrap_or_else(|| Credential::decoy(hash, self.decoy_secret.as_bytes(), user))
    }

    /// Follows changes for ever.
    pub async fn follow(&self, zookeeper: &Zookeeper) {
        notices::follow(zookeeper, &[configs::changes()], |session| async move {
            self.reload(&session).await.map(drop)
        })
        .await;
    }

    /// Gives the users that have any credential.
    pub async fn reload(&self, session: &Session) -> Result<Credentials, Error> {
        let _reading = self.reading.lock().await;
        session.sync().await?;
        let names = session.children(&configs::users()).await?.unwrap_or_default();
        let (users, paths): (Vec<String>, Vec<_>) = names
            .iter()
            .filter_map(|name| Some((configs::user_named(name)?, configs::users().child(name).ok()?)))
            .unzip();
        let mut known = Credentials::new();
        for (user, found) in users.into_iter().zip(znodes::read_all(session, &paths, Config::decode).await?) {
            // The error could quote the znode, which is secret.
            let unreadable =
                || tracing::error!("a credential of user {user:?} cannot be read, and lets nobody in");
            let settings = found.inspect_err(|_| unreadable()).ok().flatten().map(|(it, _)| it.settings);
            for mechanism in Mechanism::ALL {
                let text = settings.as_ref().and_then(|settings| settings.get(mechanism.name()));
                let Some((hash, text)) = mechanism.hash().zip(text) else { continue };
                match Credential::parse(text) {
                    Some(credential) => drop(known.entry(user.clone()).or_default().insert(hash, credential)),
                    None => unreadable(),
                }
            }
        }
        *self.known.write() = known.clone();
        Ok(known)
    }
}
