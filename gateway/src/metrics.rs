//! The HTTP endpoint: metrics for Prometheus, and health.

use std::sync::Arc;

use ottla_operations::http::{self, Answer};
use ottla_operations::metrics::Scrape;
use ottla_server::{ConnectionLimits, Live, certificates};
use tokio::net::TcpListener;

use crate::config::Listener;
use crate::memory::Held;
use crate::shared::Shared;
use crate::znodes::Standing;

pub struct Sources {
    pub shared: Arc<Shared>,
    pub listeners: Vec<Listener>,
    pub limits: ConnectionLimits,
    /// How the last look at the cluster went.
    pub reached: Live<Result<(), String>>,
    /// `None` without a ZooKeeper.
    pub standing: Option<Live<Standing>>,
}

/// Serves for ever.
pub async fn serve(socket: TcpListener, sources: Sources) {
    let route = |path: String, _| {
        std::future::ready(match path.as_str() {
            "/health/live" => Answer::health(Ok(())),
            "/health/ready" => Answer::health(sources.ready()),
            "/metrics" => Answer::metrics(&sources.scrape()),
            _ => Answer::not_found("There are /metrics, /health/live and /health/ready."),
        })
    };
    http::serve(socket, route).await;
}

impl Sources {
    fn ready(&self) -> Result<(), String> {
        (*self.reached.get()).clone()?;
        self.shared
            .brokers
            .unserved()
            .pop()
            .map_or(Ok(()), |(id, why)| Err(format!("broker {id} is not served: {why}")))
    }

    fn scrape(&self) -> Scrape {
        let (mut scrape, brokers) = (Scrape::new("ottla_gateway"), &self.shared.brokers);
        scrape.add_process();
        self.shared.traffic.add_metrics(&mut scrape);
        scrape.gauge("connections", "Clients' connections", self.limits.connections());
        scrape.gauge(
            "kafka_reachable",
            "1 if Kafka answered when it was last asked",
            self.reached.get().is_ok().into(),
        );
        scrape.gauge("brokers", "Brokers that Kafka has named since the start", brokers.count());
        scrape.gauge(
            "unserved_brokers",
            "Brokers that clients cannot reach through the gateway",
            brokers.unserved().len(),
        );
        scrape.gauge("held_bytes", "Records that wait for old consumers", Held::total());
        let secured =
            self.listeners.iter().filter_map(|listener| Some((&*listener.name, listener.tls.as_ref()?)));
        certificates::add_expiries(&mut scrape, secured);
        if let Some(standing) = self.standing.as_ref().map(Live::get) {
            ottla_zk_schema::session::add_metrics(&mut scrape);
            scrape.gauge(
                "publisher",
                "1 on the gateway that writes the znodes",
                standing.is_publisher.into(),
            );
            scrape.gauge(
                "znodes_held_back",
                "1 while some or all znodes are not written",
                standing.held_back.is_some().into(),
            );
            scrape.gauge(
                "unheeded_znodes",
                "Old tools' requests in ZooKeeper that Kafka will never see",
                standing.unheeded.len(),
            );
        }
        scrape
    }
}
