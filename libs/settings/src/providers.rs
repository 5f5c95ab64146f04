//! `config.providers`: placeholders such as `${file:/etc/kafka/secrets:password}`, which keep secrets out of a file.
//!
//! Kafka leaves a placeholder that it cannot fill as it is, and so takes it for the password. Here that is an error.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use crate::{properties, text_file};

/// The keys that declare providers all start so.
pub const KEY: &str = "config.providers";
const PACKAGE: &str = "org.apache.kafka.common.config.provider.";
const MAX_FILE_MEBIBYTES: u64 = 1;
/// For all placeholders together, as many may name one large value.
const MAX_FILLED_MEBIBYTES: usize = 16;

/// A provider's name, perhaps a path, and a key.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([^}:$]*):(?:([^}:]*):)?([^}]*)\}").expect("a valid pattern"));

/// The text holds no value that a provider gave.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key} cannot be used: {problem}")]
pub struct ProviderError {
    pub key: String,
    pub problem: String,
}

enum Provider {
    /// Each with the folders that it may read in. None means any.
    File(Vec<PathBuf>),
    Directory(Vec<PathBuf>),
    Environment(Regex),
}

pub struct Providers {
    by_name: BTreeMap<String, Provider>,
    /// By path, so that each is read once.
    files: BTreeMap<PathBuf, BTreeMap<String, String>>,
    filled_bytes: usize,
}

impl Providers {
    /// `get` gives the value of a key as it was written.
    pub fn declared<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Result<Self, ProviderError> {
        let by_name = list(get(KEY)).map(|name| Ok((name.to_owned(), Provider::declared(name, &get)?)));
        Ok(Self { by_name: by_name.collect::<Result<_, _>>()?, files: BTreeMap::new(), filled_bytes: 0 })
    }

    /// The value of `key` with its placeholders filled. One that names no declared provider is plain text.
    pub fn fill(&mut self, key: &str, value: &str) -> Result<String, ProviderError> {
        if self.by_name.is_empty() {
            return Ok(properties::trim(value).into());
        }
        let (mut filled, mut done) = (String::new(), 0);
        for found in PLACEHOLDER.captures_iter(value) {
            if !self.by_name.contains_key(&found[1]) {
                continue;
            }
            let (whole, path) = (found.get_match(), found.get(2).map_or("", |path| path.as_str()));
            let given = self.look_up(&found[1], path, &found[3]).map_err(|cause| ProviderError {
                key: key.into(),
                problem: format!("{:.200} has no value: {cause}", whole.as_str()),
            })?;
            filled.extend([&value[done..whole.start()], &given]);
            done = whole.end();
        }
        filled += &value[done..];
        Ok(properties::trim(&filled).into())
    }

    fn look_up(&mut self, provider: &str, path: &str, name: &str) -> Result<String, String> {
        let value = match &self.by_name[provider] {
            Provider::File(allowed) => {
                let file = match self.files.entry(within(allowed, path)?) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        let all = properties::parse(&read(new.key())?).map_err(|cause| cause.to_string())?;
                        new.insert(all.into_iter().map(|it| (it.key, it.value)).collect())
                    }
                };
                file.get(name).cloned().ok_or("the file has no such key")?
            }
            Provider::Directory(_) if name.contains('/') => return Err("a file's name has no slash".into()),
            Provider::Directory(allowed) => read(&within(allowed, path)?.join(name))?,
            Provider::Environment(_) if !path.is_empty() => return Err("a variable has no path".into()),
            Provider::Environment(allowed) if !allowed.is_match(name) => {
                return Err("allowlist.pattern does not take that variable".into());
            }
            Provider::Environment(_) => {
                std::env::var(name).map_err(|_| "the variable is not set, or not UTF-8")?
            }
        };
        self.filled_bytes += value.len();
        if self.filled_bytes > MAX_FILLED_MEBIBYTES << 20 {
            return Err(format!("placeholders may stand for {MAX_FILLED_MEBIBYTES} MiB in all"));
        }
        Ok(value)
    }
}

impl Provider {
    fn declared<'a>(name: &str, get: impl Fn(&str) -> Option<&'a str>) -> Result<Self, ProviderError> {
        let key = |ending: &str| format!("{KEY}.{name}.{ending}");
        let wrong = |key: String, problem: String| ProviderError { key, problem };
        let Some(class) = get(&key("class")) else {
            return Err(wrong(KEY.into(), format!("it names {name}, and {} is not set", key("class"))));
        };
        let folders = || {
            let key = key("param.allowed.paths");
            let folders: Vec<PathBuf> = list(get(&key)).map(tidy).collect();
            match folders.iter().all(|folder| folder.is_absolute()) {
                true => Ok(folders),
                false => Err(wrong(key, "each path must start with a slash".into())),
            }
        };
        match class.strip_prefix(PACKAGE) {
            Some("FileConfigProvider") => folders().map(Self::File),
            Some("DirectoryConfigProvider") => folders().map(Self::Directory),
            Some("EnvVarConfigProvider") => {
                let key = key("param.allowlist.pattern");
                let pattern = Regex::new(&format!("^(?:{})$", get(&key).unwrap_or(".*")));
                pattern.map(Self::Environment).map_err(|_| wrong(key, "it is no regular expression".into()))
            }
            _ => Err(wrong(
                key("class"),
                format!(
                    "Ottla runs no Java classes, and knows only FileConfigProvider, DirectoryConfigProvider and \
                     EnvVarConfigProvider, each after {PACKAGE}"
                ),
            )),
        }
    }
}

