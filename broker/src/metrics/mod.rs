//! The HTTP endpoint: metrics for Prometheus, and health.

mod gauges;
mod lag;
mod sources;

use std::sync::{Arc, OnceLock};

use ottla_operations::http::{self, Answer};
use tokio::net::TcpListener;
use tokio::sync::Mutex;

pub use self::sources::Sources;

/// Serves for ever. It starts before the broker does, so that a long recovery is not taken for a hang.
pub async fn serve(socket: TcpListener, sources: Arc<OnceLock<Arc<Sources>>>) {
    let (one_scrape, sources) = (&Mutex::new(()), &sources);
    let route = |path: String, _| async move {
        let started = sources.get().ok_or("the broker is still opening its logs".to_owned());
        match (path.as_str(), started) {
            ("/health/live", _) => Answer::health(Ok(())),
            ("/health/ready", started) => Answer::health(started.and_then(|sources| ready(sources))),
            ("/health/in-sync", started) => Answer::health(started.and_then(|sources| in_sync(sources))),
            ("/metrics", Ok(sources)) => {
                let _turn = one_scrape.lock().await;
                gauges::scrape(sources.clone()).await
            }
            ("/metrics", Err(why)) => Answer::health(Err(why)),
            _ => Answer::not_found("There are /metrics, /health/live, /health/ready and /health/in-sync."),
        }
    };
    http::serve(socket, route).await;
}

fn ready(sources: &Sources) -> Result<(), String> {
    if !sources.membership.is_registered() {
        Err("the broker is not registered in ZooKeeper".into())
    } else if !sources.metadata.view().brokers.contains_key(&sources.membership.me.id) {
        Err("no controller has told this broker of the cluster".into())
    } else if let count @ 1.. = sources.replicas.unopened() {
        Err(format!("{count} of this broker's replicas cannot be opened yet; its log says why"))
    } else {
        Ok(())
    }
}

/// What a rolling restart waits for.
fn in_sync(sources: &Sources) -> Result<(), String> {
    ready(sources)?;
    let (view, me) = (sources.metadata.view(), sources.membership.me.id);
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
