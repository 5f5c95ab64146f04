//! Why a TLS handshake failed, in an operator's words.

use std::time::{Duration, UNIX_EPOCH};
use std::{fmt, io};

use tokio_rustls::rustls::pki_types::UnixTime;
use tokio_rustls::rustls::{CertificateError, Error};

/// How DER spells sha1WithRSAEncryption and ecdsa-with-SHA1.
const SHA1_SIGNATURES: [&[u8]; 2] =
    [b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x05", b"\x06\x07\x2a\x86\x48\xce\x3d\x04\x01"];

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
            Some(error) => write!(f, "the certificate {}", fault(error)),
            None => self.0.fmt(f),
        }
    }
}

fn fault(error: &CertificateError) -> String {
    use CertificateError::*;
    let date =
        |time: &UnixTime| humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.as_secs()));
    match error {
        ExpiredContext { not_after, .. } => format!("expired at {}", date(not_after)),
        Expired => "has expired".into(),
        NotValidYetContext { not_before, .. } => format!("is not valid until {}", date(not_before)),
        UnknownIssuer => "is not signed by anyone in the trust store".into(),
        BadSignature => "is not signed by the trust store's authority of the same name, or that one's key is \
                         too weak"
            .into(),
        NotValidForNameContext { expected, presented } if presented.is_empty() => format!(
            "has no subject alternative name, and its common name (CN) does not count; issue it for {}, or \
             leave ssl.endpoint.identification.algorithm empty",
            expected.to_str()
        ),
        NotValidForNameContext { expected, presented } => {
            let names: Vec<_> = presented.iter().map(|name| bare_name(name)).collect();
            format!("is for {}, and not for {}", names.join(", "), expected.to_str())
        }
        UnsupportedSignatureAlgorithmContext { signature_algorithm_id: id, .. }
            if SHA1_SIGNATURES.iter().any(|sha1| id.starts_with(sha1)) =>
        {
            "is signed with SHA-1, which Ottla does not accept; have it signed with SHA-256".into()
        }
        UnsupportedSignatureAlgorithmContext { .. } | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "is signed in a way that Ottla does not accept; it takes RSA and ECDSA with SHA-2, and Ed25519".into()
        }
        InvalidPurposeContext { required, .. } => format!("has an extended key usage that leaves out {required}"),
        Other(other) => match other.0.downcast_ref() {
            Some(webpki::Error::CaUsedAsEndEntity) => {
                "is marked as an authority's (CA:TRUE), as `openssl req -x509` marks a self-signed one; make it \
                 with -addext basicConstraints=CA:FALSE"
                    .into()
            }
            Some(webpki::Error::UnsupportedCertVersion) => "is X.509 version 1, and Ottla needs version 3".into(),
            _ => format!("is refused: {other}"),
        },
        other => format!("is refused: {other}"),
    }
}

/// The library gives `DnsName("a")` and `IpAddress(10.0.0.1)`.
fn bare_name(name: &str) -> &str {
    name.split_once('(').map_or(name, |(_, inside)| inside.trim_matches(['"', ')']))
}
