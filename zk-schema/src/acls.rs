//! `/kafka-acl` and `/kafka-acl-extended`: who may do what, and notices of changes to that.

use std::fmt;

use ottla_wire::since;
use ottla_wire::version::Release;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::payload::from_json;
use crate::{InvalidName, PayloadError, ZnodePath};

/// An enum with the number that each value has in requests. Its znodes spell it by name, in any case.
macro_rules! coded {
    ($name:ident { $($value:ident = $code:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub enum $name {
            $($value = $code,)*
        }

        impl $name {
            pub const EACH: &[Self] = &[$(Self::$value,)*];

            pub fn from_code(code: i8) -> Option<Self> {
                Self::EACH.iter().copied().find(|value| *value as i8 == code)
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                let is_it = |value: &Self| format!("{value:?}").eq_ignore_ascii_case(&text.replace('_', ""));
                Self::EACH.iter().copied().find(is_it).ok_or(format!("{text:?} is no {}", stringify!($name)))
            }
        }
    };
}

coded!(Kind { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7, });
coded!(Pattern { Literal = 3, Prefixed = 4, });
coded!(Permission { Deny = 2, Allow = 3, });
coded!(Operation {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
    CreateTokens = 13,
    DescribeTokens = 14,
});

/// The name of the one resource of [`Kind::Cluster`].
pub const CLUSTER: &str = "kafka-cluster";
/// As a literal name or as a host, it stands for any.
pub const WILDCARD: &str = "*";

/// The parents that an authorizer of this release makes at start.
pub fn persistent_paths(release: Release) -> Vec<ZnodePath> {
    let mut paths = Vec::new();
    for pattern in Pattern::EACH.iter().filter(|pattern| release >= pattern.since()) {
        let kinds = Kind::EACH.iter().filter(|kind| release >= kind.since().max(since::ACL_TYPE_ZNODES));
        paths.extend(kinds.map(|kind| pattern.resources(*kind)).chain([pattern.top(), pattern.changes()]));
    }
    paths
}

impl Kind {
    pub fn since(self) -> Release {
        match self {
            Self::Topic | Self::Group | Self::Cluster => since::ACLS,
            Self::TransactionalId => since::TRANSACTION_AND_CONFIG_ACLS,
            Self::DelegationToken => since::DELEGATION_TOKEN_ACLS,
            Self::User => since::USER_ACLS,
        }
    }
}

impl Operation {
    pub fn since(self) -> Release {
        match self {
            Self::DescribeConfigs | Self::AlterConfigs | Self::IdempotentWrite => {
                since::TRANSACTION_AND_CONFIG_ACLS
            }
            Self::CreateTokens | Self::DescribeTokens => since::USER_ACLS,
            _ => since::ACLS,
        }
    }
}

impl Pattern {
    pub fn since(self) -> Release {
        match self {
            Self::Literal => since::ACLS,
            Self::Prefixed => since::PREFIXED_ACLS,
        }
    }

    fn top(self) -> ZnodePath {
        ZnodePath::fixed(match self {
            Self::Literal => "/kafka-acl",
            Self::Prefixed => "/kafka-acl-extended/prefixed",
        })
    }

    /// Each child holds the entries of the resource of that name.
    pub fn resources(self, kind: Kind) -> ZnodePath {
        self.top().join(format_args!("{kind:?}"))
    }

    pub fn changes(self) -> ZnodePath {
        ZnodePath::fixed(match self {
            Self::Literal => "/kafka-acl-changes",
            Self::Prefixed => "/kafka-acl-extended-changes",
        })
    }

    /// For a sequential create.
    pub fn new_change(self) -> ZnodePath {
        self.changes().join("acl_changes_")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource {
    pub kind: Kind,
    pub pattern: Pattern,
    pub name: String,
}

impl Resource {
    pub fn path(&self) -> Result<ZnodePath, InvalidName> {
        self.pattern.resources(self.kind).child(&self.name)
    }

    /// Each release reads a type of two words only in its own spelling.
    pub fn encode_change(&self, reader: Release) -> Vec<u8> {
        let (kind, name) = (format!("{:?}", self.kind), &self.name);
        let upper_case = kind.replace("Id", "_Id").replace("Token", "_Token").to_uppercase();
        let kind = if reader >= since::UPPER_CASE_ACL_NOTICES { upper_case } else { kind };
        match self.pattern {
            Pattern::Literal => format!("{kind}:{name}"),
            Pattern::Prefixed => {
                json!({"version": 1, "resourceType": kind, "name": name, "patternType": "PREFIXED"})
                    .to_string()
            }
        }
        .into()
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.pattern == Pattern::Prefixed { " prefix" } else { "" };
        write!(f, "{:?}{prefix} {:?}", self.kind, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entry {
    /// Such as `User:alice`.
    pub principal: String,
    #[serde(rename = "permissionType")]
    pub permission: Permission,
    pub operation: Operation,
    pub host: String,
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { principal, permission, operation, host } = self;
        write!(f, "{permission:?} {operation:?} for {principal:?} from {host:?}")
    }
}

pub fn decode_entries(data: &[u8]) -> Result<Vec<Entry>, PayloadError> {
    #[derive(Deserialize)]
    struct Stored {
        acls: Vec<Entry>,
    }
    if data.is_empty() {
        return Ok(Vec::new());
    }
    let stored: Result<Stored, _> = from_json("list of ACLs", data);
    // Kafka before 1.1 did not escape the backslashes in the names of certificates.
    let escaped = || from_json("list of ACLs", String::from_utf8_lossy(data).replace('\\', r"\\").as_bytes());
    Ok(stored.or_else(|_| escaped())?.acls)
}

pub fn encode_entries(entries: &[Entry]) -> Vec<u8> {
    json!({"version": 1, "acls": entries}).to_string().into()
}
