//! One client's connection, and the one connection to Kafka that it has. When either ends, so does the other.

mod head;
mod inward;
mod logins;
mod outward;
mod pipe;

use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use ottla_client::{ConnectionOptions, Dialed};
use ottla_server::traffic::Noted;
use ottla_server::{Budget, Closed, Conversation, Inbox, Live, Outbox, Service};
use ottla_wire::ids::BrokerId;
use tokio::io::AsyncRead;
use tokio::sync::mpsc;

use self::pipe::Pipe;
use crate::kafka::first_reached;
use crate::link::{Fault, Link};
use crate::shared::Shared;

/// Each request queues two or three things, and past this many the client's next ones wait in its socket.
const MAX_DUE: usize = 192;
/// For Kafka's answers that are read whole, while they arrive and are converted.
const ANSWER_BUDGET_BYTES: usize = 64 << 20;
/// An old write is there as it came, converted, and in its new frame.
const WRITE_GROWTH: usize = 3;
const DECODED_GROWTH: usize = 32;
/// For ZooKeeper and the gateway's own connections.
const OTHER_FILES: usize = 64;
/// Kafka may take long over an answer, and the client decides how long to wait.
const FOR_EVER: Duration = Duration::from_millis(u32::MAX as u64);

static ANSWERS: LazyLock<Budget> = LazyLock::new(|| Budget::new(ANSWER_BUDGET_BYTES));

/// Serves one port.
pub struct Relay {
    pub shared: Arc<Shared>,
    /// The index of the port's listener.
    pub listener: usize,
    /// `None` on the port for bootstrapping, where any broker will do.
    pub broker: Option<BrokerId>,
    pub options: Live<ConnectionOptions>,
}

impl Service for Relay {
    type State = Noted;

    fn memory_factor(frame: &[u8]) -> usize {
        if frame.starts_with(&(ApiKey::Produce as i16).to_be_bytes()) { WRITE_GROWTH } else { DECODED_GROWTH }
    }

    async fn converse(
        self: &Arc<Self>,
        Conversation { peer, mut inbox, outbox, socket }: Conversation<
            '_,
            Noted,
            impl AsyncRead + Unpin + Send,
        >,
    ) -> Result<(), Closed> {
        // A balancer's health check sends nothing, and need not reach Kafka.
        if !inbox.fill().await? {
            return Ok(());
        }
        let (brokers, options) = (&self.shared.brokers, self.options.get());
        let addresses =
            self.broker.and_then(|id| brokers.address_of(id)).map_or_else(|| brokers.any(), |it| vec![it]);
        let options = &*options;
        let dial = |address: String| async move { ottla_client::dial(&address, options).await };
        let (address, Dialed { reader, mut writer, renewal }) =
            Box::pin(first_reached(addresses, dial)).await.map_err(Fault::from)?;
        tracing::debug!("{} is connected to {address}", peer.address);

        let (due, queued) = mpsc::channel(MAX_DUE);
        let link =
            Link { to_kafka: Outbox::over(&mut writer, FOR_EVER), due, renewal: renewal.map(Box::new) };
        let from_kafka = Inbox::new(reader, i32::MAX as usize, FOR_EVER, &ANSWERS, |_| 1);
        let mut answers = pin!(outward::run(self, Pipe::new(from_kafka), outbox, queued));
        // If the gateway dies the client gets a reset. After a clean end kafka-node connects again and never fetches.
        socket.set_zero_linger()?;
        let ended = tokio::select! {
            biased;
            ended = inward::run(self, peer, Pipe::new(inbox), link, socket) => {
                // Earlier requests were sound, and their answers are owed. A client that has left needs none.
                if ended.is_err() { answers.await.and(ended) } else { ended }
            }
            ended = &mut answers => ended,
        };
        // A reset would drop the answers that are still unsent.
        rustix::net::sockopt::set_socket_linger(socket, None).map_err(std::io::Error::from)?;
        ended
    }

    fn count_refusal(&self, at_login: bool) -> bool {
        self.shared.traffic.refused_connection(at_login)
    }

    fn files_needed(&self) -> usize {
        OTHER_FILES
    }
}
