//! MIT's KDC, for a realm of its own.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use crate::{Port, Process, SECRET, Scratch, run, until};

const MODULE: &str = "com.sun.security.auth.module.Krb5LoginModule required";

#[derive(Debug)]
pub struct Kdc {
    process: Option<Process>,
    port: Port,
    scratch: Scratch,
}

impl Kdc {
    pub const REALM: &str = "OTTLA.TEST";

    /// Each principal gets a keytab. Its tickets last a day, and can be renewed for two.
    pub fn start(principals: &[&str]) -> Self {
        let mut kdc = Self { process: None, port: Port::reserve(), scratch: Scratch::new("kdc") };
        let (realm, address, folder) = (Self::REALM, kdc.port.address(), kdc.scratch.path().display());
        let client = format!(
            "[libdefaults]\ndefault_realm = {realm}\nudp_preference_limit = 1\ndns_lookup_kdc = false\n\
             [realms]\n{realm} = {{\nkdc = {address}\n}}\n"
        );
        let server = format!(
            "[kdcdefaults]\nkdc_listen = \"\"\nkdc_tcp_listen = {address}\n[logging]\nkdc = STDERR\n\
             [realms]\n{realm} = {{\ndatabase_name = {folder}/principals\nkey_stash_file = {folder}/stash\n\
             max_life = 1d\nmax_renewable_life = 2d\n}}\n"
        );
        fs::write(kdc.config(), client).expect("krb5.conf");
        fs::write(kdc.scratch.join("kdc.conf"), server).expect("kdc.conf");
        run(kdc.command("kdb5_util").args(["create", "-s", "-P", SECRET]), "").success();
        let add = |name: &&str| {
            format!("addprinc -randkey {name}\nktadd -k {} {name}\n", kdc.keytab(name).display())
        };
        kdc.administer(&principals.iter().map(add).collect::<String>());
        kdc.process = Some(Process::start(kdc.command("krb5kdc").arg("-n"), &kdc.scratch.log_path()));
        until("the KDC to listen", || TcpStream::connect(kdc.port.address()).is_ok());
        kdc
    }

    /// Runs lines of `kadmin`.
    pub fn administer(&self, lines: &str) {
        run(&mut self.command("kadmin.local"), lines).success();
    }

    /// One of MIT's programs, or any that uses its library.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()));
        command.env("KRB5_CONFIG", self.config()).env("KRB5_KDC_PROFILE", self.scratch.join("kdc.conf"));
        command
    }

    pub fn config(&self) -> PathBuf {
        self.scratch.join("krb5.conf")
    }

    pub fn java_option(&self) -> String {
        format!("-Djava.security.krb5.conf={}", self.config().display())
    }

    pub fn keytab(&self, principal: &str) -> PathBuf {
        self.scratch.join(&format!("{}.keytab", principal.replace('/', "-")))
    }

    /// A JAAS entry.
    pub fn login(&self, principal: &str) -> String {
        let (keytab, realm) = (self.keytab(principal), Self::REALM);
        format!("{MODULE} useKeyTab=true storeKey=true keyTab={keytab:?} principal=\"{principal}@{realm}\";")
    }

    /// Fills a ticket cache, and gives it with a JAAS entry for it.
    pub fn kinit(&self, principal: &str) -> (PathBuf, String) {
        let cache = self.keytab(principal).with_extension("cache");
        let mut kinit = self.command("kinit");
        kinit.args(["-r", "1d", "-c"]).arg(&cache).arg("-kt").arg(self.keytab(principal)).arg(principal);
        run(&mut kinit, "").success();
        let entry = format!("{MODULE} useTicketCache=true ticketCache={cache:?};");
        (cache, entry)
    }

    /// Writes a JAAS file, and gives the options that have Java, or Ottla, use it and this realm.
    pub fn java_options(&self, name: &str, jaas: &str) -> String {
        let file = self.scratch.join(&format!("{name}.jaas"));
        fs::write(&file, jaas).expect("a JAAS file");
        format!("{} -Djava.security.auth.login.config={}", self.java_option(), file.display())
    }

    /// For signals.
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("a KDC that was started")
    }

    pub fn log(&self) -> String {
        self.scratch.log()
    }
}
