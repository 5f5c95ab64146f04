//! How one item of an admin request turns out.

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use ottla_wire::ids::InvalidTopic;
use ottla_wire::version::{ClusterVersion, Release};
use ottla_zk_schema::InvalidName;
use ottla_zk_schema::session::{self, Session};

use super::services::Znodes;
use crate::cluster::topics::CreateError;
use crate::cluster::znodes::ZnodeError;

/// Messages quote what the client sent, and must still fit the protocol's strings.
const MAX_MESSAGE_BYTES: usize = 1000;

#[derive(Clone, Debug)]
pub(super) struct Refusal {
    code: ResponseError,
    message: Option<StrBytes>,
}

pub(super) type Outcome<T> = Result<T, Refusal>;

pub(super) fn refusal(code: ResponseError, why: impl Display) -> Refusal {
    let mut message = why.to_string();
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    Refusal { code, message: Some(message.into()) }
}

pub(super) fn code_and_message<T>(outcome: &Outcome<T>) -> (i16, Option<StrBytes>) {
    outcome.as_ref().err().map_or((0, None), |refusal| (refusal.code.code(), refusal.message.clone()))
}

impl From<ResponseError> for Refusal {
    fn from(code: ResponseError) -> Self {
        Self { code, message: None }
    }
}

impl From<InvalidTopic> for Refusal {
    fn from(error: InvalidTopic) -> Self {
        refusal(ResponseError::InvalidTopicException, error)
    }
}

impl From<InvalidName> for Refusal {
    fn from(error: InvalidName) -> Self {
        refusal(ResponseError::InvalidRequest, error)
    }
}

impl From<CreateError> for Refusal {
    fn from(error: CreateError) -> Self {
        refusal(error.code(), error)
    }
}

impl From<session::Error> for Refusal {
    fn from(error: session::Error) -> Self {
        let code = match error {
            session::Error::TooLarge { .. } => ResponseError::InvalidRequest,
            _ if error.is_outage() => ResponseError::RequestTimedOut,
            _ => ResponseError::UnknownServerError,
        };
        refusal(code, error)
    }
}

impl From<ZnodeError> for Refusal {
    fn from(error: ZnodeError) -> Self {
        match error {
            ZnodeError::Session(error) => error.into(),
            ZnodeError::Payload { .. } => refusal(ResponseError::UnknownServerError, error),
        }
    }
}

/// Each item once, in order. One whose name comes up again is refused.
pub(super) fn distinct<T, K: Eq + Hash>(items: &[T], name: impl Fn(&T) -> K) -> Vec<(&T, Outcome<()>)> {
    let mut counts = HashMap::<K, usize>::new();
    items.iter().for_each(|item| *counts.entry(name(item)).or_default() += 1);
    let judge = |count| match count {
        1 => Ok(()),
        _ => Err(refusal(ResponseError::InvalidRequest, "it is named more than once in the request")),
    };
    items.iter().filter_map(|item| Some((item, judge(counts.remove(&name(item))?)))).collect()
}

/// One request's use of ZooKeeper. Once an item has waited in vain, the others do not wait again.
pub(super) struct Access<'a> {
    znodes: &'a Znodes,
    session: Option<Outcome<Session>>,
}

impl<'a> Access<'a> {
    pub fn new(znodes: &'a Znodes) -> Self {
        Self { znodes, session: None }
    }

    pub async fn with<T, F: Future<Output = Outcome<T>>>(
        &mut self,
        work: impl FnOnce(Session) -> F,
    ) -> Outcome<T> {
        let Znodes { zookeeper, patience } = self.znodes;
        let known = self.session.clone().transpose()?;
        let attempt = async {
            let session = match known {
                Some(session) => session,
                None => {
                    let session = zookeeper.session().await;
                    // Our server may be behind the one that took the client's last write.
                    session.sync().await?;
                    self.session = Some(Ok(session.clone()));
                    session
                }
            };
            work(session).await
        };
        let done = tokio::time::timeout(*patience, attempt).await;
        done.unwrap_or_else(|_| {
            let silence = refusal(ResponseError::RequestTimedOut, "ZooKeeper does not answer");
            self.session = Some(Err(silence.clone()));
            Err(silence)
        })
    }
}

/// Refuses to store what would keep the cluster's own release of Kafka from taking it back.
pub(super) fn check_release(version: ClusterVersion, since: Release, what: impl Display) -> Outcome<()> {
    if version.protocol >= since {
        return Ok(());
    }
    let why =
        format!("Kafka before {since} could not read {what}; raise inter.broker.protocol.version first");
    Err(refusal(ResponseError::UnsupportedVersion, why))
}
