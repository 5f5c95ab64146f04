//! Keys and certificates, from the `ssl.*` keys.

use std::path::Path;
use std::sync::Arc;

use ottla_client::{Tls, Trust};
use ottla_settings::own_key;
use ottla_settings::ssl::{ALLOW_WEAK, Ssl, SslError};
use ottla_zk_schema::session;
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::sign::SingleCertAndKey;
use tokio_rustls::rustls::{
    ServerConfig, SignatureAlgorithm, SupportedCipherSuite, SupportedProtocolVersion, version,
};

use super::reader::Reader;
use super::value::{self, Expected};
use super::{ConfigError, NameRules, TlsSettings};
use crate::Live;
use crate::certificates::Stores;

/// Java's own trust store, which stands in where Kafka is given none.
const JAVA_TRUST_STORE: &str = "javax.net.ssl.trustStore";

/// The `ssl.*` keys under the first of some prefixes that has each.
pub struct TlsKeys<'r, 's> {
    pub reader: &'r mut Reader<'s>,
    pub prefixes: Vec<String>,
}

impl TlsKeys<'_, '_> {
    /// With the key as it was spelled.
    fn find(&mut self, name: &str) -> Option<(String, String)> {
        self.reader.first_of(&self.prefixes, name)
    }

    fn parsed<T>(
        &mut self,
        name: &str,
        default: &str,
        parse: impl Fn(&str) -> Result<T, Expected>,
    ) -> Result<T, ConfigError> {
        let (key, text) = self.find(name).unwrap_or((name.into(), default.into()));
        parse(&text).map_err(|expected| self.reader.wrong(&key, expected))
    }

    /// `property` names the system property that stands in for a missing key.
    fn stores(&mut self, property: impl Fn(&str) -> Option<String>) -> Result<Ssl, ConfigError> {
        let read = Ssl::read(self.reader.boolean(ALLOW_WEAK, false)?, |name| {
            self.find(name).or_else(|| {
                let property = property(name)?;
                Some((format!("-D{property}"), self.reader.system.get(&property)?.into()))
            })
        });
        read.map_err(|SslError { key, problem }| self.reader.unusable(&key, problem))
    }

    /// Like Java, it passes over a trust store of Java's that is not there.
    fn listeners_stores(&mut self, needs_trust: bool) -> Result<Ssl, ConfigError> {
        let own = self.find("ssl.truststore.location").or(self.find("ssl.truststore.certificates"));
        let takes_javas = needs_trust
            && own.is_none()
            && self.reader.system.get(JAVA_TRUST_STORE).is_some_and(|file| Path::new(file).is_file());
        self.stores(|name| match name {
            "ssl.truststore.location" if takes_javas => Some(JAVA_TRUST_STORE.into()),
            "ssl.truststore.password" if takes_javas => Some(format!("{JAVA_TRUST_STORE}Password")),
            _ => None,
        })
    }

