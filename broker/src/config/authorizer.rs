//! Whether ACLs are enforced, and on whom.

use std::collections::BTreeSet;

use super::ConfigError;
use super::reader::Reader;

const KEY: &str = "authorizer.class.name";
/// Kafka's own, which keep their ACLs in the same znodes.
const CLASSES: [&str; 2] =
    ["kafka.security.authorizer.AclAuthorizer", "kafka.security.auth.SimpleAclAuthorizer"];

#[derive(Clone, Debug)]
pub struct AuthorizerSettings {
    pub super_users: BTreeSet<String>,
    /// Whether a resource that no ACL names is open to all.
    pub allow_without_acls: bool,
}

pub(super) fn read(reader: &mut Reader) -> Result<Option<AuthorizerSettings>, ConfigError> {
    match reader.text(KEY)? {
        None => return Ok(None),
        Some(class) if CLASSES.contains(&class.as_str()) => {}
        Some(_) => {
            return Err(reader.refused(KEY, "only kafka.security.authorizer.AclAuthorizer is built in"));
        }
    }
    let users = reader.private("super.users").unwrap_or_default();
    let super_users: BTreeSet<String> = users
        .split(';')
        .map(ottla_settings::properties::trim)
        .filter(|it| !it.is_empty())
        .map(Into::into)
        .collect();
    if super_users.iter().any(|user| !user.contains(':')) {
        return Err(
            reader.wrong("super.users", super::Expected("User:NAME, with semicolons between several".into()))
        );
    }
    Ok(Some(AuthorizerSettings {
        super_users,
        allow_without_acls: reader.boolean("allow.everyone.if.no.acl.found", false)?,
    }))
}
