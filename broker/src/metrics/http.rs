//! As much HTTP as a scrape needs: one GET on each connection.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;

use super::Sources;

const MAX_CONNECTIONS: usize = 16;
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const REQUEST_PATIENCE: Duration = Duration::from_secs(5);
const ANSWER_PATIENCE: Duration = Duration::from_secs(60);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Endpoint {
    pub socket: TcpListener,
    pub sources: Arc<Sources>,
}

impl Endpoint {
    /// Serves for ever.
    pub async fn serve(self) {
        let one_scrape = Mutex::new(());
        let accepted = futures::stream::unfold((), |()| async { Some((self.socket.accept().await, ())) });
        let answer = |accepted: io::Result<(TcpStream, _)>| async {
            let Ok((stream, address)) = accepted else { return tokio::time::sleep(ACCEPT_PAUSE).await };
            let answered = tokio::time::timeout(ANSWER_PATIENCE, self.answer(stream, &one_scrape)).await;
            if let Err(error) = answered.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                tracing::debug!("lost the metrics reader {address}: {error}");
            }
        };
        accepted.for_each_concurrent(MAX_CONNECTIONS, answer).await;
    }

    async fn answer(&self, mut stream: TcpStream, one_scrape: &Mutex<()>) -> io::Result<()> {
        let request = tokio::time::timeout(REQUEST_PATIENCE, request_line(&mut stream)).await??;
        let plain = |status, text: &str| (status, "text/plain", text.to_owned());
        let (status, kind, body) = match request.split([' ', '?']).collect::<Vec<_>>()[..] {
            ["GET", "/metrics", ..] => {
                let _turn = one_scrape.lock().await;
                match self.sources.clone().scrape().await {
                    Some(text) => ("200 OK", "application/openmetrics-text; version=1.0.0", text),
                    None => plain("500 Internal Server Error", "The metrics could not be read.\n"),
                }
            }
            ["GET", ..] => plain("404 Not Found", "The metrics are at /metrics.\n"),
            _ => plain("405 Method Not Allowed\r\nAllow: GET", "Only GET is served.\n"),
        };
        let length = body.len();
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}; charset=utf-8\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
        );
        stream.write_all(head.as_bytes()).await?;
        stream.write_all(body.as_bytes()).await
    }
}

/// Reads the headers too: closing with bytes unread would reset the connection under the answer.
async fn request_line(stream: &mut TcpStream) -> io::Result<String> {
    let mut lines = BufReader::new(stream.take(MAX_REQUEST_BYTES)).lines();
    let first = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    Ok(first)
}
