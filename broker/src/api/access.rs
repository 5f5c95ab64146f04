//! What the client of a request may do. With no authorizer, that is everything.

use kafka_protocol::ResponseError;
use ottla_operations::excerpt;
pub(super) use ottla_zk_schema::acls::Operation;
use ottla_zk_schema::acls::{CLUSTER, Kind};

use super::Call;
use crate::security::Asker;

type Verdict = Result<(), ResponseError>;

impl<S> Call<'_, S> {
    fn asker(&self) -> Asker<'_> {
        Asker { principal: &self.peer.principal, address: self.peer.address.ip().to_canonical() }
    }

    /// For choosing what to show. A refusal by the other methods is logged.
    pub(super) fn allows(&self, operation: Operation, kind: Kind, name: &str) -> bool {
        self.authorizer.is_none_or(|it| it.policy().allows(&it.settings, self.asker(), operation, kind, name))
    }

    pub(super) fn allows_on_cluster(&self, operation: Operation) -> bool {
        self.allows(operation, Kind::Cluster, CLUSTER)
    }

    fn check(&self, operation: Operation, kind: Kind, name: &str, refusal: ResponseError) -> Verdict {
        if self.allows(operation, kind, name) {
            return Ok(());
        }
        if self.traffic.denied() {
            let Asker { principal, address } = self.asker();
            let name = excerpt(name);
            tracing::warn!("{principal:?} at {address} is denied {operation:?} on {kind:?} {name}");
        }
        Err(refusal)
    }

    pub(super) fn on_topic(&self, operation: Operation, topic: &str) -> Verdict {
        self.check(operation, Kind::Topic, topic, ResponseError::TopicAuthorizationFailed)
    }

    pub(super) fn on_group(&self, operation: Operation, group: &str) -> Verdict {
        self.check(operation, Kind::Group, group, ResponseError::GroupAuthorizationFailed)
    }

    pub(super) fn on_transaction(&self, operation: Operation, id: &str) -> Verdict {
        self.check(operation, Kind::TransactionalId, id, ResponseError::TransactionalIdAuthorizationFailed)
    }

    pub(super) fn on_cluster(&self, operation: Operation) -> Verdict {
        self.check(operation, Kind::Cluster, CLUSTER, ResponseError::ClusterAuthorizationFailed)
    }

    /// For requests that only brokers send.
    pub(super) fn as_broker(&self) -> Verdict {
        self.on_cluster(Operation::ClusterAction)
    }

    /// Followers ask too, and need no ACL on each topic for it.
    pub(super) fn may_ask_offsets(&self, topic: &str) -> Verdict {
        if self.allows_on_cluster(Operation::ClusterAction) {
            Ok(())
        } else {
            self.on_topic(Operation::Describe, topic)
        }
    }

    pub(super) fn may_create(&self, topic: &str) -> Verdict {
        if self.allows_on_cluster(Operation::Create) {
            Ok(())
        } else {
            self.on_topic(Operation::Create, topic)
        }
    }

    pub(super) fn may_write_idempotently(&self) -> Verdict {
        let writes_somewhere = self.authorizer.is_some_and(|it| {
            it.policy().allows_somewhere(&it.settings, self.asker(), Operation::Write, Kind::Topic)
        });
        if writes_somewhere { Ok(()) } else { self.on_cluster(Operation::IdempotentWrite) }
    }

    /// One bit for each operation that is allowed, of those that this kind of resource has.
    pub(super) fn operations(&self, kind: Kind, name: &str) -> i32 {
        use Operation::*;
        let all: &[Operation] = match kind {
            Kind::Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Kind::Group => &[Read, Delete, Describe],
            _ if !self.allows(Describe, kind, name) => &[],
            _ => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
        };
        all.iter().filter(|it| self.allows(**it, kind, name)).fold(0, |bits, it| bits | 1 << *it as i32)
    }
}
