//! The name by which ACLs know the holder of a certificate.

use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Decode, Encode, Tag, Tagged};

use crate::config::NameRules;

pub const ANONYMOUS: &str = "User:ANONYMOUS";

/// The attributes that RFC 2253, and so Java, spells by name.
const NAMES: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// The error is for the log.
pub fn principal_of_certificate(der: &[u8], rules: &NameRules) -> Result<String, String> {
    let certificate =
        Certificate::from_der(der).map_err(|error| format!("its certificate cannot be read: {error}"))?;
    let parts = certificate.tbs_certificate().subject().iter_rdn();
    let mut parts: Vec<_> = parts.map(|part| part.iter().map(spell).collect::<Vec<_>>().join("+")).collect();
    parts.reverse();
    let subject = parts.join(",");
    let name =
        rules.apply(&subject).ok_or(format!("no rule of ssl.principal.mapping.rules fits {subject:?}"))?;
    Ok(format!("User:{name}"))
}

/// Exactly as Java does, since existing ACLs hold its spelling.
fn spell(AttributeTypeAndValue { oid, value }: &AttributeTypeAndValue) -> String {
    let oid = oid.to_string();
    let name = NAMES.iter().find(|(known, _)| *known == oid).map(|(_, name)| *name);
    let text = match value.tag() {
        Tag::BmpString => {
            let units: Vec<u16> =
                value.value().as_chunks().0.iter().copied().map(u16::from_be_bytes).collect();
            String::from_utf16(&units).ok()
        }
        Tag::TeletexString => Some(value.value().iter().copied().map(char::from).collect()),
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String => {
            String::from_utf8(value.value().into()).ok()
        }
        _ => None,
    };
    let Some((name, text)) = name.zip(text) else {
        return format!("{}=#{}", name.unwrap_or(&oid), hex::encode(value.to_der().unwrap_or_default()));
    };
    let inner = text.len() - text.trim_start_matches(' ').len()..text.trim_end_matches(' ').len();
    let mut spelled = format!("{name}=");
    for (at, c) in text.char_indices() {
        if ",=+<>#;\"\\".contains(c) || !inner.contains(&at) {
            spelled.push('\\');
        }
        spelled.push(c);
    }
    spelled
}
