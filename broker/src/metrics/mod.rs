//! The HTTP endpoint: metrics for Prometheus, and health.

mod gauges;
mod lag;
mod rates;
mod sources;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ottla_operations::http::{self, Answer};
use tokio::net::TcpListener;
use tokio::sync::Mutex;

pub use self::sources::Sources;
use crate::overview::safe_to_stop;

const VERDICT_PATIENCE: Duration = Duration::from_secs(15);

/// Serves for ever. It starts before the broker does, so that a long recovery is not taken for a hang.
pub async fn serve(socket: TcpListener, sources: Arc<OnceLock<Arc<Sources>>>) {
    let (one_scrape, one_verdict, sources) = (&Mutex::new(()), &Mutex::new(()), &sources);
    let route = |path: String, _| async move {
        let started = sources.get().ok_or("the broker is still opening its logs".to_owned());
        match (path.as_str(), started) {
            ("/health/live", _) => Answer::health(Ok(())),
            ("/health/ready", started) => Answer::health(started.and_then(|sources| ready(sources))),
            ("/health/in-sync", started) => Answer::health(started.and_then(|sources| in_sync(sources))),
            ("/metrics", Ok(sources)) => {
                let _only = one_scrape.lock().await;
                gauges::scrape(sources.clone()).await
            }
            ("/health/safe-to-stop", Ok(sources)) => {
                // One at a time, as each reads every topic from ZooKeeper.
                let _only = one_verdict.lock().await;
                Answer::health(safe_to_stop(sources).await)
            }
            ("/metrics" | "/health/safe-to-stop", Err(why)) => Answer::health(Err(why)),
            _ => Answer::not_found(
                "There are /metrics, /health/live, /health/ready, /health/in-sync and /health/safe-to-stop.",
            ),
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

async fn safe_to_stop(sources: &Sources) -> Result<(), String> {
    let judged = async {
        let session = sources.zookeeper.session().await;
        safe_to_stop::judge(sources.membership.me.id, &sources.topic_defaults, &sources.dialer, &session)
            .await
    };
    match tokio::time::timeout(VERDICT_PATIENCE, judged).await {
        Ok(Ok(verdict)) if verdict.is_safe() => Ok(()),
        Ok(Ok(verdict)) => Err(verdict.to_string()),
        Ok(Err(error)) => Err(format!("it cannot be known: {error:#}")),
        Err(_) => Err("it cannot be known: ZooKeeper does not answer".into()),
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
