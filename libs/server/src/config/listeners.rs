//! What the keys of a listener say, whichever program listens.

use ottla_operations::Address;
use ottla_zk_schema::brokers::SecurityProtocol;

use super::tls::TlsKeys;
use super::value::{self, Expected};
use super::{ConfigError, Reader};

/// A listener's name in upper case, and an address.
pub type Named = (String, Address);

pub fn parse_list(text: &str) -> Result<Vec<Named>, Expected> {
    let mut parsed: Vec<Named> = Vec::new();
    for item in value::list(text) {
        let (name, address) = item
            .split_once("://")
            .and_then(|(name, address)| Some((name.to_ascii_uppercase(), Address::parse(address)?)))
            .ok_or_else(|| Expected("NAME://host:port, with commas between several".into()))?;
        if parsed.iter().any(|(other, _)| *other == name) {
            return Err(Expected(format!("one listener named {name}, not two")));
        }
        parsed.push((name, address));
    }
    if parsed.is_empty() { Err(Expected("at least one listener".into())) } else { Ok(parsed) }
}

pub fn protocol(reader: &mut Reader, listener: &str) -> Result<SecurityProtocol, ConfigError> {
    let protocols = reader.text("listener.security.protocol.map")?.unwrap_or_default().to_ascii_uppercase();
    let mut mapped = value::list(&protocols).filter_map(|pair| pair.split_once(':'));
    let protocol = mapped.find(|(name, _)| name.trim() == listener).map_or(listener, |(_, to)| to.trim());
    protocol.parse().map_err(|_| {
        let expected = format!(
            "{listener} to be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL, by name or by listener.security.protocol.map"
        );
        reader.wrong("listeners", Expected(expected))
    })
}

pub fn tls_keys<'r, 's>(reader: &'r mut Reader<'s>, listener: &str) -> TlsKeys<'r, 's> {
    TlsKeys { reader, prefixes: vec![format!("listener.name.{}.", listener.to_lowercase()), String::new()] }
}

/// What is advertised for a listener on every interface.
pub fn own_host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
