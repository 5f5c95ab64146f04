//! Kafka's rules for ACLs. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use ottla_zk_schema::acls::{Entry, Kind, Operation, Pattern, Permission, Resource, WILDCARD};

use crate::config::AuthorizerSettings;

const ANY_USER: &str = "User:*";

#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub principal: &'a str,
    pub address: IpAddr,
}

#[derive(Default)]
struct OfKind {
    literal: HashMap<String, Vec<Entry>>,
    prefixed: HashMap<String, Vec<Entry>>,
    /// Of the prefixes, so that a name is looked up once for each and not for every prefix of its own.
    lengths: BTreeSet<usize>,
}

#[derive(Default)]
pub struct Policy {
    kinds: BTreeMap<Kind, OfKind>,
}

impl Policy {
    pub fn set(&mut self, Resource { kind, pattern, name }: Resource, entries: Vec<Entry>) {
        let of_kind = self.kinds.entry(kind).or_default();
        let resources = match pattern {
            Pattern::Literal => &mut of_kind.literal,
            Pattern::Prefixed => {
                of_kind.lengths.insert(name.len());
                &mut of_kind.prefixed
            }
        };
        if entries.is_empty() {
            resources.remove(&name);
        } else {
            resources.insert(name, entries);
        }
    }

    /// For a resource whose entries cannot be read: any of them may have been a denial.
    pub fn deny_everyone() -> Vec<Entry> {
        let (principal, host) = (ANY_USER.into(), WILDCARD.into());
        vec![Entry { principal, permission: Permission::Deny, operation: Operation::All, host }]
    }

    pub fn all(&self) -> impl Iterator<Item = (Resource, &[Entry])> {
        self.kinds.iter().flat_map(|(&kind, of_kind)| {
            let both = [(Pattern::Literal, &of_kind.literal), (Pattern::Prefixed, &of_kind.prefixed)];
            both.into_iter().flat_map(move |(pattern, resources)| {
                resources
                    .iter()
                    .map(move |(name, all)| (Resource { kind, pattern, name: name.clone() }, &all[..]))
            })
        })
    }

    fn covering<'a>(&'a self, kind: Kind, name: &'a str) -> impl Iterator<Item = &'a Entry> {
        self.kinds.get(&kind).into_iter().flat_map(move |of_kind| {
            let prefixed =
                of_kind.lengths.range(..=name.len()).map(|length| of_kind.prefixed.get(name.get(..*length)?));
            [of_kind.literal.get(name), of_kind.literal.get(WILDCARD)]
                .into_iter()
                .chain(prefixed)
                .flatten()
                .flatten()
        })
    }

    pub fn allows(
        &self,
        settings: &AuthorizerSettings,
        asker: Asker,
        wanted: Operation,
        kind: Kind,
        name: &str,
    ) -> bool {
        if settings.super_users.contains(asker.principal) {
            return true;
        }
        let (mut is_guarded, mut is_granted) = (false, false);
        for entry in self.covering(kind, name) {
            is_guarded = true;
            let names_it = entry.operation == wanted || entry.operation == Operation::All;
            match entry.permission {
                _ if !asker.is_meant_by(entry) => {}
                Permission::Deny if names_it => return false,
                Permission::Deny => {}
                Permission::Allow => is_granted |= names_it || implies(entry.operation, wanted),
            }
        }
        is_granted || !is_guarded && settings.allow_without_acls
    }

    /// Whether there is some resource of this kind on which it is allowed.
    pub fn allows_somewhere(
        &self,
        settings: &AuthorizerSettings,
        asker: Asker,
        wanted: Operation,
        kind: Kind,
    ) -> bool {
        let named =
            self.kinds.get(&kind).into_iter().flat_map(|it| it.literal.keys().chain(it.prefixed.keys()));
        named.map(String::as_str).chain([""]).any(|name| self.allows(settings, asker, wanted, kind, name))
    }
}

impl Asker<'_> {
    fn is_meant_by(&self, entry: &Entry) -> bool {
        (entry.principal == self.principal || entry.principal == ANY_USER)
            && (entry.host == WILDCARD || entry.host.parse() == Ok(self.address))
    }
}

fn implies(granted: Operation, wanted: Operation) -> bool {
    use Operation::*;
    matches!((granted, wanted), (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs))
}

#[cfg(test)]
mod tests {
    use Operation::*;
    use Permission::*;

    use super::*;

    #[test]
    fn a_denial_wins_and_only_a_resource_with_no_acl_at_all_can_be_open() {
        let mut policy = Policy::default();
        for (pattern, name, principal, permission, operation, host) in [
            (Pattern::Prefixed, "pay", "User:a", Allow, Read, "*"),
            (Pattern::Literal, "payroll", "User:*", Deny, Read, "0:0:0:0:0:0:0:1"),
            (Pattern::Literal, "logs", "User:b", Allow, All, "10.0.0.1"),
        ] {
            let entry = Entry { principal: principal.into(), permission, operation, host: host.into() };
            policy.set(Resource { kind: Kind::Topic, pattern, name: name.into() }, vec![entry]);
        }
        let mut settings =
            AuthorizerSettings { super_users: ["User:root".into()].into(), allow_without_acls: true };
        for (principal, address, operation, topic, expected) in [
            ("User:a", "10.0.0.1", Read, "payroll", true),
            ("User:a", "::1", Read, "payroll", false),
            ("User:a", "::1", Describe, "payroll", true),
            ("User:a", "::1", Write, "payments", false),
            ("User:b", "10.0.0.1", Delete, "logs", true),
            ("User:b", "10.0.0.2", Describe, "logs", false),
            ("User:b", "10.0.0.1", Write, "paé", true),
            ("User:root", "::1", Read, "payroll", true),
        ] {
            let asker = Asker { principal, address: address.parse().unwrap() };
            let allowed = policy.allows(&settings, asker, operation, Kind::Topic, topic);
            assert_eq!(allowed, expected, "{principal} from {address}: {operation:?} {topic}");
        }
        settings.allow_without_acls = false;
        let asker = Asker { principal: "User:a", address: "::1".parse().unwrap() };
        assert!(!policy.allows(&settings, asker, Read, Kind::Group, "payments"));
        assert!(policy.allows_somewhere(&settings, asker, Read, Kind::Topic));
        assert!(!policy.allows_somewhere(&settings, asker, Write, Kind::Topic));
    }
}
