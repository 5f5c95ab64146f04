//! SASL on a new connection. Until it succeeds, nothing else is served but ApiVersions.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use ottla_client::Mechanism;
use ottla_operations::excerpt;
use ottla_server::{Closed, LoginStream};

use super::call::{Call, Hangup};
use super::reauthentication::Lease;
use super::{api_versions, table};
use crate::config::SaslSettings;
use crate::security::{Exchange, Refusal, Step, Users};

/// Gives the user's name, and what it takes to log in again if the login runs out.
pub(super) async fn log_in<'a>(
    mut stream: LoginStream<'_>,
    settings: &SaslSettings,
    users: &Users,
    parse: impl Fn(Bytes) -> Result<Call<'a>, Hangup>,
) -> Result<(String, Option<Lease>), Closed> {
    let mut frame = stream.receive().await?;
    // Clients of 0.9 send no handshake.
    let (mechanism, has_bare_tokens) = if ottla_kerberos::is_first_token(&frame) {
        let unknown = || Closed::Login("it logs in with Kerberos, and GSSAPI is not enabled".into());
        settings.kerberos.as_ref().map(|_| (Mechanism::Gssapi, true)).ok_or_else(unknown)?
    } else {
        let chosen = shake_hands(&mut stream, frame, settings, &parse).await?;
        frame = stream.receive().await?;
        chosen
    };
    let mut exchange = Exchange::Chosen(mechanism);
    loop {
        let (call, token) = if has_bare_tokens {
            (None, frame)
        } else {
            let call = parse(frame)?;
            expect(&call, ApiKey::SaslAuthenticate)?;
            let token = call.decode::<SaslAuthenticateRequest>()?.auth_bytes;
            (Some(call), token)
        };
        let mut send = async |response: SaslAuthenticateResponse| match &call {
            Some(call) => stream.send(call.reply(&response)?).await,
            None => {
                let token = response.auth_bytes;
                stream.send([&(token.len() as u32).to_be_bytes(), &token[..]].concat().into()).await
            }
        };
        match exchange.step(&token, settings, users).await {
            Ok(Step::Challenge(next, token)) => {
                send(answer(token, None)).await?;
                (frame, exchange) = match (stream.receive().await, next) {
                    (Err(_), Exchange::Doomed(refusal)) => return Err(Closed::Login(refusal.cause)),
                    (frame, next) => (frame?, next),
                };
            }
            Ok(Step::Welcome(welcome)) => {
                let lease = Lease::new(settings, mechanism, &welcome);
                if call.is_some() || welcome.last_word.is_some() {
                    send(answer(welcome.last_word.unwrap_or_default(), lease.as_ref())).await?;
                }
                return Ok((welcome.user, lease));
            }
            Err(Refusal { cause, told }) => {
                tokio::time::sleep(settings.refusal_delay).await;
                if let Some(told) = told.filter(|_| call.is_some()) {
                    // The cause matters more than a client that has left.
                    _ = send(refusal(told)).await;
                }
                return Err(Closed::Login(cause));
            }
        }
    }
}

/// Gives the mechanism, and whether tokens travel as frames of their own, as they did before Kafka 1.0.
async fn shake_hands<'a>(
    stream: &mut LoginStream<'_>,
    first: Bytes,
    settings: &SaslSettings,
    parse: impl Fn(Bytes) -> Result<Call<'a>, Hangup>,
) -> Result<(Mechanism, bool), Closed> {
    let mut call = parse(first)?;
    while call.key == ApiKey::ApiVersions {
        stream.send(api_versions::handle(&call, table::SERVED, 0)?).await?;
        call = parse(stream.receive().await?)?;
    }
    expect(&call, ApiKey::SaslHandshake)?;
    let wanted = call.decode::<SaslHandshakeRequest>()?.mechanism;
    let chosen = settings.mechanisms.iter().find(|mechanism| mechanism.name() == wanted.as_str());
    stream.send(call.reply(&offer(&settings.mechanisms, chosen.is_some()))?).await?;
    let unknown =
        || Closed::Login(format!("it asks for SASL {}, which is not enabled", excerpt(wanted.as_str())));
    Ok((*chosen.ok_or_else(unknown)?, call.version == 0))
}

pub(super) fn offer(mechanisms: &[Mechanism], has_wanted: bool) -> SaslHandshakeResponse {
    SaslHandshakeResponse::default()
        .with_mechanisms(mechanisms.iter().map(|mechanism| mechanism.name().into()).collect())
        .with_error_code(if has_wanted { 0 } else { ResponseError::UnsupportedSaslMechanism.code() })
}

pub(super) fn answer(token: Vec<u8>, lease: Option<&Lease>) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse::default()
        .with_error_message(None)
        .with_auth_bytes(token.into())
        .with_session_lifetime_ms(lease.map_or(0, Lease::millis_left))
}

pub(super) fn refusal(told: &'static str) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse::default()
        .with_error_code(ResponseError::SaslAuthenticationFailed.code())
        .with_error_message(Some(told.into()))
}

fn expect(call: &Call, due: ApiKey) -> Result<(), Closed> {
    let early = || Closed::Login(format!("it sent {:?} before it had logged in with SASL", call.key));
    (call.key == due).then_some(()).ok_or_else(early)
}