    /// For a listener. One with SASL asks for certificates only under its own prefix, as in Kafka.
    pub fn server(&mut self, has_sasl: bool) -> Result<TlsSettings, ConfigError> {
        let missing =
            |key: &str, why: &str| ConfigError::Missing { key: key.into(), expected: Expected(why.into()) };
        let choices = [("none", None), ("requested", Some(false)), ("required", Some(true))];
        let applies =
            !has_sasl || self.find("ssl.client.auth").is_some_and(|(key, _)| key.starts_with("listener."));
        let required =
            self.parsed("ssl.client.auth", "none", |text| value::choice(&text.to_lowercase(), &choices))?;
        let required = required.filter(|_| applies);
        let Ssl { identity, trusted, allows_weak, .. } = self.listeners_stores(required.is_some())?;
        let identity = identity
            .ok_or_else(|| missing("ssl.keystore.location", "the broker's key and certificate, for TLS"))?;
        let own = own_key::load(&identity, allows_weak)
            .map_err(|error| self.reader.unusable("ssl.keystore.location", error))?;
        let versions = self.versions()?;

        let provider = Arc::new(self.provider(&versions, own.key.algorithm()));
        let verifier = match (required, trusted.clone()) {
            (None, _) => WebPkiClientVerifier::no_client_auth(),
            // Java would take the public authorities, and so let in anyone who has bought a certificate.
            (Some(_), None) => {
                return Err(missing("ssl.truststore.location", "those who may vouch for clients"));
            }
            (Some(required), Some(trusted)) => Trust::new(trusted, allows_weak)
                .and_then(|trust| trust.in_clients(required))
                .map_err(|error| self.reader.unusable("ssl.truststore.location", error))?,
        };
        // A version that is left with no suite must not be offered.
        let has_suite = |version: &&_| provider.cipher_suites.iter().any(|suite| suite.version() == *version);
        let versions: Vec<_> = versions.into_iter().filter(has_suite).collect();
        let server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .map_err(|error| self.reader.unusable("ssl.enabled.protocols", error))?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(own)));
        let name_rules = self.parsed("ssl.principal.mapping.rules", "DEFAULT", NameRules::parse)?;
        let given = self.find("ssl.keystore.location").or(self.find("ssl.keystore.key"));
        let stores = Stores {
            server: server.into(),
            key: given.map(|(key, _)| key).unwrap_or_default(),
            chain: identity.0,
            trusted: trusted.unwrap_or_default(),
            may_change_subject: self.parsed("ssl.allow.dn.changes", "false", value::boolean)?,
            may_drop_names: self.parsed("ssl.allow.san.changes", "false", value::boolean)?,
        };
        Ok(TlsSettings { stores: Live::new(stores), name_rules })
    }

    fn versions(&mut self) -> Result<Vec<&'static SupportedProtocolVersion>, ConfigError> {
        const KEY: &str = "ssl.enabled.protocols";
        let known = [("TLSv1.2", &version::TLS12), ("TLSv1.3", &version::TLS13)];
        if let Some((key, text)) = self.find(KEY)
            && value::list(&text).any(|name| value::choice(name, &known).is_err())
        {
            self.reader.warn(&key, "is honoured in part: a client needs TLS 1.2 or 1.3");
        }
        self.parsed(KEY, "TLSv1.2,TLSv1.3", |text| {
            let chosen: Vec<_> =
                value::list(text).filter_map(|name| value::choice(name, &known).ok()).collect();
            if chosen.is_empty() { Err(Expected("TLSv1.2 or TLSv1.3 among them".into())) } else { Ok(chosen) }
        })
    }

    /// With those of `ssl.cipher.suites` that rustls has.
    fn provider(
        &mut self,
        versions: &[&SupportedProtocolVersion],
        algorithm: SignatureAlgorithm,
    ) -> CryptoProvider {
        let mut provider = aws_lc_rs::default_provider();
        let Some((key, names)) = self.find("ssl.cipher.suites").filter(|(_, names)| !names.is_empty()) else {
            return provider;
        };
        let is_named = |suite: &SupportedCipherSuite| {
            let own_name = suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_");
            value::list(&names).any(|name| name == own_name)
                && versions.contains(&suite.version())
                && suite.usable_for_signature_algorithm(algorithm)
        };
        if provider.cipher_suites.iter().any(is_named) {
            provider.cipher_suites.retain(is_named);
        } else {
            let loss = "is not honoured: Ottla has none of them for this key, and offers its own, which are \
                        ECDHE with AES-GCM or ChaCha20";
            self.reader.warn(&key, loss);
        }
        provider
    }

    /// For reaching the same listener of another broker.
    pub fn client(&mut self) -> Result<Tls, ConfigError> {
        Tls::new(self.listeners_stores(true)?)
            .map_err(|error| self.reader.unusable("ssl.truststore.location", error))
    }

    pub fn zookeeper(&mut self) -> Result<session::Tls, ConfigError> {
        let ssl = self.stores(|name| Some(format!("zookeeper.{}", name.replace("store.", "Store."))))?;
        if !ssl.checks_host_name {
            let key = "zookeeper.ssl.endpoint.identification.algorithm";
            self.reader.warn(key, "is not honoured: ZooKeeper's host name is always checked");
        }
        Ok(session::Tls { authorities: ssl.authorities_pem(), identity: ssl.identity_pem() })
    }
}
