//! Forms of certificate and key that Java takes and rustls does not, on both ends of a connection.

use std::fs;
use std::process::Command;

use ottla_tests::{
    Broker, Client, Endpoints, Kafka, Port, Program, SECRET, ZooKeeper, ZooKeeperRelease, migrator_command,
    run,
};

use super::certificates::Stores;
use super::ottla;

const WEAK: &str = "ottla.ssl.allow.weak.certificates";
const FORMS: [&str; 5] = ["version-1+rsa-2048", "cn-only", "self-signed", "sha1", "rsa-1024"];

/// Brokers know it as localhost, and must show a certificate too.
fn secure(broker: &mut Broker, stores: &Stores, store: &str) -> Port {
    let port = stores.secure(broker, store);
    broker.set(
        "advertised.listeners",
        format!("PLAINTEXT://{},SSL://localhost:{}", broker.address(), port.number()),
    );
    broker.set("ssl.client.auth", "required");
    port
}

fn says(broker: &Broker) -> Result<(), String> {
    let checked = ottla(broker, &["--check"]);
    if checked.code == Some(0) { Ok(()) } else { Err(checked.stdout + &checked.stderr) }
}

#[test]
fn each_form_works_and_is_still_refused_when_untrusted_expired_or_misnamed() {
    let faults = [
        ("untrusted", "not signed by anyone"),
        ("expired", "expired at"),
        ("misnamed", "and not for localhost"),
    ];
    let spoiled = FORMS
        .iter()
        .flat_map(|form| faults.map(|(fault, _)| format!("{form}+{fault}").replace("+rsa-2048", "")));
    let spoiled: Vec<String> = spoiled.collect();
    let packed = ["mac-sha1", "mac-sha224", "mac-sha384", "mac-sha512-224", "mac-sha512-256", "legacy"];
    let names =
        FORMS.into_iter().chain(packed).chain(["md5", "rsa-512"]).chain(spoiled.iter().map(String::as_str));
    let (stores, zookeeper) =
        (Stores::make(&names.collect::<Vec<_>>()), ZooKeeper::start(ZooKeeperRelease::V3_8));
    let mut broker = Broker::configure(Program::Ottla, 1, &zookeeper, &[]);
    let mut check = |name: &str, protocol: &str, allows_weak: bool| {
        let _port = secure(&mut broker, &stores, &format!("{name}.p12"));
        broker.set("ssl.enabled.protocols", protocol);
        broker.set(WEAK, allows_weak);
        says(&broker)
    };
    for form in FORMS {
        let is_weak = form == "sha1" || form == "rsa-1024";
        ["TLSv1.2", "TLSv1.3"]
            .iter()
            .for_each(|protocol| assert_eq!(check(form, protocol, is_weak), Ok(()), "{form}"));
    }
    packed.iter().for_each(|name| assert_eq!(check(name, "TLSv1.3", false), Ok(()), "{name}"));
    let hopeless = [("md5", "is signed with md5"), ("rsa-512", "has 512 bits")];
    let causes = faults.map(|(_, cause)| cause).into_iter().cycle();
    for (name, cause) in spoiled.iter().map(String::as_str).zip(causes).chain(hopeless) {
        let said = check(name, "TLSv1.3", true).unwrap_err();
        assert!(said.contains(cause), "{name}: {said}");
    }

    // Other implementations at the other end: OpenSSL as a client in each form, and Java.
    let port = secure(&mut broker, &stores, "version-1+rsa-2048.p12");
    broker.set("ssl.enabled.protocols", "TLSv1.2,TLSv1.3");
    broker.set(WEAK, false);
    broker.restart();
    for (name, cause) in [
        ("sha1", "is signed with SHA-1"),
        ("rsa-1024", "a key of 1024 bits"),
        ("rsa-512", "a key of only 512 bits"),
        ("version-1+expired", "expired at"),
    ] {
        let mut client = Command::new("openssl");
        client.args(["s_client", "-cipher", "DEFAULT@SECLEVEL=0", "-connect", &port.address()]);
        client.args(["-tls1_2", "-client_sigalgs", "RSA+SHA256:ECDSA+SHA256"]);
        run(
            client.args([
                "-cert",
                &stores.path(&format!("{name}.crt")),
                "-key",
                &stores.path(&format!("{name}.key")),
            ]),
            "",
        );
        ottla_tests::until(cause, || broker.log().contains(cause));
    }
    broker.stop();
    broker.set(WEAK, true);
    broker.set("ssl.keystore.location", stores.path("rsa-1024.p12"));
    broker.restart();
    let at = Endpoints {
        bootstrap: format!("localhost:{}", port.number()),
        zookeeper: zookeeper.connect_string(),
    };
    let client = [
        ("security.protocol", "SSL"),
        ("ssl.truststore.location", &stores.path("trusted.pem")),
        ("ssl.truststore.type", "PEM"),
        ("ssl.keystore.location", &stores.path("version-1+rsa-2048.p12")),
        ("ssl.keystore.password", SECRET),
    ];
    let java =
        client.iter().fold(Client::Java(Kafka::V4).at(&at), |java, (key, value)| java.with(key, value));
    let mut producer = java.producer("t");
    producer.send_numbered(0..1, 1);
    producer.flush();
    let survey = |more: &str| {
        let lines: String = client.iter().map(|(key, value)| format!("{key}={value}\n")).collect();
        fs::write(stores.path("client"), lines + more).unwrap();
        let mut command = migrator_command();
        command.args(["survey", "--zookeeper", &at.zookeeper, "--bootstrap-server", &at.bootstrap]);
        run(command.args(["--command-config", &stores.path("client")]), "")
    };
    survey(&format!("{WEAK}=true")).success();
    assert!(survey("default.api.timeout.ms=500").stderr.contains(WEAK));
}

#[test]
fn an_encrypted_pem_key_opens_with_its_password() {
    let (stores, zookeeper) = (Stores::make(&["good"]), ZooKeeper::start(ZooKeeperRelease::V3_8));
    let mut broker = Broker::configure(Program::Ottla, 1, &zookeeper, &[]);
    let _port = secure(&mut broker, &stores, "key.pem");
    broker.unset("ssl.keystore.password");
    let certificate = fs::read_to_string(stores.path("good.crt")).unwrap();
    let encrypt = |how: &str| {
        let mut openssl = Command::new("openssl");
        openssl.args(how.split(' ')).args(["-provider", "default", "-provider", "legacy"]);
        run(openssl.args(["-in", &stores.path("good.key"), "-passout", &format!("pass:{SECRET}")]), "")
            .success()
    };
    for how in
        ["pkcs8 -topk8", "pkcs8 -topk8 -v1 PBE-SHA1-3DES", "pkcs8 -topk8 -v1 PBE-MD5-DES", "ec -aes128"]
    {
        fs::write(stores.path("key.pem"), (encrypt(how) + &certificate).replace('\n', "\r\n")).unwrap();
        broker.set("ssl.key.password", "wrong");
        assert!(says(&broker).unwrap_err().contains("ssl.key.password does not open it"), "{how}");
        broker.set("ssl.key.password", SECRET);
        assert_eq!(says(&broker), Ok(()), "{how}");
    }
    broker.unset("ssl.keystore.location");
    broker.set("ssl.keystore.key", encrypt("pkcs8 -topk8").replace('\n', " "));
    broker.set("ssl.keystore.certificate.chain", certificate.replace('\n', " "));
    assert_eq!(says(&broker), Ok(()));
}
