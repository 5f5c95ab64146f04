//! The private folder through which the library finds keytabs and tickets.
//!
//! It takes one keytab and one collection of ticket caches for a whole process, by environment variables, and the
//! ZooKeeper client offers no other way. JAAS names any number, so they are gathered here.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bytes::Buf;
use ottla_settings::system_properties::SystemProperties;
use ottla_settings::text_file;
use parking_lot::Mutex;

use crate::KerberosError;

const MAX_MEBIBYTES: u64 = 16;
const KEYTAB_MAGIC: [u8; 2] = [5, 2];
/// The ZooKeeper client would hand the server a ticket that lets it act for us anywhere.
const BEFORE_KRB5_CONF: &str = "[libdefaults]\nforwardable = false\nenforce_ok_as_delegate = true\n";
/// Java asks for a host by the name that it was given.
const AFTER_KRB5_CONF: &str = "[libdefaults]\ndns_canonicalize_hostname = fallback\n";

static PLACES: OnceLock<Places> = OnceLock::new();
/// `None` until the first login, so that a program with no Kerberos makes no folder.
static FOLDER: Mutex<Option<Folder>> = Mutex::new(None);

struct Places {
    folder: PathBuf,
    /// `KRB5CCNAME`, as the program was given it.
    users_cache: Option<OsString>,
}

pub(crate) struct Folder {
    path: &'static Path,
    /// Keeps systemd's cleaning of /tmp away.
    _lock: File,
    keytabs: BTreeSet<PathBuf>,
    merged: Vec<u8>,
    /// The merged keytab, and the one before it, which a login may be opening. They have no names, so no key
    /// outlives the process.
    files: [Option<File>; 2],
    caches: Vec<PathBuf>,
}

/// Runs a program, which must not have started a thread yet, and removes its tickets afterwards.
pub fn with_private_credentials<T>(program: impl FnOnce() -> T) -> T {
    let folder = std::env::temp_dir().join(format!("ottla-kerberos-{}", uuid::Uuid::new_v4().simple()));
    let inside = |name: &str| folder.join(name).display().to_string();
    let named = SystemProperties::from_environment().get("java.security.krb5.conf").map(String::from);
    let config = named.or(std::env::var("KRB5_CONFIG").ok()).unwrap_or("/etc/krb5.conf".into());
    let users_cache = std::env::var_os("KRB5CCNAME");
    for (name, value) in [
        ("KRB5_CONFIG", format!("{}:{config}:{}", inside("before.conf"), inside("after.conf"))),
        ("KRB5_KTNAME", format!("FILE:{}", inside("keytab"))),
        ("KRB5_CLIENT_KTNAME", format!("FILE:{}", inside("keytab"))),
        ("KRB5CCNAME", format!("DIR:{}", folder.display())),
        ("KRB5RCACHEDIR", folder.display().to_string()),
    ] {
        // SAFETY: this is the first thing that `main` does, so no other thread reads the environment.
        #[expect(unsafe_code)]
        unsafe {
            std::env::set_var(name, value)
        };
    }
    PLACES.get_or_init(|| Places { folder, users_cache });
    let outcome = program();
    if let Some(folder) = &*FOLDER.lock() {
        // What stays is for this user alone, and expires.
        _ = fs::remove_dir_all(folder.path);
    }
    outcome
}

/// As Java finds it.
pub(crate) fn users_cache() -> String {
    let named = PLACES.get().and_then(|places| places.users_cache.as_ref());
    named.map_or_else(
        || format!("/tmp/krb5cc_{}", rustix::process::getuid().as_raw()),
        |name| name.to_string_lossy().into(),
    )
}

impl Folder {
    pub(crate) fn change(change: impl FnOnce(&mut Self) -> io::Result<()>) -> Result<(), KerberosError> {
        let path = &PLACES.get().expect("`main` calls with_private_credentials").folder;
        let mut folder = FOLDER.lock();
        let changed = match &mut *folder {
            Some(folder) => change(folder),
            None => Self::make(path).and_then(|made| change(folder.insert(made))),
        };
        changed.map_err(|cause| KerberosError::Folder { folder: path.clone(), cause: cause.to_string() })
    }

    fn make(path: &'static Path) -> io::Result<Self> {
        DirBuilder::new().mode(0o700).create(path)?;
        let lock = File::open(path)?;
        lock.lock_shared()?;
        fs::write(path.join("before.conf"), BEFORE_KRB5_CONF)?;
        fs::write(path.join("after.conf"), AFTER_KRB5_CONF)?;
        let (keytabs, merged, files, caches) = Default::default();
        Ok(Self { path, _lock: lock, keytabs, merged, files, caches })
    }

