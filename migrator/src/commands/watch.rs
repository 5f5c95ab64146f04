//! `watch`: reads the groups again and again, and serves the page, metrics and health. It writes nothing.

use std::time::Duration;

use ottla_operations::Address;
use ottla_operations::http::{self, Answer};
use ottla_wire::ids::Timestamp;
use parking_lot::RwLock;
use tokio::net::TcpListener;
use tokio::time::Instant;

use super::survey::Surveyor;
use super::{Context, Failure, stop_signal};
use crate::reconcile::Periods;
use crate::report::{Board, Copied, Exit, page, scrape};

/// Fewer than a command reads at once, so that `dual-commit` beside it keeps its pace.
const GROUPS_AT_ONCE: usize = 16;
/// With very many groups the pause grows to this many times a reading's length.
const REST_FACTOR: u32 = 4;

pub(super) async fn bind(address: &Address) -> Result<TcpListener, Failure> {
    let bound = async {
        let socket = address.listen().await?;
        tracing::info!("serving the migration page on http://{}/", socket.local_addr()?);
        Ok(socket)
    };
    bound.await.map_err(|cause| Failure::Listen { address: address.clone(), cause })
}

pub(super) async fn run(
    context: &Context,
    socket: TcpListener,
    interval: Duration,
    periods: Periods,
) -> Result<Exit, Failure> {
    let surveyor = Surveyor::new(context, periods, context.selection.has_patterns());
    tokio::select! {
        () = stop_signal()? => {}
        () = serve(context, surveyor, socket, interval, None) => {}
    }
    context.stores.close().await;
    Ok(Exit::Done)
}

/// Never ends.
pub(super) async fn serve(
    context: &Context,
    mut surveyor: Surveyor,
    socket: TcpListener,
    interval: Duration,
    copied: Option<&Copied>,
) {
    let board = &RwLock::<Board>::default();
    let keep_reading = async {
        loop {
            let started = Instant::now();
            let reading =
                surveyor.read(context, GROUPS_AT_ONCE, false).await.map_err(|failure| failure.to_string());
            let reading =
                reading.map(|(groups, survey)| (groups.into_iter().map(|(_, it)| it).collect(), survey));
            let took = if reading.is_ok() { started.elapsed() } else { Duration::ZERO };
            board.write().post(reading, Timestamp::now());
            tokio::time::sleep(interval.max(took * REST_FACTOR)).await;
        }
    };
    let route = |path: String, query: String| async move {
        let board = board.read();
        match path.as_str() {
            "/" => Answer::page(page::overview(&board, &query)),
            "/group" => {
                let name = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "name");
                let found = name.and_then(|(_, name)| page::group(&board, &name));
                found.map_or_else(|| Answer::not_found("There is no such group."), Answer::page)
            }
            "/metrics" => Answer::metrics(&scrape(&board, copied)),
            "/health/live" => Answer::health(Ok(())),
            "/health/ready" => Answer::health(board.health()),
            _ => Answer::not_found("There are /, /metrics, /health/live and /health/ready."),
        }
    };
    tokio::join!(keep_reading, http::serve(socket, route));
}
