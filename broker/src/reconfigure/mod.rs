//! Changes to a running broker: from its file on SIGHUP, and from `/config/brokers` as that is written.
//!
//! What cannot be used is refused, and what was in force stays.

mod stores;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use futures::StreamExt;
use ottla_server::{ConnectionLimits, Live};
use ottla_zk_schema::configs::Entity;
pub use stores::Renewal;
use tokio::sync::{Mutex, MutexGuard, Notify};
use tokio::task::spawn_blocking;

use crate::cli::ConfigFile;
use crate::cluster::LiveSettings;
use crate::config::changeable::{self, is_reloaded};
use crate::config::{self, Changeable, Config, Listeners, Overlaid, Overrides, Reader, Source};
use crate::log::Storage;

/// What is stored for all brokers, and then for this one.
type Layers = [(Entity, Overrides); 2];

/// What it takes to read the broker's file again.
pub struct Reloads {
    pub file: ConfigFile,
    /// What it held at the start.
    pub first: Source,
    pub asked: Arc<Notify>,
}

pub struct Reconfigurer {
    /// The settings of the start, with the keys that are reloaded as the file last had them.
    file: Live<Source>,
    stored: Arc<LiveSettings>,
    listeners: Listeners,
    limits: ConnectionLimits,
    storage: Arc<Storage>,
    /// What was last acted on. Its lock makes changes come one at a time.
    followed: Mutex<Option<Layers>>,
    file_refused: AtomicBool,
    stored_refused: AtomicBool,
}

/// The right to change settings.
pub struct Altering<'a> {
    of: &'a Reconfigurer,
    followed: MutexGuard<'a, Option<Layers>>,
}

impl Reconfigurer {
    pub fn new(
        config: &Config,
        file: &Source,
        stored: Arc<LiveSettings>,
        limits: ConnectionLimits,
        storage: Arc<Storage>,
    ) -> Self {
        Self {
            file: Live::new(changeable::reloaded(config.source(), file)),
            stored,
            listeners: config.listeners.clone(),
            limits,
            storage,
            followed: Mutex::default(),
            file_refused: AtomicBool::new(false),
            stored_refused: AtomicBool::new(false),
        }
    }

    pub fn file(&self) -> Arc<Source> {
        self.file.get()
    }

    pub fn listeners(&self) -> &Listeners {
        &self.listeners
    }

    /// Whether the file at the last SIGHUP, and what was last stored, were refused.
    pub fn refusals(&self) -> [bool; 2] {
        [&self.file_refused, &self.stored_refused].map(|refused| refused.load(Ordering::Relaxed))
    }

    pub async fn alter(&self) -> Altering<'_> {
        Altering { of: self, followed: self.followed.lock().await }
    }

    pub async fn run(&self, reloads: Reloads) {
        let mut changes = self.stored.changes();
        loop {
            self.alter().await.follow(None).await;
            tokio::select! {
                _ = changes.next() => {}
                () = reloads.asked.notified() => {
                    let outcome = self.reload(&reloads).await;
                    self.file_refused.store(outcome.is_err(), Ordering::Relaxed);
                    match outcome {
                        Ok(()) => tracing::info!("carrying on after SIGHUP, with the file and the stores read again"),
                        Err(error) => tracing::error!("carrying on after SIGHUP with nothing changed: {error:#}"),
                    }
                }
            }
        }
    }

    /// All or nothing.
    async fn reload(&self, reloads: &Reloads) -> Result<()> {
        let altering = self.alter().await;
        let file = reloads.file.clone();
        let read = spawn_blocking(move || file.read()).await??;
        let file = changeable::reloaded(&self.file.get(), &read);
        let layers = altering.followed.clone().context("a znode under /config/brokers cannot be read")?;
        let source = overlaid(file.clone(), layers).await?;
        let parsed = source.clone();
        let (limits, storage, log) = spawn_blocking(move || {
            let log = config::logging::read(&mut Reader::new(&parsed))?;
            anyhow::Ok((Config::parse_limits(&parsed)?, Config::parse_storage(&parsed)?, log))
        })
        .await??;
        Renewal::prepare(&self.listeners, source.clone()).await?.commit(&self.listeners);
        self.limits.set(&limits);
        self.storage.reconfigure(storage);
        ottla_operations::logging::configure(log);
        self.file.set(file);
        self.stored_refused.store(false, Ordering::Relaxed);
        report_unheeded(&reloads.first, &read, &source);
        Ok(())
    }
}

