//! A read-only HTTP server: one GET on each connection.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use futures::StreamExt;
use hyper::body::Incoming;
use hyper::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, HeaderValue, X_CONTENT_TYPE_OPTIONS,
};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};

use crate::metrics::Scrape;

const MAX_CONNECTIONS: usize = 256;
const MAX_REQUEST_BYTES: usize = 128 << 10;
const REQUEST_PATIENCE: Duration = Duration::from_secs(5);
const ANSWER_PATIENCE: Duration = Duration::from_secs(60);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// No page has a script or an outside asset, so a name that slipped through as markup could do nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";

pub struct Answer(Response<String>);

impl Answer {
    fn new(status: StatusCode, kind: &'static str, body: String) -> Self {
        let mut response = Response::new(body);
        *response.status_mut() = status;
        let fixed = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-store"),
            (ALLOW, "GET, HEAD"),
        ];
        response.headers_mut().extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
        Self(response)
    }

    fn plain(status: StatusCode, text: &str) -> Self {
        Self::new(status, "text/plain; charset=utf-8", format!("{text}\n"))
    }

    pub fn page(html: String) -> Self {
        Self::new(StatusCode::OK, "text/html; charset=utf-8", html)
    }

    pub fn metrics(scrape: &Scrape) -> Self {
        match scrape.encode() {
            Ok(text) => {
                Self::new(StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8", text)
            }
            Err(_) => Self::plain(StatusCode::INTERNAL_SERVER_ERROR, "The metrics could not be written."),
        }
    }

    /// The error says what is wrong.
    pub fn health(state: Result<(), String>) -> Self {
        state.map_or_else(
            |why| Self::plain(StatusCode::SERVICE_UNAVAILABLE, &why),
            |()| Self::plain(StatusCode::OK, "ok"),
        )
    }

    pub fn not_found(hint: &str) -> Self {
        Self::plain(StatusCode::NOT_FOUND, hint)
    }
}

/// Serves for ever. `route` is given the path and the query.
pub async fn serve<F: Future<Output = Answer>>(socket: TcpListener, route: impl Fn(String, String) -> F) {
    let is_private = socket.local_addr().is_ok_and(|address| address.ip().is_loopback());
    let respond = |request: Request<Incoming>| {
        let refusal = refusal(&request, is_private);
        let (path, query) = (request.uri().path().into(), request.uri().query().unwrap_or_default().into());
        let routed = route(path, query);
        async {
            Ok::<_, Infallible>(match refusal {
                Some(refusal) => refusal.0,
                None => routed.await.0,
            })
        }
    };
    let converse = |accepted: io::Result<(TcpStream, _)>| async {
        let Ok((stream, address)) = accepted else { return tokio::time::sleep(ACCEPT_PAUSE).await };
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_PATIENCE)
            .max_buf_size(MAX_REQUEST_BYTES)
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), hyper::service::service_fn(&respond));
        if !matches!(tokio::time::timeout(ANSWER_PATIENCE, connection).await, Ok(Ok(()))) {
            tracing::debug!("lost the HTTP client {address}");
        }
    };
    let accepted = futures::stream::unfold((), |()| async { Some((socket.accept().await, ())) });
    accepted.for_each_concurrent(MAX_CONNECTIONS, converse).await;
}

fn refusal(request: &Request<Incoming>, is_private: bool) -> Option<Answer> {
    let host = request
        .headers()
        .get(HOST)
        .and_then(|host| host.to_str().ok()?.parse::<hyper::http::uri::Authority>().ok());
    // A web page can point a name of its own at loopback, and then read what is served under it.
    let is_foreign = host.is_some_and(|host| {
        host.host() != "localhost" && host.host().trim_matches(['[', ']']).parse::<IpAddr>().is_err()
    });
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        Some(Answer::plain(StatusCode::METHOD_NOT_ALLOWED, "Only GET is served."))
    } else {
        (is_private && is_foreign)
            .then(|| Answer::plain(StatusCode::FORBIDDEN, "On loopback, ask for localhost or an IP address."))
    }
}
