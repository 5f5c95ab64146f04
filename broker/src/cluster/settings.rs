//! Topic settings as they stand now: the configuration file, with what is under `/config` on top.

use std::collections::HashMap;
use std::sync::Arc;

use ottla_wire::ids::{BrokerId, Topic};
use ottla_zk_schema::configs::{Config, Entity};
use ottla_zk_schema::session::{Error, Session, Zookeeper};
use tokio::sync::{Mutex, watch};

use super::notices::{self, Expired};
use super::znodes;
use crate::config::{Expected, Overrides, TopicSettings, rates};

/// Overrides are `None` while their znode cannot be read.
#[derive(Default)]
struct Known {
    this_broker: Option<Overrides>,
    all_brokers: Option<Overrides>,
    topics: HashMap<Topic, (Option<Overrides>, Arc<TopicSettings>)>,
}

pub struct LiveSettings {
    me: BrokerId,
    from_file: Overrides,
    known: watch::Sender<Known>,
    /// One read at a time, so that an older value never replaces a newer one.
    reading: Mutex<()>,
}

impl LiveSettings {
    pub fn new(me: BrokerId, from_file: Overrides) -> Self {
        Self { me, from_file, known: watch::Sender::default(), reading: Mutex::new(()) }
    }

    /// `None` for a topic that has not been through [`Self::load`].
    pub fn of(&self, topic: &Topic) -> Option<Arc<TopicSettings>> {
        self.known.borrow().topics.get(topic).map(|(_, settings)| settings.clone())
    }

    /// What is stored for all brokers, and then for this one. `None` while either cannot be read.
    pub fn of_brokers(&self) -> Option<[(Entity, Overrides); 2]> {
        let known = self.known.borrow();
        let (all, own) = (known.all_brokers.clone()?, known.this_broker.clone()?);
        Some([(Entity::AllBrokers, all), (Entity::Broker(self.me), own)])
    }

    /// One of the [`THROTTLES`](crate::config::rates::THROTTLES), in bytes a second.
    pub fn throttle(&self, key: &str) -> Result<Option<u64>, Expected> {
        let known = self.known.borrow();
        let mut layers = known.this_broker.iter().chain(&known.all_brokers).chain([&self.from_file]);
        layers.find_map(|layer| layer.get(key)).map_or(Ok(None), |text| rates::throttle_rate(text))
    }

    /// Yields after any change.
    pub fn changes(&self) -> impl futures::Stream<Item = ()> + Send + Unpin + use<> {
        let next =
            |mut known: watch::Receiver<Known>| async { known.changed().await.ok().map(|()| ((), known)) };
        Box::pin(futures::stream::unfold(self.known.subscribe(), next))
    }

    /// Reads these topics' overrides afresh, and follows them from then on.
    pub async fn load(
        &self,
        session: &Session,
        topics: impl IntoIterator<Item = Topic>,
    ) -> Result<(), Error> {
        self.read(session, topics.into_iter().map(Entity::Topic).collect()).await
    }

    /// For a topic that is being deleted.
    pub fn forget(&self, topic: &Topic) {
        self.known.send_if_modified(|known| {
            known.topics.remove(topic);
            false
        });
    }

    /// Reads the settings that stand behind every topic's.
    pub async fn load_defaults(&self, session: &Session) -> Result<(), Error> {
        self.read(session, vec![Entity::AllBrokers, Entity::Broker(self.me)]).await
    }

    async fn read(&self, session: &Session, entities: Vec<Entity>) -> Result<(), Error> {
        if entities.is_empty() {
            return Ok(());
        }
        let _reading = self.reading.lock().await;
        // Our server may be behind the one that took the write.
        session.sync().await?;
        let paths: Vec<_> = entities.iter().map(Entity::path).collect();
        let found = znodes::read_all(session, &paths, Config::decode).await?;
        self.known.send_if_modified(|known| {
            let mut changed = false;
            for (entity, found) in entities.into_iter().zip(found) {
                let found = found
                    .inspect_err(|error| {
                        tracing::error!("{error}; no record that it governs is deleted until it is mended")
                    })
                    .ok();
                changed |= self.store(
                    known,
                    entity,
                    found.map(|found| found.map(|f| f.0.settings).unwrap_or_default()),
                );
            }
            changed
        });
        Ok(())
    }

    /// Whether settings that were already in use have changed.
    fn store(&self, known: &mut Known, entity: Entity, overrides: Option<Overrides>) -> bool {
        let layer = match entity {
            Entity::Topic(topic) if known.topics.get(&topic).is_some_and(|(old, _)| *old == overrides) => {
                return false;
            }
            Entity::Topic(topic) => {
                let settings = self.resolve(known, &topic, overrides.as_ref());
                return known.topics.insert(topic, (overrides, settings)).is_some();
            }
            Entity::AllBrokers => &mut known.all_brokers,
            _ => &mut known.this_broker,
        };
        if *layer == overrides {
            return false;
        }
        *layer = overrides;
        let mut topics = std::mem::take(&mut known.topics);
        for (topic, (overrides, settings)) in &mut topics {
            *settings = self.resolve(known, topic, overrides.as_ref());
        }
        known.topics = topics;
        true
    }

    fn resolve(&self, known: &Known, topic: &Topic, overrides: Option<&Overrides>) -> Arc<TopicSettings> {
        let brokers: Vec<_> =
            known.this_broker.iter().chain(&known.all_brokers).chain([&self.from_file]).collect();
        let (mut settings, errors) = TopicSettings::resolve(overrides.unwrap_or(&Overrides::new()), &brokers);
        for error in errors {
            tracing::error!("topic {topic}: {error}; none of its records is deleted until that is mended");
        }
        // What cannot be read may have been a longer retention.
        if overrides.is_none() || known.this_broker.is_none() || known.all_brokers.is_none() {
            (settings.compact, settings.delete) = (false, false);
        }
        Arc::new(settings)
    }

    /// Follows `/config/changes` for ever.
    pub async fn follow(&self, zookeeper: &Zookeeper) {
        notices::follow_configs(zookeeper, Expired::Delete, |session, changed| async move {
            let entities = changed.unwrap_or_else(|| {
                let topics: Vec<_> = self.known.borrow().topics.keys().cloned().map(Entity::Topic).collect();
                [vec![Entity::AllBrokers, Entity::Broker(self.me)], topics].concat()
            });
            let ours = |entity: &Entity| {
                matches!(entity, Entity::Topic(_) | Entity::AllBrokers) || *entity == Entity::Broker(self.me)
            };
            self.read(&session, entities.into_iter().filter(ours).collect()).await?;
            // A topic that was forgotten may be in use again, and its first reading counts as no change.
            self.known.send_modify(|_| ());
            Ok(())
        })
        .await;
    }
}
