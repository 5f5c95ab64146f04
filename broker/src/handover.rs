//! Controlled shutdown: asking the controller to move this broker's leaderships before it stops.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ControlledShutdownRequest;
use ottla_client::ConnectionOptions;
use ottla_wire::ids::BrokerEpoch;
use ottla_wire::version::ClusterVersion;

use crate::cluster::{Dialer, Membership, Metadata, View, versions};
use crate::config::ControllerSettings;

/// How long to wait for the controller's requests to arrive, once it has sent them.
const ORDERS_PATIENCE: Duration = Duration::from_secs(5);

pub struct Leaver {
    pub settings: ControllerSettings,
    pub version: ClusterVersion,
    pub membership: Membership,
    pub metadata: Metadata,
    pub dialer: Dialer,
}

/// It ends with the ZooKeeper session: the controller then moves the leaderships unasked, or cannot move any.
pub async fn hand_over(leaver: &Leaver) {
    tokio::select! {
        biased;
        () = leaver.membership.lost() => tracing::warn!("stopping with no handover, as ZooKeeper has no session for it"),
        () = try_hand_over(leaver) => {}
    }
}

async fn try_hand_over(leaver: &Leaver) {
    let (settings, me) = (&leaver.settings, leaver.membership.me.id);
    let has_nothing_to_give = |view: &View| {
        let led = view
            .topics
            .values()
            .flat_map(|partitions| partitions.values())
            .filter(|info| info.leader == Some(me));
        led.flat_map(|info| &info.replicas)
            .all(|replica| *replica == me || !view.brokers.contains_key(replica))
    };
    if leaver.metadata.view().brokers.keys().all(|id| *id == me) {
        return;
    }
    for tries_left in (0..settings.shutdown_tries).rev() {
        match ask(leaver).await {
            Ok(0) => {
                leaver.metadata.wait_for(ORDERS_PATIENCE, has_nothing_to_give).await;
                return;
            }
            Ok(remaining) => {
                tracing::warn!("{remaining} partitions have no other in-sync replica to lead them");
            }
            Err(error) => {
                tracing::warn!("cannot hand leadership over: {error:#}");
            }
        }
        if tries_left > 0 && leaver.metadata.wait_for(settings.shutdown_backoff, has_nothing_to_give).await {
            return;
        }
    }
}

/// Gives the number of partitions that this broker still leads.
async fn ask(leaver: &Leaver) -> Result<usize> {
    let controller = {
        let view = leaver.metadata.view();
        view.controller.and_then(|id| view.brokers.get(&id)).context("no controller is known")?.clone()
    };
    let me = leaver.membership.me.id;
    let options = ConnectionOptions {
        timeout: leaver.settings.socket_timeout,
        ..ConnectionOptions::new(&format!("broker-{me}"))
    };
    let request = ControlledShutdownRequest::default()
        .with_broker_id(me.0.into())
        .with_broker_epoch(BrokerEpoch::to_wire(leaver.membership.epoch()));
    let response = async {
        let connection = leaver.dialer.dial_as_controller(&controller, options).await?;
        anyhow::Ok(connection.call(&request, versions::controlled_shutdown(leaver.version)).await?)
    };
    let response = response.await.with_context(|| format!("the controller, broker {}", controller.id))?;
    if let Some(error) = ResponseError::try_from_code(response.error_code) {
        bail!("the controller, broker {}, answered {error}", controller.id);
    }
    Ok(response.remaining_partitions.len())
}