fn list(text: Option<&str>) -> impl Iterator<Item = &str> {
    text.unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn read(file: &Path) -> Result<String, String> {
    text_file::read(file, MAX_FILE_MEBIBYTES).map_err(|cause| cause.to_string())
}

fn within(allowed: &[PathBuf], path: &str) -> Result<PathBuf, &'static str> {
    match path {
        "" => Err("it needs a path, between two colons"),
        _ if allowed.is_empty() => Ok(path.into()),
        _ => Some(tidy(path))
            .filter(|path| allowed.iter().any(|folder| path.starts_with(folder)))
            .ok_or("the path is outside allowed.paths"),
    }
}

/// Takes out each `..` by its spelling. Links are not followed, since a mounted secret is one.
fn tidy(path: &str) -> PathBuf {
    let mut tidied = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::ParentDir => _ = tidied.pop(),
            _ => tidied.push(part),
        }
    }
    tidied
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `@` stands for a folder with the files `secrets` and `in/token`.
    fn fill(more: &[(&str, &str)], value: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("in")).unwrap();
        std::fs::write(folder.path().join("secrets"), "\u{feff}a = hush-é\r\nb:c=${f:@/secrets:a}\r\n")
            .unwrap();
        std::fs::write(folder.path().join("in/token"), "hush\n").unwrap();
        std::fs::write(folder.path().join("in/large"), "h".repeat(1 << 20)).unwrap();
        let place = |text: &str| text.replace('@', folder.path().to_str().unwrap());
        let mut keys = BTreeMap::from([(KEY.to_owned(), "f, d,e".to_owned())]);
        for (name, kind) in [("f", "File"), ("d", "Directory"), ("e", "EnvVar")] {
            keys.insert(format!("{KEY}.{name}.class"), format!("{PACKAGE}{kind}ConfigProvider"));
        }
        keys.extend(more.iter().map(|(key, value)| (format!("{KEY}{key}"), place(value))));
        let providers = Providers::declared(|key| keys.get(key).map(String::as_str));
        providers.and_then(|mut it| it.fill("k", &place(value))).unwrap_or_else(|error| error.to_string())
    }

    #[test]
    fn each_placeholder_is_filled_once_and_other_text_stays() {
        let path = std::env::var("PATH").unwrap();
        for (written, value) in [
            ("x=\"${f:@/secrets:a}\" ${f:@/secrets:a};", "x=\"hush-é\" hush-é;"),
            ("${f:@/secrets:b}", "c=${f:@/secrets:a}"),
            ("${d:@/in:token}", "hush"),
            ("${e:PATH}", &path),
            ("${a} ${other:b} ${e:PATH", "${a} ${other:b} ${e:PATH"),
        ] {
            assert_eq!(fill(&[], written), value);
        }
        assert_eq!(fill(&[(".d.param.allowed.paths", "/nowhere, @/in")], "${d:@/x/../in:token}"), "hush");
    }

    #[test]
    fn a_placeholder_is_never_taken_for_its_value() {
        let inside = [(".f.param.allowed.paths", "@/in"), (".d.param.allowed.paths", "@/in")];
        for (more, written, cause) in [
            (&[][..], "${f:@/secrets:z}", "no such key"),
            (&[], "${f:@/gone:a}", "No such file"),
            (&[], "${f:a}", "needs a path"),
            (&[], "${e:OTTLA_NO_SUCH_VARIABLE}", "not set"),
            (&[], "${e:x:PATH}", "no path"),
            (&[], &"${d:@/in:large}".repeat(17), "16 MiB in all"),
            (&inside, "${f:@/in/../secrets:a}", "outside allowed.paths"),
            (&inside, "${d:@/in:../secrets}", "no slash"),
            (&[(".f.param.allowed.paths", "in")], "", "start with a slash"),
            (&[(".e.param.allowlist.pattern", "PAT")], "${e:PATH}", "allowlist.pattern does not"),
            (&[(".e.class", "io.example.Vault")], "", "config.providers.e.class cannot be used"),
            (&[("", "vault")], "", "config.providers.vault.class is not set"),
        ] {
            let said = fill(more, written);
            assert!(said.contains(cause) && !said.contains("hush"), "{said:.300}");
        }
    }
}
