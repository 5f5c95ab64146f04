//! Transactions on the simulated cluster. Each writes one record to both partitions, and the second partition holds
//! the coordinator's log too.

mod broker;
mod checks;
mod producers;

pub use broker::Shell;
pub use checks::Outcomes;
use ottla_broker::transaction::machine::{Reply, Request};
use ottla_wire::ids::ProducerIdAndEpoch;
use ottla_wire::records::{Marker, Producer};
pub use producers::Producers;

const ID: &str = "x";

#[derive(Clone, Debug)]
pub enum Call {
    /// From this instance of the producer, or with `None` from a leader.
    Coordinator(Option<usize>, Request),
    /// The partition, and the transaction's number.
    Produce(usize, Producer, usize),
    Mark(usize, ProducerIdAndEpoch, Marker),
    Reply(Reply),
}
