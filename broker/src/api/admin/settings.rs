//! Reading and changing the settings under `/config`, for the requests that deal in them.

use std::net::SocketAddr;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use ottla_operations::logging::Level;
use ottla_wire::ids::{BrokerId, Topic};
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::configs::{self, Config, Entity};
use ottla_zk_schema::session::{Error, Mode, Session};
use ottla_zk_schema::topics;

use crate::api::Call;
use crate::api::access::Operation;
use crate::api::outcome::{Outcome, check_release, refusal};
use crate::api::services::AdminServices;
use crate::cluster::znodes;
use crate::config::changeable::is_reloaded;
use crate::config::{self, Changeable, Kind, Overrides, TOPIC_KEYS, TopicKey, check_topic_setting};

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;

/// Where a value comes from, as the protocol numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Topic = 1,
    ThisBroker = 2,
    AllBrokers = 3,
    File = 4,
    Default = 5,
    Logger = 6,
}

pub(super) struct Described {
    pub name: String,
    /// `None` for a secret, or a key that Ottla does not know and that may be one. Its value is withheld.
    pub kind: Option<Kind>,
    pub read_only: bool,
    value: Option<String>,
    /// Every place that sets it, strongest first: the key there, and its value.
    pub synonyms: Vec<(Source, String, String)>,
}

impl Described {
    pub fn logger(name: &str, level: Level) -> Self {
        let synonyms = vec![(Source::Logger, name.into(), level.to_string())];
        Self {
            name: name.into(),
            kind: Some(Kind::String),
            read_only: false,
            value: Some(level.to_string()),
            synonyms,
        }
    }

    pub fn value(&self) -> Option<StrBytes> {
        self.value.clone().filter(|_| self.kind.is_some()).map(Into::into)
    }

    pub fn source(&self) -> Source {
        self.synonyms.first().map_or(Source::Default, |&(source, ..)| source)
    }
}

/// What a request's resource names, if the client may do that to it. A topic must exist, and a broker must be
/// this one.
pub(super) async fn entity(
    call: &Call<'_, AdminServices>,
    session: &Session,
    operation: Operation,
    resource_type: i8,
    name: &str,
) -> Outcome<Entity> {
    if resource_type == TOPIC_RESOURCE {
        call.on_topic(operation, name)
    } else {
        call.on_cluster(operation)
    }?;
    let me: BrokerId = call.services.me;
    match resource_type {
        TOPIC_RESOURCE => {
            let topic = Topic::new(name)?;
            let unknown =
                || refusal(ResponseError::UnknownTopicOrPartition, format_args!("there is no topic {topic}"));
            session.stat(&topics::assignment(&topic)).await?.ok_or_else(unknown)?;
            Ok(Entity::Topic(topic))
        }
        BROKER_RESOURCE if name.is_empty() => Ok(Entity::AllBrokers),
        BROKER_RESOURCE if name.parse() == Ok(me.0) => Ok(Entity::Broker(me)),
        BROKER_RESOURCE => {
            Err(refusal(ResponseError::InvalidRequest, format_args!("this is broker {me}, not {name:?}")))
        }
        _ => Err(refusal(
            ResponseError::InvalidRequest,
            format_args!("resources of type {resource_type} are not served by this request"),
        )),
    }
}

pub(super) async fn overrides(session: &Session, entity: &Entity) -> Outcome<Overrides> {
    let found = znodes::read(session, &entity.path(), Config::decode).await?;
    Ok(found.map(|(config, _)| config.settings).unwrap_or_default())
}

/// The settings behind a topic's own.
pub(super) struct BrokerLayers<'a> {
    this_broker: Overrides,
    all_brokers: Overrides,
    config: &'a config::Config,
    /// For the keys that SIGHUP reads again.
    file: Arc<config::Source>,
}

impl<'a> BrokerLayers<'a> {
    pub async fn read(call: &Call<'a, AdminServices>, session: &Session) -> Outcome<Self> {
        let me = Entity::Broker(call.services.me);
        let (this_broker, all_brokers) =
            tokio::try_join!(overrides(session, &me), overrides(session, &Entity::AllBrokers))?;
        Ok(Self {
            this_broker,
            all_brokers,
            config: &call.services.config,
            file: call.services.reconfigurer.file(),
        })
    }

    /// A key that cannot be changed at run time shows its value at the start.
    fn places(&self, key: &str) -> Vec<(Source, String, String)> {
        let in_file = self.config.described.get(key);
        let live = |layer: &Overrides| layer.get(key).cloned().filter(|_| Changeable::of(key).is_some());
        let at_start = in_file.and_then(|described| described.set.clone());
        let given = match self.config.stored_at(key) {
            _ if is_reloaded(key) => (Source::File, self.file.get(key).map(|entry| entry.value.clone())),
            Some(znode) if *znode == Entity::AllBrokers.path() => (Source::AllBrokers, at_start),
            Some(_) => (Source::ThisBroker, at_start),
            None => (Source::File, at_start),
        };
        let places = [
            (Source::ThisBroker, live(&self.this_broker)),
            (Source::AllBrokers, live(&self.all_brokers)),
            given,
            (Source::Default, in_file.and_then(|described| described.default.clone())),
        ];
        places.into_iter().filter_map(|(source, value)| Some((source, key.into(), value?))).collect()
    }