    /// All are read again, so that a key which was changed counts at once.
    pub(crate) fn add_keytab(&mut self, file: &Path) -> io::Result<()> {
        self.keytabs.insert(file.into());
        // One that cannot be read fails its own logins.
        let entries = self.keytabs.iter().filter_map(|file| keytab_entries(file).ok()).flatten();
        let merged: Vec<u8> = KEYTAB_MAGIC.into_iter().chain(entries).collect();
        if merged != self.merged {
            let mut copy = tempfile::tempfile_in(self.path)?;
            copy.write_all(&merged)?;
            symlink(format!("/proc/self/fd/{}", copy.as_raw_fd()), self.path.join("new"))?;
            fs::rename(self.path.join("new"), self.path.join("keytab"))?;
            self.files = [Some(copy), self.files[0].take()];
            self.merged = merged;
        }
        Ok(())
    }

    /// Calls `then` if it is new.
    pub(crate) fn add_cache(&mut self, file: &Path, then: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        if self.caches.iter().any(|known| known == file) {
            return Ok(());
        }
        symlink(std::path::absolute(file)?, self.path.join(format!("tkt-{}", self.caches.len())))?;
        self.caches.push(file.into());
        then()
    }

    /// Makes these tickets the ones of a caller that names no principal.
    pub(crate) fn make_default(&mut self, principal: &str) -> io::Result<()> {
        let mut caches = self.cache_files()?;
        let found = caches.find(|file| cache_owner(file).is_ok_and(|owner| owner == principal));
        let name = found.as_deref().and_then(Path::file_name).ok_or(io::ErrorKind::NotFound)?;
        fs::write(self.path.join("new"), format!("{}\n", name.display()))?;
        fs::rename(self.path.join("new"), self.path.join("primary"))
    }

    /// The library leaves one behind at each login that fails.
    pub(crate) fn remove_empty_caches(&mut self) -> io::Result<()> {
        let is_empty = |file: &PathBuf| file.symlink_metadata().is_ok_and(|found| found.len() == 0);
        self.cache_files()?.filter(is_empty).try_for_each(fs::remove_file)
    }

    fn cache_files(&self) -> io::Result<impl Iterator<Item = PathBuf>> {
        let all = fs::read_dir(self.path)?.flatten();
        Ok(all.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"tkt")).map(|it| it.path()))
    }
}

/// After its magic a keytab is a row of entries, each with its length. Deleted ones have a negative length.
pub(crate) fn keytab_entries(file: &Path) -> Result<Vec<u8>, KerberosError> {
    let unusable = |cause: String| KerberosError::Keytab { file: file.into(), cause };
    let bytes = text_file::read_bytes(file, MAX_MEBIBYTES).map_err(|error| unusable(error.to_string()))?;
    let entries = bytes.strip_prefix(&KEYTAB_MAGIC).ok_or_else(|| unusable("it is no keytab".into()))?;
    let mut rest = entries;
    while let Some(length) = rest.first_chunk().map(|it| i32::from_be_bytes(*it)).filter(|it| *it != 0) {
        rest =
            rest.get(4 + length.unsigned_abs() as usize..).ok_or_else(|| unusable("it is cut off".into()))?;
    }
    Ok(entries[..entries.len() - rest.len()].into())
}

/// The principal at the start of a ticket cache.
pub(crate) fn cache_owner(file: &Path) -> Result<String, KerberosError> {
    fn text(bytes: &mut &[u8]) -> Option<String> {
        let length = bytes.try_get_u32().ok()? as usize;
        String::from_utf8(bytes.split_off(..length)?.into()).ok()
    }
    fn owner(mut bytes: &[u8]) -> Option<String> {
        let header = match bytes.try_get_u16().ok()? {
            0x0503 => 0,
            0x0504 => bytes.try_get_u16().ok()?,
            _ => return None,
        };
        let _header_and_name_type = bytes.split_off(..usize::from(header) + 4)?;
        let (count, realm) = (bytes.try_get_u32().ok()?, text(&mut bytes)?);
        let parts: Option<Vec<_>> = (0..count).map(|_| text(&mut bytes)).collect();
        Some(format!("{}@{realm}", parts?.join("/")))
    }
    let unusable = |cause: String| KerberosError::Cache { file: file.into(), cause };
    let bytes = text_file::read_bytes(file, MAX_MEBIBYTES).map_err(|error| unusable(error.to_string()))?;
    owner(&bytes).ok_or_else(|| unusable("it holds no tickets".into()))
}
