//! A `file:`, `http:` or `https:` address that gives keys or tokens.

use std::error::Error;
use std::path::PathBuf;
use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use ottla_settings::jaas::Entry;
use ottla_settings::ssl::{Ssl, SslError};
use ottla_settings::text_file;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::TokenError;
use crate::{Find, Rejection, SettingError, Tls};

const MAX_MEBIBYTES: u64 = 1;
/// Less than a login may take.
pub(super) const PATIENCE: Duration = Duration::from_secs(8);

type Failure = Box<dyn Error + Send + Sync>;

pub(super) enum Endpoint {
    File(PathBuf),
    Web { uri: Uri, tls: Option<Tls> },
}

/// A form, and the header that says whose it is.
pub(super) struct Post {
    pub authorization: String,
    pub form: String,
}

impl Endpoint {
    /// As in Kafka, the `ssl.*` keys for it are options of the JAAS entry.
    pub(super) fn read(find: Find, name: &str, entry: &Entry) -> Result<Option<Self>, SettingError> {
        let Some((key, url)) = find(name).filter(|(_, url)| !url.is_empty()) else { return Ok(None) };
        if let Some(path) = ottla_settings::jaas::path_of_url(&url) {
            return Ok(Some(Self::File(path.into())));
        }
        let is_web = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
        let problem = "it must be a file:, http: or https: address".into();
        let uri = url.parse().ok().filter(is_web).ok_or(SettingError::Key { key, problem })?;
        let tls = || {
            let ssl = Ssl::read(false, |name| Some((name.into(), entry.options.get(name)?.clone())));
            let ssl = ssl.map_err(|error: SslError| SettingError::Entry(error.to_string()))?;
            Tls::new(ssl).map_err(|error| SettingError::Entry(error.to_string()))
        };
        Ok(Some(Self::Web { tls: (uri.scheme_str() == Some("https")).then(tls).transpose()?, uri }))
    }

    pub(super) async fn fetch(&self, post: Option<&Post>) -> Result<Bytes, TokenError> {
        let away = |cause: String| TokenError::Away { endpoint: self.name(), cause };
        let (uri, tls) = match self {
            Self::Web { uri, tls } => (uri, tls),
            Self::File(file) => {
                let file = file.clone();
                let read =
                    tokio::task::spawn_blocking(move || text_file::read_bytes(&file, MAX_MEBIBYTES)).await;
                let read = read.map_err(|error| away(error.to_string()))?;
                return read.map(Into::into).map_err(|error| self.unusable(error));
            }
        };
        // Hides hyper's types, which would make those of every caller too deep for the compiler.
        let asking: Pin<Box<dyn Future<Output = _> + Send>> = Box::pin(ask(uri, tls.as_ref(), post));
        let answer = tokio::time::timeout(PATIENCE, asking).await;
        let answer = answer.map_err(|_| away(format!("no answer within {PATIENCE:?}")))?;
        match answer.map_err(|error| away(error.to_string()))? {
            (status, body) if status.is_success() => Ok(body),
            (status, _) if status.is_server_error() => Err(away(format!("it answers {status}"))),
            (status, body) => {
                // The description could quote what was sent.
                let json: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
                let code =
                    json["error"].as_str().map(|code| format!(", {:.40}", code.escape_debug().to_string()));
                Err(self.unusable(format!("it answers {status}{}", code.unwrap_or_default())))
            }
        }
    }

    pub(super) fn unusable(&self, cause: impl ToString) -> TokenError {
        TokenError::Unusable { endpoint: self.name(), cause: cause.to_string() }
    }

    /// Without a login or a query, which may be secret.
    fn name(&self) -> String {
        match self {
            Self::File(file) => file.display().to_string(),
            Self::Web { uri, .. } => {
                format!("{}://{}{}", uri.scheme_str().unwrap_or(""), host(uri), uri.path())
            }
        }
    }
}

/// With its port, if the address has one.
fn host(uri: &Uri) -> &str {
    uri.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default()
}

async fn ask(uri: &Uri, tls: Option<&Tls>, post: Option<&Post>) -> Result<(StatusCode, Bytes), Failure> {
    let request = Request::builder()
        .uri(uri.path_and_query().map_or("/", |path| path.as_str()))
        .header(HOST, host(uri))
        .header(ACCEPT, "application/json");
    let request = match post {
        Some(Post { authorization, form }) => request
            .method("POST")
            .header(AUTHORIZATION, authorization)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form.clone().into()),
        None => request.body(Full::default()),
    }?;
    let port = uri.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 });
    let address = format!("{}:{port}", uri.host().unwrap_or_default());
    let stream = TcpStream::connect(&address).await?;
    let Some(tls) = tls else { return send(stream, request).await };
    send(tls.connect(&address, stream).await.map_err(|error| Rejection(&error).to_string())?, request).await
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Full<Bytes>>,
) -> Result<(StatusCode, Bytes), Failure> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let answer = async move {
        let response = sender.send_request(request).await?;
        let status = response.status();
        let body = Limited::new(response.into_body(), (MAX_MEBIBYTES << 20) as usize).collect().await?;
        Ok((status, body.to_bytes()))
    };
    // The connection ends once the sender is gone, and its failures reach the answer.
    tokio::join!(answer, connection).0
}
