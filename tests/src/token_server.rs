//! An OAuth server with `/token` and `/jwks`. It signs with OpenSSL, and shares no code with the programs under test.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::UNIX_EPOCH;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as URL_SAFE};
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::sign::Signer;
use serde_json::{Value, json};

use crate::{Port, SECRET};

/// Any client id gets a token in its own name, with [`SECRET`].
pub struct TokenServer {
    port: Port,
    state: Arc<Mutex<State>>,
}

struct State {
    /// Its id is its number.
    key: (u32, PKey<Private>),
    lifetime_seconds: u64,
    issued: usize,
    has_ended: bool,
    /// The connections that are left without an answer, while it is away.
    ignored: Option<Vec<TcpStream>>,
}

fn new_key() -> PKey<Private> {
    PKey::from_rsa(Rsa::generate(2048).expect("a key")).expect("a key")
}

impl TokenServer {
    pub const ISSUER: &str = "https://issuer.example";
    pub const AUDIENCE: &str = "kafka";

    pub fn start(lifetime_seconds: u64) -> Self {
        let state =
            State { key: (1, new_key()), lifetime_seconds, issued: 0, has_ended: false, ignored: None };
        let this = Self { port: Port::reserve(), state: Arc::new(state.into()) };
        let listener = TcpListener::bind(this.port.address()).expect("a free port");
        let state = this.state.clone();
        std::thread::spawn(move || {
            for stream in
                listener.incoming().flatten().take_while(|_| state.lock().is_ok_and(|it| !it.has_ended))
            {
                let state = state.clone();
                std::thread::spawn(move || serve(stream, &state));
            }
        });
        this
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.port.address())
    }

    /// A token for `user`, with `changes` to its claims.
    pub fn token(&self, user: &str, changes: Value) -> String {
        self.state().token(user, changes)
    }

    pub fn jwks(&self) -> String {
        self.state().jwks().to_string()
    }

    /// The old key is withdrawn.
    pub fn change_key(&self) {
        let mut state = self.state();
        state.key = (state.key.0 + 1, new_key());
    }

    pub fn set_away(&self, is_away: bool) {
        self.state().ignored = is_away.then(Vec::new);
    }

    pub fn issued(&self) -> usize {
        self.state().issued
    }

    pub fn now() -> u64 {
        UNIX_EPOCH.elapsed().expect("a clock").as_secs()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic")
    }
}

impl Drop for TokenServer {
    fn drop(&mut self) {
        // Wakes the listener, so that it ends.
        self.state().has_ended = true;
        drop(TcpStream::connect(self.port.address()));
    }
}

impl State {
    fn token(&self, user: &str, changes: Value) -> String {
        let now = TokenServer::now();
        let mut claims = json!({
            "sub": user, "iss": TokenServer::ISSUER, "aud": TokenServer::AUDIENCE,
            "iat": now, "exp": now + self.lifetime_seconds,
        });
        changes.as_object().into_iter().flatten().for_each(|(name, value)| claims[name] = value.clone());
        let header = json!({"alg": "RS256", "kid": self.key.0.to_string()});
        let signed = [header, claims].map(|part| URL_SAFE.encode(part.to_string())).join(".");
        let signer = Signer::new(MessageDigest::sha256(), &self.key.1);
        let signature =
            signer.and_then(|mut it| it.sign_oneshot_to_vec(signed.as_bytes())).expect("a signature");
        format!("{signed}.{}", URL_SAFE.encode(signature))
    }

    fn jwks(&self) -> Value {
        let rsa = self.key.1.rsa().expect("RSA");
        let [n, e] = [rsa.n(), rsa.e()].map(|number| URL_SAFE.encode(number.to_vec()));
        json!({"keys": [{"kty": "RSA", "use": "sig", "alg": "RS256", "kid": self.key.0.to_string(), "n": n, "e": e}]})
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    let head: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        let mut all = head.iter().filter_map(|line| line.split_once(": "));
        all.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    };
    let mut form = String::new();
    reader
        .take(header("content-length").map_or(Some(0), |it| it.parse().ok())?)
        .read_to_string(&mut form)
        .ok()?;
    let login =
        header("authorization").and_then(|it| BASE64_STANDARD.decode(it.strip_prefix("Basic ")?).ok());
    let login = String::from_utf8(login.unwrap_or_default()).ok()?;
    let mut state = state.lock().ok()?;
    if let Some(ignored) = &mut state.ignored {
        ignored.push(stream);
        return None;
    }
    let (status, body) = match login.split_once(':') {
        _ if head.first()?.starts_with("GET /jwks ") => ("200 OK", state.jwks()),
        Some((user, SECRET)) if form.contains("grant_type=client_credentials") => {
            state.issued += 1;
            ("200 OK", json!({"access_token": state.token(user, Value::Null), "token_type": "Bearer"}))
        }
        _ => ("401 Unauthorized", json!({"error": "invalid_client", "error_description": login})),
    };
    let body = body.to_string();
    write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}", body.len())
        .ok()
}
