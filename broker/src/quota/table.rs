//! Which quota a client comes under, and with whom it shares it. Pure.

use std::collections::HashMap;

use ottla_server::config::value;
use ottla_zk_schema::quotas::{Name, QuotaEntity};

/// Kafka's other quotas: on creating and deleting partitions, and on connecting.
pub const UNENFORCED: [&str; 2] = ["controller_mutation_rate", "connection_creation_rate"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resource {
    /// Bytes of Produce requests.
    Produce,
    /// Bytes of records sent to a consumer.
    Fetch,
    /// Hundredths of a second that a thread works on requests, so that the rate is a percentage.
    RequestTime,
}

impl Resource {
    pub const ALL: [Self; 3] = [Self::Produce, Self::Fetch, Self::RequestTime];

    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::RequestTime => "request_percentage",
        }
    }

    /// A stored value of any quota.
    pub fn parse(text: &str) -> Option<f64> {
        value::double(text.trim())
    }
}

/// By [`Resource`].
pub(super) type Rates = [Option<f64>; Resource::ALL.len()];

/// The user and the client id that all who share a quota have. `None` stands for any.
pub(super) type Sharers<'a> = (Option<&'a str>, Option<&'a str>);

pub(super) struct Table {
    pub stored: HashMap<QuotaEntity, Rates>,
    from_file: Rates,
}

impl Table {
    pub fn new(producer_default: Option<u64>, consumer_default: Option<u64>) -> Self {
        let from_file = [producer_default, consumer_default, None].map(|rate| rate.map(|rate| rate as f64));
        Self { stored: HashMap::new(), from_file }
    }

    /// The first that is set, in Kafka's order. Under a default, each user or client id has a share of its own.
    pub fn find<'a>(&self, resource: Resource, user: &'a str, client: &'a str) -> Option<(f64, Sharers<'a>)> {
        use Name::Default;
        use QuotaEntity::{Both, Client, User};
        let (both, of_user, of_client) =
            ((Some(user), Some(client)), (Some(user), None), (None, Some(client)));
        let stored = || {
            let (user, client) = (Name::Exactly(user.into()), Name::Exactly(client.into()));
            let order = [
                (Both(user.clone(), client.clone()), both),
                (Both(user.clone(), Default), both),
                (User(user), of_user),
                (Both(Default, client.clone()), both),
                (Both(Default, Default), both),
                (User(Default), of_user),
                (Client(client), of_client),
                (Client(Default), of_client),
            ];
            order
                .into_iter()
                .find_map(|(entity, sharers)| Some((self.stored.get(&entity)?[resource as usize]?, sharers)))
        };
        let from_file = || Some((self.from_file[resource as usize]?, of_client));
        if self.stored.is_empty() { from_file() } else { stored().or_else(from_file) }
    }
}

#[cfg(test)]
mod tests {
    use ottla_zk_schema::ZnodePath;

    use super::*;

    #[test]
    fn each_quota_gives_way_to_those_before_it_in_kafkas_order() {
        let (both, user, client) = ((Some("a/b"), Some("c *")), (Some("a/b"), None), (None, Some("c *")));
        let weakest_first = [
            ("clients/<default>", client),
            ("clients/c%20%2A", client),
            ("users/<default>", user),
            ("users/<default>/clients/<default>", both),
            ("users/<default>/clients/c%20%2A", both),
            ("users/a%2Fb", user),
            ("users/a%2Fb/clients/<default>", both),
            ("users/a%2Fb/clients/c%20%2A", both),
        ];
        let mut table = Table::new(Some(100), Some(200));
        assert_eq!(table.find(Resource::Produce, "a/b", "c *"), Some((100.0, client)));
        for (rate, (path, sharers)) in (1..).map(f64::from).zip(weakest_first) {
            let path = ZnodePath::parse(&format!("/config/{path}")).unwrap();
            let entity = QuotaEntity::at(&path).unwrap();
            assert_eq!(entity.path().unwrap(), path);
            table.stored.insert(entity, [Some(rate), None, None]);
            assert_eq!(table.find(Resource::Produce, "a/b", "c *"), Some((rate, sharers)));
        }
        assert_eq!(table.find(Resource::Produce, "other", ""), Some((4.0, (Some("other"), Some("")))));
        assert_eq!(table.find(Resource::Fetch, "a/b", "c *"), Some((200.0, client)));
        assert_eq!(table.find(Resource::RequestTime, "a/b", "c *"), None);
    }
}
