//! The HTTP endpoint: metrics for Prometheus, and health.

mod gauges;
mod lag;

use std::sync::{Arc, OnceLock};

use ottla_operations::http::{self, Answer};
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use crate::api::Services;

/// Serves for ever. It starts before the broker does, so that a long recovery is not taken for a hang.
pub async fn serve(socket: TcpListener, services: Arc<OnceLock<Arc<Services>>>) {
    let (one_scrape, services) = (&Mutex::new(()), &services);
    let route = |path: String, _| async move {
        let started = services.get().ok_or("the broker is still opening its logs".to_owned());
        match (path.as_str(), started) {
            ("/health/live", _) => Answer::health(Ok(())),
            ("/health/ready", started) => Answer::health(started.and_then(|services| ready(services))),
            ("/health/in-sync", started) => Answer::health(started.and_then(|services| in_sync(services))),
            ("/metrics", Ok(services)) => {
                let _turn = one_scrape.lock().await;
                gauges::scrape(services.clone()).await
            }
            ("/metrics", Err(why)) => Answer::health(Err(why)),
            _ => Answer::not_found("There are /metrics, /health/live, /health/ready and /health/in-sync."),
        }
    };
    http::serve(socket, route).await;
}

fn ready(services: &Services) -> Result<(), String> {
    if !services.membership.is_registered() {
        Err("the broker is not registered in ZooKeeper".into())
    } else if !services.metadata.view().brokers.contains_key(&services.membership.me.id) {
        Err("no controller has told this broker of the cluster".into())
    } else {
        Ok(())
    }
}

/// What a rolling restart waits for.
fn in_sync(services: &Services) -> Result<(), String> {
    ready(services)?;
    let (view, me) = (services.metadata.view(), services.membership.me.id);
    let own = view
        .topics
        .values()
        .flat_map(|partitions| partitions.values())
        .filter(|it| it.replicas.contains(&me));
    match own.filter(|it| it.leader.is_none() || !it.isr.contains(&me)).count() {
        0 => Ok(()),
        behind => Err(format!("{behind} of this broker's replicas are not in sync")),
    }
}
