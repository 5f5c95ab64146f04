//! Why a TLS handshake failed, in an operator's words.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};
use std::{fmt, io};

use openssl::asn1::{Asn1Time, Asn1TimeRef};
use openssl::nid::Nid;
use openssl::x509::{GeneralNameRef, X509Ref, X509StoreContextRef};
use ottla_settings::ssl::ALLOW_WEAK;
use tokio_rustls::rustls::{CertificateError, Error, OtherError};

use super::older_forms::Role;

/// The error of either side of a handshake.
pub struct Rejection<'a>(pub &'a io::Error);

impl Rejection<'_> {
    /// Whether this side refused the other's certificate, and did not just hear of a failure.
    pub fn is_of_certificate(&self) -> bool {
        self.certificate().is_some()
    }

    fn certificate(&self) -> Option<&CertificateError> {
        match self.0.get_ref()?.downcast_ref()? {
            Error::InvalidCertificate(error) => Some(error),
            _ => None,
        }
    }
}

impl fmt::Display for Rejection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.certificate() {
            Some(CertificateError::Other(fault)) => write!(f, "the certificate {fault}"),
            Some(CertificateError::UnknownIssuer) => write!(f, "the certificate {}", Fault::Untrusted),
            Some(CertificateError::BadSignature) => f.write_str("the certificate's key did not sign it"),
            Some(CertificateError::BadEncoding) => f.write_str("the certificate cannot be read"),
            Some(other) => write!(f, "the certificate is refused: {other}"),
            None => self.0.fmt(f),
        }
    }
}

/// Each follows "the certificate".
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("expired at {0}")]
    Expired(String),
    #[error("is not valid until {0}")]
    Early(String),
    #[error("is not signed by anyone in the trust store")]
    Untrusted,
    #[error("is not signed by the trust store's authority of the same name")]
    Forged,
    #[error("is for {names}, and not for {wanted}")]
    Misnamed { names: String, wanted: String },
    #[error(
        "has no subject alternative name, and its common name (CN) does not count for an IP address; use a host \
         name, issue it for {0}, or leave ssl.endpoint.identification.algorithm empty"
    )]
    NoAddress(String),
    #[error("has a key usage that leaves out {0} authentication")]
    Purpose(&'static str),
    #[error("is signed with SHA-1, which is too weak unless {ALLOW_WEAK}=true")]
    Sha1,
    #[error("or its authority has a key of {0} bits, which is too weak unless {ALLOW_WEAK}=true")]
    WeakKey(u32),
    #[error("or its authority has a key of only {0} bits")]
    KeyBits(u32),
    #[error("is signed with {0}, which Ottla does not accept")]
    Algorithm(&'static str),
    #[error("is refused: {0}")]
    Other(&'static str),
    #[error("depends on an authority's, which {0}")]
    OfAuthority(Box<Self>),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::InvalidCertificate(match fault {
            // The peer is then told "unknown CA", which is what its operator needs.
            Fault::Untrusted => CertificateError::UnknownIssuer,
            other => CertificateError::Other(OtherError(Arc::new(other))),
        })
    }
}

impl Fault {
    /// The numbers are OpenSSL's `X509_V_ERR_*`.
    pub(super) fn of(context: &X509StoreContextRef, own: &X509Ref, role: Role<'_>) -> Self {
        let at_fault = context.current_cert().unwrap_or(own);
        let fault = match (context.error().as_raw(), role) {
            (2 | 18..=21, _) => return Self::Untrusted,
            (7, _) => Self::Forged,
            (9, _) => Self::Early(date(at_fault.not_before())),
            (10, _) => Self::Expired(date(at_fault.not_after())),
            (26, Role::Client) => Self::Purpose("client"),
            (26, _) => Self::Purpose("server"),
            (64, Role::Server(Some(name))) if own.subject_alt_names().is_none() => {
                Self::NoAddress(name.to_str().into())
            }
            (62 | 64, Role::Server(Some(name))) => {
                Self::Misnamed { names: names(own).join(", "), wanted: name.to_str().into() }
            }
            _ => Self::Other(context.error().error_string()),
        };
        if context.error_depth() == 0 { fault } else { Self::OfAuthority(fault.into()) }
    }
}

fn date(time: &Asn1TimeRef) -> String {
    let since = Asn1Time::from_unix(0).and_then(|epoch| epoch.diff(time)).ok();
    let seconds = since.and_then(|it| u64::try_from(i64::from(it.days) * 86_400 + i64::from(it.secs)).ok());
    let spell = |seconds| humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds));
    seconds.map_or(time.to_string(), |seconds| spell(seconds).to_string())
}

/// Its alternative names, or else its common name.
fn names(certificate: &X509Ref) -> Vec<String> {
    let spell = |name: &GeneralNameRef| match (name.dnsname(), name.ipaddress()) {
        (Some(host), _) => Some(host.escape_debug().to_string()),
        (_, Some(&[a, b, c, d])) => Some(IpAddr::from([a, b, c, d]).to_string()),
        (_, address) => Some(IpAddr::from(<[u8; 16]>::try_from(address?).ok()?).to_string()),
    };
    match certificate.subject_alt_names() {
        Some(names) => names.iter().filter_map(spell).collect(),
        None => {
            let common = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
            common.map(|name| name.data().as_slice().escape_ascii().to_string()).collect()
        }
    }
}
