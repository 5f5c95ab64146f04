//! SASL on a new connection. Until it succeeds, nothing else is served but ApiVersions.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use ottla_server::{Closed, LoginStream};

use super::call::{Call, Hangup};
use super::{api_versions, table};
use crate::config::SaslSettings;
use crate::security::{Exchange, Step, Users};

/// Gives the user's name.
pub(super) async fn log_in<'a>(
    mut stream: LoginStream<'_>,
    settings: &SaslSettings,
    users: &Users,
    parse: impl Fn(Bytes) -> Result<Call<'a>, Hangup>,
) -> Result<String, Closed> {
    let (mut exchange, has_bare_tokens) = loop {
        let call = parse(stream.receive().await?)?;
        if call.key == ApiKey::ApiVersions {
            stream.send(api_versions::handle(&call, table::SERVED, 0)?).await?;
            continue;
        }
        expect(&call, ApiKey::SaslHandshake)?;
        let wanted = call.decode::<SaslHandshakeRequest>()?.mechanism;
        let chosen = settings.mechanisms.iter().find(|mechanism| mechanism.name() == wanted.as_str());
        let response = SaslHandshakeResponse::default()
            .with_mechanisms(settings.mechanisms.iter().map(|mechanism| mechanism.name().into()).collect())
            .with_error_code(chosen.map_or(ResponseError::UnsupportedSaslMechanism.code(), |_| 0));
        stream.send(call.reply(&response)?).await?;
        let unknown =
            || Closed::Login(format!("it asks for SASL {:.40?}, which is not enabled", wanted.as_str()));
        // After v0, as before Kafka 1.0, tokens travel as frames of their own.
        break (Exchange::Chosen(*chosen.ok_or_else(unknown)?), call.version == 0);
    };
    loop {
        let frame = stream.receive().await?;
        let (call, token) = if has_bare_tokens {
            (None, frame)
        } else {
            let call = parse(frame)?;
            expect(&call, ApiKey::SaslAuthenticate)?;
            let token = call.decode::<SaslAuthenticateRequest>()?.auth_bytes;
            (Some(call), token)
        };
        let response = SaslAuthenticateResponse::default().with_error_message(None);
        let (token, user) = match exchange.step(&token, settings, users) {
            Step::Challenge(token) => (token, None),
            Step::Welcome { user, last_word } => (last_word, Some(user)),
            Step::Refused(user) => {
                tokio::time::sleep(settings.refusal_delay).await;
                if let Some(call) = call {
                    let refusal = response.with_error_code(ResponseError::SaslAuthenticationFailed.code());
                    let refusal = refusal.with_error_message(Some("wrong user name or password".into()));
                    stream.send(call.reply(&refusal)?).await?;
                }
                let wrong = |user: String| format!("there is no user {user:.100?} with that password");
                return Err(Closed::Login(user.map_or("its SASL message is malformed".into(), wrong)));
            }
        };
        let reply = match call {
            Some(call) => call.reply(&response.with_auth_bytes(token.into()))?,
            None => Bytes::from([&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat()),
        };
        stream.send(reply).await?;
        if let Some(user) = user {
            return Ok(user);
        }
    }
}

fn expect(call: &Call, due: ApiKey) -> Result<(), Closed> {
    let early = || Closed::Login(format!("it sent {:?} before it had logged in with SASL", call.key));
    (call.key == due).then_some(()).ok_or_else(early)
}
