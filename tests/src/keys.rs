//! Key stores, made by Java's own tool as an operator would make them.

use std::path::PathBuf;
use std::process::Command;

use crate::{Scratch, run};

/// In every password, so that one search finds a leak.
pub const SECRET: &str = "hush-hush";

/// `own.p12` and `own.jks` hold one self-signed key for 127.0.0.1, `own.pem` its certificate, and `other.p12`
/// another key, whose subject is hard to spell.
pub struct KeyStores(Scratch);

impl KeyStores {
    pub fn make() -> Self {
        let folder = Scratch::new("keys");
        let keytool = |arguments: &str, more: &[&str]| {
            let mut keytool = Command::new("keytool");
            keytool.current_dir(folder.path()).arg("-J-XX:TieredStopAtLevel=1");
            run(keytool.args(arguments.split_whitespace()).args(more), "").success();
        };
        let new = format!("-genkeypair -keyalg EC -alias a -ext san=ip:127.0.0.1 -storepass {SECRET}");
        keytool(&new, &["-keystore", "own.p12", "-dname", "CN=test"]);
        keytool(
            &new,
            &["-keystore", "other.p12", "-dname", r"CN=Ann\, B\=C, OU=a+OU=b, EMAILADDRESS=a@b, C=DE"],
        );
        keytool(
            &format!("-exportcert -rfc -alias a -file own.pem -keystore own.p12 -storepass {SECRET}"),
            &[],
        );
        let to_jks = format!(
            "-importkeystore -srckeystore own.p12 -srcstorepass {SECRET} -srcalias a -destkeystore own.jks \
             -deststoretype JKS -deststorepass {SECRET} -destkeypass key-{SECRET}"
        );
        keytool(&to_jks, &[]);
        Self(folder)
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}
