//! Settings for a broker that takes the place of one of Apache Kafka's.

use ottla_wire::version::Release;

use super::reader::Reader;
use super::value::{self, Kind};
use super::{Config, ConfigError, Origin};

/// Each key, a default that it once had, and the first release in which it no longer did.
const FORMER_DEFAULTS: &[(&str, &str, Release)] = &[
    ("log.cleaner.enable", "false", Release::old(9, 0)),
    ("group.max.session.timeout.ms", "300000", Release::new(2, 3)),
    ("group.initial.rebalance.delay.ms", "0", Release::old(11, 0)),
    ("delete.topic.enable", "false", Release::new(1, 0)),
    ("offsets.retention.minutes", "1440", Release::new(2, 0)),
    ("message.max.bytes", "1000012", Release::new(2, 5)),
    ("replica.lag.time.max.ms", "10000", Release::new(2, 5)),
    ("zookeeper.session.timeout.ms", "6000", Release::new(2, 5)),
    ("transaction.abort.timed.out.transaction.cleanup.interval.ms", "60000", Release::new(2, 5)),
    ("producer.id.expiration.ms", "604800000", Release::new(3, 4)),
];

/// What a takeover would lose, and an operator may agree to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    /// These two are still accepted, though nothing is refused for them.
    Transactions,
    Quotas,
    /// Those that Kafka keeps encrypted under `/config/brokers`.
    StoredPasswords,
    /// Those of replicas that are missing from the log directories.
    Records,
}

impl Lack {
    pub fn name(self) -> &'static str {
        match self {
            Self::Transactions => "transactions",
            Self::Quotas => "quotas",
            Self::StoredPasswords => "stored-passwords",
            Self::Records => "records",
        }
    }
}

pub(super) fn does_without(reader: &mut Reader) -> Result<Vec<Lack>, ConfigError> {
    let choices = [Lack::Transactions, Lack::Quotas, Lack::StoredPasswords, Lack::Records]
        .map(|lack| (lack.name(), lack));
    let parse = |text: &str| value::list(text).map(|name| value::choice(name, &choices)).collect();
    reader.with_default("ottla.takeover.without", Kind::List, "", parse)
}

impl Config {
    /// The same file, with each missing key as that release took it.
    pub fn replacing(&self, release: Option<Release>) -> Result<Self, ConfigError> {
        let Some(release) = release else { return Ok(self.clone()) };
        let mut source = self.source.clone();
        let former = FORMER_DEFAULTS.iter().filter(|(.., until)| release < *until);
        // Kafka listens on every interface unless it is told where, and naming the port does that here.
        let port = self.given("listeners").is_none().then_some(("port", "9092"));
        // Until producer ids had a key of their own, they expired with transactional ids.
        let expiry = self.given("transactional.id.expiration.ms").filter(|_| release < Release::new(3, 4));
        let expiry = expiry.map(|ms| ("producer.id.expiration.ms", ms));
        for (key, value) in expiry.into_iter().chain(former.map(|(key, value, _)| (*key, *value))).chain(port)
        {
            if source.get(key).is_none() {
                source.set(key, value, Origin::Replaced(release));
            }
        }
        Ok(Self { replaced: Some(release), ..Self::parse(&source)? })
    }

    /// The keys and values that [`Self::replacing`] filled in.
    pub fn inherited(&self) -> impl Iterator<Item = (&str, &str)> {
        let entries =
            self.source.entries.iter().filter(|(_, entry)| matches!(entry.origin, Origin::Replaced(_)));
        entries.map(|(key, entry)| (key.as_str(), entry.value.as_str()))
    }

    /// A key's text, whether or not the key is honoured.
    pub fn given(&self, key: &str) -> Option<&str> {
        self.source.get(key).map(|entry| entry.value.as_str())
    }

    /// Kafka 3.0 dropped `quota.*.default`, so a line that it passed over must not start to slow its clients.
    pub fn has_quota_defaults(&self) -> bool {
        self.replaced.is_none_or(|release| release < Release::new(3, 0))
    }
}