    pub fn describe_topic(&self, overrides: &Overrides) -> Vec<Described> {
        let describe = |key: &TopicKey| {
            let own = overrides.get(key.name).cloned();
            let mut synonyms: Vec<_> =
                own.iter().map(|value| (Source::Topic, key.name.into(), value.clone())).collect();
            synonyms.extend(key.broker_keys.iter().flat_map(|(name, _)| self.places(name)));
            synonyms.sort_by_key(|&(source, ..)| source == Source::Default);
            let inherited =
                || key.inherited(&[&self.this_broker, &self.all_brokers, &self.config.topic_defaults]);
            let value = Some(own.unwrap_or_else(inherited));
            Described { name: key.name.into(), kind: Some(key.kind), read_only: false, value, synonyms }
        };
        TOPIC_KEYS.iter().map(describe).collect()
    }

    /// Every key that this broker honours, and any other that its znode holds.
    pub fn describe_broker(&self) -> Vec<Described> {
        let honoured = self.config.described.keys().map(|key| self.describe_key(key, self.places(key)));
        let others =
            self.this_broker.iter().filter(|(key, _)| !self.config.described.contains_key(key.as_str()));
        honoured
            .chain(others.map(|(key, value)| {
                self.describe_key(key, vec![(Source::ThisBroker, key.clone(), value.clone())])
            }))
            .collect()
    }

    pub fn describe_all_brokers(&self) -> Vec<Described> {
        let all = self.all_brokers.iter();
        all.map(|(key, value)| self.describe_key(key, vec![(Source::AllBrokers, key.clone(), value.clone())]))
            .collect()
    }

    fn describe_key(&self, key: &str, synonyms: Vec<(Source, String, String)>) -> Described {
        let described = self.config.described.get(key).map(|described| described.kind);
        Described {
            name: key.into(),
            kind: described.or_else(|| config::is_public(key).then_some(Kind::String)),
            read_only: Changeable::of(key).is_none(),
            value: synonyms.first().map(|(.., value)| value.clone()),
            synonyms,
        }
    }
}

pub(super) fn check_for_topic(version: ClusterVersion, key: &str, value: &str) -> Outcome<()> {
    check_topic_setting(key, value).map_err(|error| refusal(ResponseError::InvalidConfig, error))?;
    check_release(version, configs::value_since(key, value), format_args!("{key}={value}"))
}

/// Applies `edit` to what is stored, with no other change lost in between, and tells the brokers.
pub(in crate::api) async fn store(
    client: SocketAddr,
    version: ClusterVersion,
    session: &Session,
    entity: &Entity,
    validate_only: bool,
    edit: impl Fn(&mut Overrides) -> Outcome<()>,
) -> Outcome<()> {
    let path = entity.path();
    check_release(version, entity.since(), format_args!("the znode {path}"))?;
    loop {
        let (mut config, stat) = znodes::read(session, &path, Config::decode).await?.unzip();
        let config = config.get_or_insert_default();
        edit(&mut config.settings)?;
        if validate_only {
            return Ok(());
        }
        let written = match stat {
            Some(stat) => session.set(&path, &config.encode(version), Some(stat.version)).await.map(drop),
            None => {
                session.create_with_parents(&path, &config.encode(version), Mode::Persistent).await.map(drop)
            }
        };
        if !matches!(written, Err(Error::BadVersion(_) | Error::Exists(_))) {
            written?;
            break;
        }
    }
    session.create(&configs::new_change(), &entity.encode_change(version), Mode::Sequential).await?;
    tracing::info!("changed {path}, at the request of {client}");
    Ok(())
}

/// Like [`store`], for the settings of a topic or a broker, which are checked. `named` are the request's keys.
pub(super) async fn change(
    call: &Call<'_, AdminServices>,
    session: &Session,
    entity: &Entity,
    validate_only: bool,
    named: Vec<String>,
    edit: impl Fn(&mut Overrides) -> Outcome<()>,
) -> Outcome<()> {
    let Entity::Topic(topic) = entity else {
        return super::broker_settings::change(call, session, entity, validate_only, named, edit).await;
    };
    let checked = |settings: &mut Overrides| {
        let before = settings.clone();
        edit(settings)?;
        // What another tool has stored is not this request's fault, and must not block its own removal.
        let mut changed = settings.iter().filter(|(key, value)| before.get(*key) != Some(value));
        changed.try_for_each(|(key, value)| check_for_topic(call.services.version, key, value))
    };
    store(call.peer.address, call.services.version, session, entity, validate_only, checked).await?;
    // The others follow in a moment. Here the client's next request already sees the change.
    let live = &call.services.topic_settings;
    Ok(live.load(session, live.of(topic).map(|_| topic.clone())).await?)
}

/// Checks the keys and values of one resource in a request.
pub(super) fn check_entries<'a>(entries: impl Iterator<Item = (&'a StrBytes, bool)>) -> Outcome<()> {
    let mut seen = std::collections::HashSet::new();
    for (key, lacks_value) in entries {
        if !seen.insert(key) {
            return Err(refusal(ResponseError::InvalidRequest, format_args!("{key} is given twice")));
        } else if lacks_value {
            return Err(refusal(ResponseError::InvalidRequest, format_args!("{key} has no value")));
        }
    }
    Ok(())
}