impl Altering<'_> {
    /// Checks what would be in force with `settings` stored for `entity`. `keys` are those that a request names or
    /// removes. As in Kafka, naming a store has it read again, even if its path stays the same.
    pub async fn prepare(
        &self,
        entity: &Entity,
        settings: Overrides,
        keys: Vec<String>,
    ) -> Result<Option<Renewal>> {
        let layers = self.of.stored.of_brokers().context("a znode under /config/brokers cannot be read")?;
        let layers =
            layers.map(|(own, stored)| if own == *entity { (own, settings.clone()) } else { (own, stored) });
        let source = overlaid(Source::clone(&self.of.file.get()), layers).await?;
        if keys.iter().any(|key| key.starts_with("max.connections.per.ip")) {
            changeable::check_someone_may_connect(&source).map_err(anyhow::Error::msg)?;
        }
        let stores: Vec<_> = keys.into_iter().filter(|key| is_store(key)).collect();
        if stores.is_empty() {
            return Ok(None);
        }
        let renewal = Renewal::prepare(&self.of.listeners, source.clone()).await?;
        // Going back to the file stores nothing that Kafka could stumble on.
        let mut kept = stores.into_iter().filter(move |key| settings.contains_key(key));
        spawn_blocking(move || kept.try_for_each(|key| changeable::check_kafka_opens_store(&source, &key)))
            .await?
            .map_err(anyhow::Error::msg)?;
        Ok(Some(renewal))
    }

    /// Puts what is stored now in force. Each subject stands alone, so a bad value holds back only its own.
    pub async fn follow(mut self, prepared: Option<Renewal>) {
        let of = self.of;
        let is_renewed = prepared.map(|renewal| renewal.commit(&of.listeners)).is_some();
        let Some(layers) = of.stored.of_brokers().map(only_reloaded) else { return };
        if self.followed.as_ref() == Some(&layers) {
            return;
        }
        let stores = |layers: &Layers| layers[1].1.clone().into_iter().filter(|(key, _)| is_store(key));
        let same_stores = self.followed.as_ref().is_some_and(|before| stores(before).eq(stores(&layers)));
        let apply = async {
            let source = overlaid(Source::clone(&of.file.get()), layers.clone()).await?;
            let (parsed, storage) = (source.clone(), Config::parse_storage(&source));
            let limits = spawn_blocking(move || Config::parse_limits(&parsed)).await?;
            let limits = limits.map(|limits| note(of.limits.set(&limits), "the limits on connections"));
            let storage = storage.map(|it| note(of.storage.reconfigure(it), "the cleaner's settings"));
            // What was refused may have been a store.
            if !is_renewed && (!same_stores || of.stored_refused.load(Ordering::Relaxed)) {
                Renewal::prepare(&of.listeners, source).await?.commit(&of.listeners);
            }
            anyhow::Ok(limits.and(storage)?)
        };
        let outcome = apply.await;
        of.stored_refused.store(outcome.is_err(), Ordering::Relaxed);
        if let Err(error) = outcome {
            tracing::error!("a stored setting is refused, and the earlier value stays: {error:#}");
        }
        *self.followed = Some(layers);
    }
}

fn note(changed: bool, what: &str) {
    if changed {
        tracing::info!("{what} have changed");
    }
}

fn is_store(key: &str) -> bool {
    Changeable::of(key) == Some(Changeable::Store)
}

fn only_reloaded(mut layers: Layers) -> Layers {
    layers.iter_mut().for_each(|(_, settings)| settings.retain(|key, _| is_reloaded(key)));
    layers
}

/// Off the runtime's threads, as decrypting is slow on purpose.
async fn overlaid(file: Source, layers: Layers) -> Result<Source> {
    Ok(spawn_blocking(move || Overlaid::new(&file, &only_reloaded(layers)).source).await?)
}

/// Names the keys that were edited in the file to no effect.
fn report_unheeded(first: &Source, now: &Source, in_force: &Source) {
    let value = |source: &Source, key: &str| source.get(key).map(|entry| entry.value.clone());
    let keys: BTreeSet<_> = first.entries.keys().chain(now.entries.keys()).map(String::as_str).collect();
    let (reloaded, later): (Vec<_>, Vec<_>) =
        keys.into_iter().filter(|key| value(first, key) != value(now, key)).partition(|key| is_reloaded(key));
    if !later.is_empty() {
        tracing::warn!("these keys have changed, and count from the next start: {}", later.join(", "));
    }
    let stored = in_force.entries.iter().filter(|(_, it)| matches!(it.origin, config::Origin::Stored(_)));
    for (key, entry) in stored.filter(|(key, _)| reloaded.iter().any(|edited| key.ends_with(edited))) {
        tracing::warn!("{key} in the {} overrides what has changed in the file", entry.origin);
    }
}
