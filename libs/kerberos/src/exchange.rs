//! Both sides of SASL GSSAPI (RFC 4752), with no security layer, as Kafka has it.

use libgssapi::context::{ClientCtx, CtxFlags, SecurityContext, ServerCtx};
use libgssapi::credential::CredUsage;
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE};
use ottla_settings::jaas::Entry;
use ottla_settings::system_properties::SystemProperties;
use tokio::sync::{Semaphore, oneshot};

use crate::folder::Folder;
use crate::identity::whole_name;
use crate::{Identity, KerberosError, reason};

/// The offer and the choice of no layer, and so of no buffer.
const NO_LAYER: [u8; 4] = [1, 0, 0, 0];
/// Threads for each side. Only initiators wait for the KDC, so they have their own.
static INITIATING: Semaphore = Semaphore::const_new(16);
static ACCEPTING: Semaphore = Semaphore::const_new(4);

/// Whether a frame begins as a client's first token does, and as no request does.
pub fn is_first_token(frame: &[u8]) -> bool {
    frame.first() == Some(&0x60)
}

/// Who logs in, and to which service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub identity: Identity,
    pub service: String,
    /// Where every server has the same principal.
    pub host: Option<String>,
}

impl Login {
    pub fn to_zookeeper(entry: &Entry, system: &SystemProperties) -> Result<Self, &'static str> {
        let whole = system.get("zookeeper.server.principal").and_then(|name| name.split('@').next());
        let (service, host) = whole.and_then(|name| name.split_once('/')).unzip();
        let service = service.or(system.get("zookeeper.sasl.client.username")).unwrap_or("zookeeper");
        Ok(Self { identity: Identity::of(entry, None)?, service: service.into(), host: host.map(Into::into) })
    }

    /// Gives the first token for the server at `host`.
    pub async fn begin(&self, host: &str) -> Result<(Initiator, Vec<u8>), KerberosError> {
        let (login, host) = (self.clone(), host.to_owned());
        apart(&INITIATING, move || login.first_token(&host)).await
    }

    /// For a library that names no principal and tells no cause: gets a ticket for each of these servers, and has
    /// it use them. One is enough.
    pub async fn make_default(&self, hosts: Vec<String>) -> Result<(), KerberosError> {
        let login = self.clone();
        apart(&INITIATING, move || {
            let (_, principal) = login.identity.acquire(CredUsage::Initiate)?;
            Folder::change(|folder| folder.make_default(&principal))?;
            hosts.iter().map(|host| login.first_token(host).map(drop)).reduce(Result::or).unwrap_or(Ok(()))
        })
        .await
    }

    fn first_token(&self, host: &str) -> Result<(Initiator, Vec<u8>), KerberosError> {
        let (tickets, _) = self.identity.acquire(CredUsage::Initiate)?;
        let host = self.host.as_deref().unwrap_or(host);
        let no_ticket = |error| KerberosError::Ticket {
            service: format!("{}/{host}", self.service),
            cause: reason(error),
        };
        let name = format!("{}@{host}", self.service);
        let target = Name::new(name.as_bytes(), Some(GSS_NT_HOSTBASED_SERVICE)).map_err(no_ticket)?;
        let flags = CtxFlags::GSS_C_MUTUAL_FLAG | CtxFlags::GSS_C_INTEG_FLAG;
        let mut context = ClientCtx::new(Some(tickets), target, flags, Some(GSS_MECH_KRB5));
        let token = context.step(None, None).map_err(no_ticket)?;
        Ok((Initiator(context), token.as_deref().unwrap_or_default().into()))
    }
}

/// A client after its first token. The rest is arithmetic, and does not wait.
pub struct Initiator(ClientCtx);

