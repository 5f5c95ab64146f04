//! A principal with its keytab or ticket cache, as `Krb5LoginModule` is given them.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use libgssapi::credential::{Cred, CredUsage};
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_KRB5_PRINCIPAL, OidSet};
use ottla_settings::jaas::Entry;

use crate::folder::{self, Folder};
use crate::{KerberosError, reason};

/// The pause before an expired cache is looked at again, as someone may have filled it anew.
const EXPIRED_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    /// The library gets new tickets with it when the old ones are half spent.
    Keytab {
        file: PathBuf,
        principal: String,
    },
    Cache {
        file: PathBuf,
        principal: Option<String>,
        kinit: String,
    },
}

pub fn is_kerberos(entry: &Entry) -> bool {
    entry.module.ends_with("Krb5LoginModule")
}

impl Identity {
    /// No file is read yet. `kinit` is `sasl.kerberos.kinit.cmd`, and the error is what the entry needs.
    pub fn of(entry: &Entry, kinit: Option<String>) -> Result<Self, &'static str> {
        let option = |name: &str| entry.options.get(name).cloned();
        let is_on = |name: &str| option(name).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let path = |name: &str| {
            PathBuf::from(["FILE:", "file:"].iter().find_map(|kind| name.strip_prefix(kind)).unwrap_or(name))
        };
        if is_on("useKeyTab") {
            let given = option("keyTab").zip(option("principal").filter(|name| name != "*"));
            let (file, principal) = given.ok_or("useKeyTab=true needs a keyTab and a principal")?;
            return Ok(Self::Keytab { file: path(&file), principal });
        } else if !is_on("useTicketCache") {
            return Err("Krb5LoginModule needs useKeyTab=true or useTicketCache=true");
        }
        let name = option("ticketCache").unwrap_or_else(folder::users_cache);
        if ["KEYRING:", "KCM:", "DIR:", "API:"].iter().any(|kind| name.starts_with(kind)) {
            return Err("as in Java, the ticket cache must be a file; name one in ticketCache or KRB5CCNAME");
        }
        let kinit = kinit.unwrap_or("kinit".into());
        Ok(Self::Cache { file: path(&name), principal: option("principal"), kinit })
    }

    /// The credential and its principal's whole name. To initiate may mean waiting for the KDC.
    pub(crate) fn acquire(&self, usage: CredUsage) -> Result<(Cred, String), KerberosError> {
        match self {
            Self::Keytab { file, principal } => {
                folder::keytab_entries(file)?;
                Folder::change(|folder| folder.add_keytab(file))?;
                let principal = whole_name(principal)?;
                let no_key = |_| KerberosError::NoKey { file: file.clone(), principal: principal.clone() };
                let key = acquire(&principal, CredUsage::Accept).map_err(no_key)?;
                if matches!(usage, CredUsage::Accept) {
                    return Ok((key, principal));
                }
                let tickets = acquire(&principal, usage);
                if tickets.is_err() {
                    Folder::change(Folder::remove_empty_caches)?;
                }
                Ok((tickets?, principal))
            }
            Self::Cache { file, principal, kinit } => {
                let owner = folder::cache_owner(file)?;
                let unusable = |cause: String| KerberosError::Cache { file: file.clone(), cause };
                let renew = || {
                    let (file, kinit) = (file.clone(), kinit.clone());
                    std::thread::Builder::new().spawn(move || keep_renewing(&file, &kinit)).map(drop)
                };
                Folder::change(|folder| folder.add_cache(file, renew))?;
                if let Some(wanted) =
                    principal.as_deref().map(whole_name).transpose()?.filter(|it| *it != owner)
                {
                    return Err(unusable(format!("it is that of {owner}, and not of {wanted}")));
                }
                let tickets = acquire(&owner, usage)?;
                lifetime(&tickets).ok_or_else(|| unusable("its ticket has expired".into()))?;
                Ok((tickets, owner))
            }
        }
    }
}

/// With the default realm, if it names none.
pub(crate) fn whole_name(principal: &str) -> Result<String, KerberosError> {
    let whole = Name::new(principal.as_bytes(), Some(GSS_NT_KRB5_PRINCIPAL))
        .and_then(|name| name.canonicalize(Some(GSS_MECH_KRB5))?.display_name());
    whole.map(|name| String::from_utf8_lossy(&name).into()).map_err(|error| failed(principal, error))
}

fn acquire(principal: &str, usage: CredUsage) -> Result<Cred, KerberosError> {
    Name::new(principal.as_bytes(), Some(GSS_NT_KRB5_PRINCIPAL))
        .and_then(|name| Cred::acquire(Some(&name), None, usage, Some(&OidSet::singleton(GSS_MECH_KRB5)?)))
        .map_err(|error| failed(principal, error))
}

fn failed(principal: &str, error: libgssapi::error::Error) -> KerberosError {
    KerberosError::Login { principal: principal.into(), cause: reason(error) }
}

fn lifetime(tickets: &Cred) -> Option<Duration> {
    tickets.lifetime().ok().filter(|left| !left.is_zero())
}

/// GSSAPI cannot renew a ticket, so this runs `kinit -R`, as Kafka does.
fn keep_renewing(file: &Path, kinit: &str) {
    loop {
        let tickets = folder::cache_owner(file).and_then(|owner| acquire(&owner, CredUsage::Initiate));
        let Some(left) = tickets.ok().as_ref().and_then(lifetime) else {
            std::thread::sleep(EXPIRED_PAUSE);
            continue;
        };
        std::thread::sleep(left / 2);
        let cause = match Command::new(kinit).args(["-R", "-c"]).arg(file).stdin(Stdio::null()).output() {
            Ok(output) if output.status.success() => continue,
            Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            Err(error) => format!("{kinit}: {error}"),
        };
        tracing::warn!(
            "the ticket in {} ends in {:?} and was not renewed: {cause}",
            file.display(),
            left / 2
        );
    }
}
