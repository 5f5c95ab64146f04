//! Keys and certificates, from the `ssl.*` keys.

use std::sync::Arc;

use ottla_wire::client::{CertificateDer, Identity, Tls};
use ottla_wire::secrets::keystore::{self, Store};
use ottla_zk_schema::session;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto, version};

use super::reader::Reader;
use super::value::{self, Expected};
use super::{ConfigError, NameRules};

#[derive(Clone, Debug)]
pub struct TlsSettings {
    pub server: Arc<ServerConfig>,
    pub name_rules: NameRules,
}

/// The `ssl.*` keys under the first of some prefixes that has each.
pub(super) struct TlsKeys<'r, 's> {
    pub reader: &'r mut Reader<'s>,
    pub prefixes: Vec<String>,
}

impl TlsKeys<'_, '_> {
    /// With the key as it was spelled.
    fn find(&mut self, name: &str) -> Option<(String, String)> {
        let keys = self.prefixes.iter().map(|prefix| format!("{prefix}ssl.{name}"));
        keys.filter_map(|key| self.reader.private(&key).map(|value| (key, value))).reduce(|first, _| first)
    }

    fn text(&mut self, name: &str) -> Option<String> {
        self.find(name).map(|(_, value)| value)
    }

    fn parsed<T>(
        &mut self,
        name: &str,
        default: &str,
        parse: impl Fn(&str) -> Result<T, Expected>,
    ) -> Result<T, ConfigError> {
        let (key, text) = self.find(name).unwrap_or((format!("ssl.{name}"), default.into()));
        parse(&text).map_err(|expected| self.reader.wrong(&key, expected))
    }

    /// A store's file or, under the `inline` keys, its PEM text. Its type is told from its contents.
    fn store(
        &mut self,
        store: &str,
        inline: &[&str],
        wants_key: bool,
    ) -> Result<Option<(String, Store)>, ConfigError> {
        self.find(&format!("{store}.type"));
        let password = self.text(&format!("{store}.password")).unwrap_or_default();
        let key_password = self.text("key.password").unwrap_or(password.clone());
        let (keys, texts): (Vec<_>, Vec<_>) =
            inline.iter().filter_map(|name| self.find(&format!("{store}.{name}"))).unzip();
        let (key, bytes) = match (self.find(&format!("{store}.location")), keys.into_iter().next()) {
            (Some((key, file)), _) => {
                let read = keystore::read_file(&file);
                let bytes = read
                    .map_err(|error| self.reader.unusable(&key, format!("{file} cannot be read: {error}")))?;
                (key, bytes)
            }
            (None, Some(key)) => (key, texts.concat().into()),
            (None, None) => return Ok(None),
        };
        let opened = keystore::open(&bytes, &password, wants_key.then_some(&key_password));
        opened.map(|store| Some((key.clone(), store))).map_err(|error| self.reader.unusable(&key, error))
    }

    fn identity(&mut self) -> Result<Option<(String, Identity)>, ConfigError> {
        let Some((key, store)) = self.store("keystore", &["key", "certificate.chain"], true)? else {
            return Ok(None);
        };
        let identity = store
            .identity
            .ok_or_else(|| self.reader.unusable(&key, "it holds no key with its certificate"))?;
        Ok(Some((key, identity)))
    }

    fn trusted(&mut self) -> Result<Option<Vec<CertificateDer<'static>>>, ConfigError> {
        match self.store("truststore", &["certificates"], false)? {
            Some((key, store)) if store.certificates.is_empty() => {
                Err(self.reader.unusable(&key, "it holds no certificate"))
            }
            found => Ok(found.map(|(_, store)| store.certificates)),
        }
    }

    fn trusted_or_the_systems(&mut self) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
        Ok(self.trusted()?.unwrap_or_else(keystore::system_authorities))
    }

    /// For a listener. One with SASL asks for certificates only under its own prefix, as in Kafka.
    pub fn server(&mut self, has_sasl: bool) -> Result<TlsSettings, ConfigError> {
        let missing =
            |key: &str, why: &str| ConfigError::Missing { key: key.into(), expected: Expected(why.into()) };
        let (key, (chain, own_key)) = self
            .identity()?
            .ok_or_else(|| missing("ssl.keystore.location", "the broker's key and certificate, for TLS"))?;
        let versions = self.parsed("enabled.protocols", "TLSv1.2,TLSv1.3", |text| {
            let known = [("TLSv1.2", &version::TLS12), ("TLSv1.3", &version::TLS13)];
            let chosen: Vec<_> =
                value::list(text).filter_map(|name| value::choice(name, &known).ok()).collect();
            if chosen.is_empty() { Err(Expected("TLSv1.2 or TLSv1.3 among them".into())) } else { Ok(chosen) }
        })?;
        let choices = [("none", None), ("requested", Some(false)), ("required", Some(true))];
        let applies =
            !has_sasl || self.find("client.auth").is_some_and(|(key, _)| key.starts_with("listener."));
        let required =
            self.parsed("client.auth", "none", |text| value::choice(&text.to_lowercase(), &choices))?;

        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let verifier = match (required.filter(|_| applies), self.trusted()?) {
            (None, _) => WebPkiClientVerifier::no_client_auth(),
            // Java would take the public authorities, and so let in anyone who has bought a certificate.
            (Some(_), None) => {
                return Err(missing("ssl.truststore.location", "those who may vouch for clients"));
            }
            (Some(required), Some(trusted)) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(trusted);
                let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
                let built = if required { builder } else { builder.allow_unauthenticated() }.build();
                built.map_err(|error| self.reader.unusable("ssl.truststore.location", error))?
            }
        };
        let server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, own_key))
            .map_err(|error| self.reader.unusable(&key, error))?;
        let name_rules = self.parsed("principal.mapping.rules", "DEFAULT", NameRules::parse)?;
        Ok(TlsSettings { server: server.into(), name_rules })
    }

    /// For reaching the same listener of another broker.
    pub fn client(&mut self) -> Result<Tls, ConfigError> {
        let checks_name = self.text("endpoint.identification.algorithm").is_none_or(|name| !name.is_empty());
        let (trusted, identity) =
            (self.trusted_or_the_systems()?, self.identity()?.map(|(_, identity)| identity));
        Tls::new(trusted, identity, checks_name)
            .map_err(|error| self.reader.unusable("ssl.truststore.location", error))
    }

    pub fn zookeeper(&mut self) -> Result<session::Tls, ConfigError> {
        let pem = |(_, (chain, key)): (String, Identity)| {
            (keystore::certificates_pem(&chain), keystore::key_pem(&key))
        };
        let authorities = keystore::certificates_pem(&self.trusted_or_the_systems()?);
        Ok(session::Tls { authorities, identity: self.identity()?.map(pem) })
    }
}