impl Initiator {
    /// The answer to the server's token, and whether it is the last.
    pub fn step(&mut self, token: &[u8]) -> Result<(Vec<u8>, bool), KerberosError> {
        if !self.0.is_complete() {
            let answer = self.0.step(Some(token), None).map_err(failed)?;
            return Ok((answer.as_deref().unwrap_or_default().into(), false));
        }
        check_layer(&self.0.unwrap(token).map_err(failed)?)?;
        Ok((self.0.wrap(false, &NO_LAYER).map_err(failed)?.to_vec(), true))
    }
}

/// A server in the middle of an exchange.
pub struct Acceptor {
    context: ServerCtx,
    has_offered: bool,
}

pub enum Accepted {
    /// With the token for the client.
    NotYet(Acceptor, Vec<u8>),
    Client(Client),
}

pub struct Client {
    pub principal: String,
    /// This machine's, if it has one.
    pub default_realm: Option<String>,
}

impl Identity {
    /// Whether there is a key to accept tickets with.
    pub async fn check_key(&self) -> Result<(), KerberosError> {
        let identity = self.clone();
        apart(&ACCEPTING, move || identity.acquire(CredUsage::Accept).map(drop)).await
    }

    /// Takes a client's next token. Only tickets for this very principal pass.
    pub async fn accept(&self, so_far: Option<Acceptor>, token: Vec<u8>) -> Result<Accepted, KerberosError> {
        let identity = self.clone();
        apart(&ACCEPTING, move || match so_far {
            Some(acceptor) => acceptor.step(&token),
            None => {
                let (key, _) = identity.acquire(CredUsage::Accept)?;
                Acceptor { context: ServerCtx::new(Some(key)), has_offered: false }.step(&token)
            }
        })
        .await
    }
}

impl Acceptor {
    fn step(mut self, token: &[u8]) -> Result<Accepted, KerberosError> {
        if self.has_offered {
            // A name to act under may follow, and Kafka passes over it.
            check_layer(&self.context.unwrap(token).map_err(failed)?)?;
            let name = self.context.source_name().and_then(|name| name.display_name()).map_err(failed)?;
            let principal = String::from_utf8(name.to_vec())
                .map_err(|_| KerberosError::Exchange("its principal is not UTF-8".into()))?;
            let default_realm = whole_name("a").ok().and_then(|name| name.strip_prefix("a@").map(Into::into));
            return Ok(Accepted::Client(Client { principal, default_realm }));
        }
        if !self.context.is_complete()
            && let Some(answer) = self.context.step(token, None).map_err(failed)?
        {
            // The library answers a token of the wrong kind with an error token, and would go on.
            let is_complete = self.context.is_complete();
            let next = is_complete.then(|| Accepted::NotYet(self, answer.to_vec()));
            return next.ok_or_else(|| KerberosError::Exchange("its token holds no ticket".into()));
        }
        let offer = self.context.wrap(false, &NO_LAYER).map_err(failed)?.to_vec();
        Ok(Accepted::NotYet(Self { has_offered: true, ..self }, offer))
    }
}

fn check_layer(message: &[u8]) -> Result<(), KerberosError> {
    match message {
        [layers, _, _, _, ..] if layers & NO_LAYER[0] != 0 => Ok(()),
        _ => Err(KerberosError::Exchange("it insists on a security layer, which Kafka does not have".into())),
    }
}

fn failed(error: libgssapi::error::Error) -> KerberosError {
    KerberosError::Exchange(reason(error))
}

/// Runs a call that may block. The runtime's own threads for that serve the disks, and a stop waits for them.
async fn apart<T: Send + 'static>(
    threads: &'static Semaphore,
    call: impl FnOnce() -> Result<T, KerberosError> + Send + 'static,
) -> Result<T, KerberosError> {
    let (permit, (tell, told)) = (threads.acquire().await, oneshot::channel());
    let work = move || {
        let _permit = permit;
        _ = tell.send(call());
    };
    let no_thread = |cause: String| KerberosError::Exchange(format!("there is no thread for it: {cause}"));
    std::thread::Builder::new().spawn(work).map_err(|error| no_thread(error.to_string()))?;
    told.await.map_err(|error| no_thread(error.to_string()))?
}
