//! Whom a quota is for, and the znode under `/config` that holds it as a [`Config`](crate::configs::Config).

use crate::configs::{self, DEFAULT};
use crate::{InvalidName, ZnodePath};

const CLIENTS: &str = "clients";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    /// Each one that has no quota of its own.
    Default,
    Exactly(String),
}

impl Name {
    fn under(&self, parent: &ZnodePath) -> Result<ZnodePath, InvalidName> {
        match self {
            Self::Default => Ok(parent.join(DEFAULT)),
            Self::Exactly(name) => parent.child(&configs::sanitized(name)),
        }
    }

    fn of(child: &str) -> Option<Self> {
        if child == DEFAULT { Some(Self::Default) } else { configs::user_named(child).map(Self::Exactly) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QuotaEntity {
    User(Name),
    Client(Name),
    /// A user, and one client id of that user's.
    Both(Name, Name),
    Address(Name),
}

impl QuotaEntity {
    /// Every quota is below one of these.
    pub fn roots() -> [ZnodePath; 3] {
        [configs::users(), configs::clients(), configs::addresses()]
    }

    pub fn path(&self) -> Result<ZnodePath, InvalidName> {
        match self {
            Self::User(user) => user.under(&configs::users()),
            Self::Client(client) => client.under(&configs::clients()),
            Self::Both(user, client) => client.under(&user.under(&configs::users())?.join(CLIENTS)),
            Self::Address(address) => address.under(&configs::addresses()),
        }
    }

    /// `None` for a znode that holds no quota.
    pub fn at(path: &ZnodePath) -> Option<Self> {
        Some(match path.as_str().strip_prefix("/config/")?.split('/').collect::<Vec<_>>()[..] {
            ["users", user] => Self::User(Name::of(user)?),
            [CLIENTS, client] => Self::Client(Name::of(client)?),
            ["users", user, CLIENTS, client] => Self::Both(Name::of(user)?, Name::of(client)?),
            ["ips", address] => Self::Address(Name::of(address)?),
            _ => return None,
        })
    }
}
