//! Where the programs in `tests/peers` are, and how a JVM is started.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("peers").join(path)
}

/// The folder of a peer that `fetch.sh` knows, which is fetched if the cache lacks it.
pub fn fetched(peer: &str) -> PathBuf {
    static FOLDERS: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut folders = FOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
    let fetch = || {
        let output = Command::new(source("fetch.sh")).arg(peer).output().expect("bash");
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "cannot fetch {peer}; try `make peers`:\n{errors}");
        String::from_utf8_lossy(&output.stdout).trim_end().into()
    };
    folders.entry(peer.into()).or_insert_with(fetch).clone()
}

static AT_FULL_SPEED: AtomicBool = AtomicBool::new(false);

/// From now on JVMs get the heap and flags of Kafka's own start script. For benchmarks.
pub fn run_jvms_at_full_speed() {
    AT_FULL_SPEED.store(true, Ordering::Relaxed);
}

/// A JVM that starts quickly and stays small, and logs to standard error from `log_level` up.
pub fn java(class_path: &str, log_level: &str) -> Command {
    let flags = if AT_FULL_SPEED.load(Ordering::Relaxed) {
        "-Xmx1G -Xms1G -server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35 \
         -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15"
    } else {
        "-Xmx400m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xshare:auto \
         -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
    };
    let mut java = Command::new("java");
    java.args(flags.split_whitespace());
    // Releases from before Java 9 unmap their indexes through these.
    java.args(
        ["sun.nio.ch", "jdk.internal.ref"].map(|name| format!("--add-opens=java.base/{name}=ALL-UNNAMED")),
    );
    java.arg("--add-exports=java.security.jgss/sun.security.krb5=ALL-UNNAMED");
    java.arg(format!("-Dlog4j.configuration=file:{}", source("jvm/log4j.properties").display()));
    java.arg(format!("-Dlog.level={log_level}"));
    java.args(["-Djava.net.preferIPv4Stack=true", "-Dzookeeper.sasl.client=false", "-cp", class_path]);
    java
}

/// One of the classes in `peers/jvm`, with that release's jars.
pub fn jvm_driver(kafka: crate::Kafka, class: &str) -> Command {
    let drivers = fetched(&format!("drivers-{}", kafka.version()));
    let mut java = java(&format!("{}:{}", drivers.display(), kafka.class_path()), "INFO");
    java.arg(class);
    java
}

pub fn set_jaas(folder: &crate::Scratch, contents: &str) {
    std::fs::write(folder.join("jaas.conf"), contents).expect("jaas.conf");
}

pub fn set_realm(folder: &crate::Scratch, kdc: &crate::Kdc) {
    std::fs::copy(kdc.config(), folder.join("krb5.conf")).expect("krb5.conf");
}

/// The JVM options for what [`set_jaas`] and [`set_realm`] wrote.
pub fn login_options(folder: &crate::Scratch) -> Vec<String> {
    let files = [("auth.login.config", folder.join("jaas.conf")), ("krb5.conf", folder.join("krb5.conf"))];
    let written = files.into_iter().filter(|(_, file)| file.exists());
    written.map(|(name, file)| format!("-Djava.security.{name}={}", file.display())).collect()
}

/// One of the scripts in `peers/python`, with the libraries that they need.
pub fn python_script(name: &str) -> Command {
    let mut python = Command::new(fetched("python").join("bin/python"));
    python.arg("-B").arg(source(&format!("python/{name}.py")));
    python
}
