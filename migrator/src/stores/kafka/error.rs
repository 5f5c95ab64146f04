//! Why a call to Kafka failed.

use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_client::ClientError;
use ottla_wire::ids::TopicPartition;

#[derive(Clone, Debug, thiserror::Error)]
pub enum KafkaError {
    #[error("broker {address}: {cause}")]
    Connection { address: String, cause: ClientError },
    #[error("broker {address} does not answer as Kafka does ({cause}); does it expect TLS or SASL?")]
    NotKafka { address: String, cause: ClientError },
    #[error("broker {address} has no version of {request} that the migrator can use")]
    Unsupported { address: String, request: &'static str },
    #[error("{request} was answered with {error} (error {})", error.code())]
    Answer { request: &'static str, error: ResponseError },
    #[error("the answer to {request} leaves out {partition}")]
    Incomplete { request: &'static str, partition: TopicPartition },
    #[error("the cluster names no brokers; is it still starting?")]
    NoBrokers,
    #[error("{0} has no leader")]
    NoLeader(TopicPartition),
    #[error("{partition} holds a record that cannot be read: {cause}")]
    Record { partition: TopicPartition, cause: ottla_wire::records::RecordError },
}

impl KafkaError {
    pub(super) fn silent(address: &str, waited: Duration) -> Self {
        Self::Connection { address: address.into(), cause: ClientError::Timeout(waited) }
    }

    pub(super) fn check(request: &'static str, code: i16) -> Result<(), Self> {
        ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(Self::Answer { request, error }))
    }

    pub fn is_transient(&self) -> bool {
        match self {
            Self::Connection { cause: ClientError::Sasl(cause), .. } => cause.may_pass(),
            Self::Connection { cause, .. } => !matches!(cause, ClientError::Encode(_)),
            Self::Answer { error, .. } => error.is_retriable(),
            Self::NotKafka { .. } | Self::Incomplete { .. } | Self::NoBrokers | Self::NoLeader(_) => true,
            Self::Unsupported { .. } | Self::Record { .. } => false,
        }
    }
}
