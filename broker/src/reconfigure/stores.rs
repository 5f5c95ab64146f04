//! New key and trust stores, for the listeners and for connections to other brokers.

use anyhow::{Result, anyhow};
use tokio::task::spawn_blocking;

use crate::config::{Listener, Listeners, Route, Source, TlsSettings};

/// Stores that have been read and checked, and are not yet in use.
pub struct Renewal(Listeners);

fn routes(listeners: &Listeners) -> [&Route; 2] {
    [&listeners.inter_broker, &listeners.control_plane]
}

/// Each TLS listener with its stores in `running`, and in `next`.
fn pairs<'a>(
    running: &'a Listeners,
    next: &'a Listeners,
) -> impl Iterator<Item = (&'a Listener, &'a TlsSettings, &'a TlsSettings)> {
    running
        .all
        .iter()
        .zip(&next.all)
        .filter_map(|(old, new)| Some((old, old.tls.as_ref()?, new.tls.as_ref()?)))
}

impl Renewal {
    pub(super) async fn prepare(running: &Listeners, source: Source) -> Result<Self> {
        let listeners = running.clone();
        let next = spawn_blocking(move || listeners.with_stores_of(&source)).await??;
        let changed: Vec<_> =
            pairs(running, &next).filter(|(_, old, new)| !old.has_same_stores(new)).collect();
        for (listener, old, new) in changed {
            old.check_renewal(new).map_err(anyhow::Error::msg)?;
            let on_it = routes(running).iter().position(|route| route.listener == listener.name);
            let clients =
                on_it.and_then(|at| routes(running)[at].tls.as_ref().zip(routes(&next)[at].tls.as_ref()));
            let (Some((old_client, new_client)), Some(host)) = (clients, listener.advertised_host()) else {
                continue;
            };
            let (old_client, new_client) = (old_client.get(), new_client.get());
            let refusal = |whom: &str, why: String| {
                let name = listener.name.to_lowercase();
                anyhow!("with the new listener.name.{name}.ssl.keystore and .truststore, {whom}: {why}")
            };
            new.admits(&new_client, &host).await.map_err(|why| refusal("brokers could not connect", why))?;
            // The other brokers still have stores like the old ones, unless those are of no use any more.
            if old.admits(&old_client, &host).await.is_ok() {
                let both = new.admits(&old_client, &host).await.and(old.admits(&new_client, &host).await);
                both.map_err(|why| {
                    refusal("this broker and those with the old ones could not connect", why)
                })?;
            }
        }
        Ok(Self(next))
    }

    pub(super) fn commit(self, running: &Listeners) {
        pairs(running, &self.0).for_each(|(listener, old, new)| old.renew(&listener.name, new));
        for (old, new) in routes(running).into_iter().zip(routes(&self.0)) {
            if let Some((old, new)) = old.tls.as_ref().zip(new.tls.as_ref()) {
                old.set(new.get());
            }
        }
    }
}
