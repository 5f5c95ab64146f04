//! A listener's key and trust stores: replacing them while it serves, and watching their dates.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use ottla_client::{Rejection, Tls};
use ottla_operations::metrics::{Scrape, label};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::server::NoServerSessionStorage;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use crate::Live;
use crate::config::NameRules;

/// More than either side of a handshake sends before it reads.
const BUFFER_BYTES: usize = 1 << 20;

/// Clones share the stores, so [`Self::renew`] reaches every port that has one.
#[derive(Clone, Debug)]
pub struct TlsSettings {
    pub(crate) stores: Live<Stores>,
    pub name_rules: NameRules,
}

#[derive(Debug)]
pub(crate) struct Stores {
    pub server: Arc<ServerConfig>,
    /// The key store's key as it was spelled, for messages.
    pub key: String,
    /// The listener's own certificate first.
    pub chain: Vec<CertificateDer<'static>>,
    pub trusted: Vec<CertificateDer<'static>>,
    pub may_change_subject: bool,
    pub may_drop_names: bool,
}

impl TlsSettings {
    pub fn has_same_stores(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.stores.get(), other.stores.get());
        ours.chain == theirs.chain && ours.trusted == theirs.trusted
    }

    /// Whether `next` may take the place of these stores. As in Kafka it must keep the subject, which ACLs may
    /// name, and every name by which clients may know the host.
    pub fn check_renewal(&self, next: &Self) -> Result<(), String> {
        let (old, new) = (self.stores.get(), next.stores.get());
        if old.chain == new.chain {
            return Ok(());
        }
        fault(&old, &new).map_or(Ok(()), |fault| Err(format!("{} cannot be used: {fault}", new.key)))
    }

    /// New connections get the stores of `next`, and those that are open carry on.
    pub fn renew(&self, listener: &str, next: &Self) {
        let (old, new) = (self.stores.get(), next.stores.get());
        if let Some(own) = parsed(&new.chain).next().filter(|_| old.chain != new.chain) {
            let (subject, until) =
                (own.tbs_certificate().subject(), own.tbs_certificate().validity().not_after);
            tracing::info!("listener {listener} has a new certificate, for {subject}, valid until {until}");
        }
        if old.trusted != new.trusted {
            tracing::info!(
                "listener {listener} has a new trust store, of {} certificates",
                new.trusted.len()
            );
        }
        self.stores.set(new);
    }

    /// Has `client` connect in memory, as if to `host`, and says why that fails.
    pub async fn admits(&self, client: &Tls, host: &str) -> Result<(), String> {
        let (near, far) = tokio::io::duplex(BUFFER_BYTES);
        // A session that is resumed passes with a certificate that has expired since.
        let mut server = ServerConfig::clone(&self.stores.get().server);
        server.session_storage = Arc::new(NoServerSessionStorage {});
        let (address, acceptor) = (format!("{host}:0"), TlsAcceptor::from(Arc::new(server)));
        match tokio::join!(client.connect(&address, near), acceptor.accept(far)) {
            (_, Err(error)) if Rejection(&error).is_of_certificate() => {
                Err(format!("as a client's, which ssl.client.auth asks for, {}", Rejection(&error)))
            }
            (Err(error), _) | (_, Err(error)) => Err(Rejection(&error).to_string()),
            (Ok(_), Ok(_)) => Ok(()),
        }
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.stores.get().server.clone().into()
    }
}

fn parsed<'a>(all: &'a [CertificateDer<'_>]) -> impl Iterator<Item = Certificate> + 'a {
    all.iter().filter_map(|der| Certificate::from_der(der).ok())
}

fn fault(old: &Stores, new: &Stores) -> Option<String> {
    let [before, after] =
        [old, new].map(|it| it.chain.first().and_then(|der| Certificate::from_der(der).ok()));
    let Some(after) = after else { return Some("its certificate cannot be read".into()) };
    let (validity, now) = (after.tbs_certificate().validity(), SystemTime::now());
    if validity.not_after.to_system_time() < now {
        return Some(format!("its certificate expired at {}", validity.not_after));
    } else if validity.not_before.to_system_time() > now {
        return Some(format!("its certificate is not valid until {}", validity.not_before));
    }
    let before = before?;
    let [was, is] = [&before, &after].map(|it| it.tbs_certificate().subject().to_string());
    if !new.may_change_subject && !was.eq_ignore_ascii_case(&is) {
        return Some(format!(
            "its certificate is for {is}, and not for {was}; ssl.allow.dn.changes allows that"
        ));
    }
    let kept = alternative_names(&after);
    let lost =
        alternative_names(&before).into_iter().find(|name| !new.may_drop_names && !kept.contains(name))?;
    Some(format!("its certificate lacks the name {lost}; ssl.allow.san.changes allows that"))
}

fn alternative_names(certificate: &Certificate) -> Vec<String> {
    let found = certificate.tbs_certificate().get_extension::<SubjectAltName>().ok().flatten();
    let spell = |name: GeneralName| match &name {
        GeneralName::DnsName(host) => host.as_str().to_ascii_lowercase(),
        GeneralName::IpAddress(bytes) => match (bytes.as_bytes().try_into(), bytes.as_bytes().try_into()) {
            (Ok(v4), _) => std::net::Ipv4Addr::from_octets(v4).to_string(),
            (_, Ok(v6)) => std::net::Ipv6Addr::from_octets(v6).to_string(),
            _ => format!("{name:?}"),
        },
        other => format!("{other:?}"),
    };
    found.into_iter().flat_map(|(_, names)| names.0).map(spell).collect()
}

/// Adds when each certificate in use expires. `listeners` are by name.
pub fn add_expiries<'a>(
    scrape: &mut Scrape,
    listeners: impl IntoIterator<Item = (&'a str, &'a TlsSettings)>,
) {
    let mut latest = BTreeMap::new();
    for (listener, tls) in listeners {
        let stores = tls.stores.get();
        for (store, all) in [("keystore", &stores.chain), ("truststore", &stores.trusted)] {
            for certificate in parsed(all) {
                let inner = certificate.tbs_certificate();
                let labels = vec![
                    label("listener", listener),
                    label("store", store),
                    label("subject", inner.subject()),
                ];
                // An authority that is being renewed is there twice.
                let until: &mut i64 = latest.entry(labels).or_default();
                *until = (*until).max(inner.validity().not_after.to_unix_duration().as_secs() as i64);
            }
        }
    }
    scrape.gauges("certificate_expiry_seconds", "When a certificate in use expires", latest);
}
