//! Rotating certificates, and their authority, with no restart.

use std::fs;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use ottla_tests::{
    Broker, Client, Endpoints, Kafka, Load, Port, Program, SECRET, Tool, ZooKeeper, ZooKeeperRelease, run,
    until,
};

use super::steps::*;
use crate::admin::requests::{BROKER, describe, set};
use crate::settings::certificates::Stores;
use crate::storage::metrics::metric;

const KEY_STORE: &str = "listener.name.ssl.ssl.keystore";

fn serves(port: &Port, certificate: &str) -> bool {
    let shown = run(Command::new("openssl").args(["s_client", "-connect", &port.address()]), "").stdout;
    shown.contains(fs::read_to_string(certificate).unwrap().trim())
}

/// Makes `NAME-locked.p12`, whose password is another.
fn relock(stores: &Stores, name: &str, password: &str) -> String {
    let [certificate, key, store] =
        [".crt", ".key", "-locked.p12"].map(|end| stores.path(&format!("{name}{end}")));
    let options =
        ["-in", &certificate, "-inkey", &key, "-out", &store, "-password", &format!("pass:{password}")];
    run(Command::new("openssl").args(["pkcs12", "-export"]).args(options), "").success();
    store
}

#[test]
fn certificates_move_to_a_new_authority_under_traffic() {
    Kafka::V3_9.tools().into_iter().for_each(rotate);
}

fn rotate(tools: Kafka) {
    let (old, new) = (Stores::make(&["own", "expired", "moved", "renamed"]), Stores::make(&["own"]));
    let (mut secure, trusted, both) = (Vec::new(), old.path("trusted.pem"), old.path("both.pem"));
    let own_store = |broker: &Broker| old.path(&format!("broker-{}.p12", broker.id()));
    let (mut cluster, ports) = cluster_of_three(ZooKeeper::start(ZooKeeperRelease::V3_8), |broker| {
        fs::copy(old.path("own.p12"), own_store(broker)).unwrap();
        secure.push(old.secure(broker, &format!("broker-{}.p12", broker.id())));
        broker.set("ssl.client.auth", "requested");
        broker.set("password.encoder.secret", format!("encoder-{SECRET}"));
        broker.set("ottla.log.level", "trace,requests=trace");
    });
    cluster.create_topic(TOPIC, PARTITIONS as usize, 3, &[]);
    fs::write(&both, [&old, &new].map(|it| fs::read(it.path("ca.crt")).unwrap()).concat()).unwrap();
    let endpoints =
        Endpoints { bootstrap: secure[0].address() + "," + &secure[1].address(), ..cluster.endpoints() };
    let client =
        Client::Librdkafka.at(&endpoints).with("security.protocol", "ssl").with("ssl.ca.location", &both);
    let load = Load::through(client, TOPIC, PARTITIONS);

    let first = cluster.broker(1);
    for (store, cause) in [
        (old.path("ca.key"), "it holds no key with its certificate"),
        (old.path("expired.p12"), "its certificate expired at 2"),
        (old.path("moved.p12"), "lacks the name 127.0.0.1"),
        (old.path("renamed.p12"), "is for CN=other, and not for CN=localhost"),
        (new.path("own.p12"), "brokers could not connect"),
    ] {
        fs::copy(&store, own_store(first)).unwrap();
        let line = reload(first);
        assert!(
            line.contains("nothing changed") && line.contains(cause) && line.contains("ssl.keystore"),
            "{line}"
        );
        let (code, message) =
            alter(&mut first.connect(), &set(BROKER, "1", &format!("{KEY_STORE}.location"), &store));
        assert!(code == 42 && message.contains(cause) && message.contains(KEY_STORE), "{code} {message}");
    }
    // A new key and a new authority at once would cut this broker off from the others.
    fs::copy(new.path("ca.crt"), &trusted).unwrap();
    assert!(reload(first).contains("those with the old ones could not connect"));
    assert!(serves(&secure[0], &old.path("own.crt")));
    assert_eq!(metric(&ports[0], r#"ottla_settings_refused{source="file"}"#), 1);
    fs::copy(old.path("own.p12"), own_store(first)).unwrap();
    assert_eq!(cluster.zookeeper.znodes().get("/config/brokers/1"), None);

    let trust = |cluster: &mut ottla_tests::Cluster, authorities: &str| {
        fs::copy(authorities, &trusted).unwrap();
        cluster.brokers.iter_mut().for_each(|broker| assert!(reload(broker).contains("read again")));
    };
    trust(&mut cluster, &both);
    // By the tool with a new path and password, by SIGHUP, and by naming the same path again.
    let (at, password) = (cluster.bootstrap(), format!("new-{SECRET}"));
    let configs = |rest: &str| {
        tools.tool(
            Tool::Configs,
            &format!("--bootstrap-server {at} --entity-type brokers --entity-name 1 {rest}"),
        )
    };
    let store = relock(&new, "own", &password);
    configs(&format!("--alter --add-config {KEY_STORE}.location={store},{KEY_STORE}.password={password}"))
        .success();
    fs::copy(new.path("own.p12"), own_store(cluster.broker(2))).unwrap();
    reload(cluster.broker(2));
    let third = own_store(cluster.broker(3));
    let again = set(BROKER, "3", &format!("{KEY_STORE}.location"), &third);
    assert_eq!(alter(&mut cluster.broker(3).connect(), &again).0, 0);
    fs::copy(new.path("own.p12"), &third).unwrap();
    assert_eq!(alter(&mut cluster.broker(3).connect(), &again.clone().with_validate_only(true)).0, 0);
    assert!(serves(&secure[2], &old.path("own.crt")));
    assert_eq!(alter(&mut cluster.broker(3).connect(), &again).0, 0);
    assert!(secure.iter().all(|port| serves(port, &new.path("own.crt"))));
    trust(&mut cluster, &new.path("ca.crt"));

    let expiry =
        r#"ottla_certificate_expiry_seconds{listener="SSL",store="keystore",subject="CN=localhost"}"#;
    let left = metric(&ports[0], expiry) - SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    assert_eq!(left / 86_400, 29, "OpenSSL signs for 30 days");
    assert_eq!(metric(&ports[0], r#"ottla_settings_refused{source="file"}"#), 0);
    let shown = cluster.broker(1).connect().call(&describe(BROKER, "1"), 1).results.remove(0).configs;
    let value = |name: &str| {
        let entry = shown.iter().find(|entry| *entry.name == *format!("{KEY_STORE}.{name}")).unwrap();
        (entry.value.as_deref(), entry.is_sensitive)
    };
    assert_eq!(["location", "password"].map(value), [(Some(&*store), false), (None, true)]);

    // Every connection to and from this broker is made anew, and its file still names the old key.
    until("leave to stop", || cluster.broker(1).run_ottla("--safe-to-stop").code == Some(0));
    cluster.broker(1).stop();
    cluster.broker(1).restart();
    await_route(&ports[0], "in-sync");
    await_route(&ports[1], "safe-to-stop");
    load.finish();
    assert!(cluster.brokers.iter().all(|broker| !broker.log().contains(SECRET)));
    assert!(!cluster.zookeeper.znodes().get("/config/brokers/1").unwrap().contains(SECRET));
}

/// Signs `own.key` again, for three seconds. Only `openssl ca` takes so short a time.
const SIGN_BRIEFLY: &str = r#"
set -e
printf '[ca]\ndefault_ca=d\n[d]\ndatabase=index\nrand_serial=yes\nnew_certs_dir=.\npolicy=p\n[p]\ncommonName=supplied\n' > ca.cnf
: > index
openssl req -new -key own.key -subj /CN=localhost -out brief.csr
openssl ca -batch -notext -config ca.cnf -md sha256 -extfile own.ext -cert ca.crt -keyfile ca.key -in brief.csr \
    -out brief.crt -enddate "$(date -u -d '+3 seconds' +%y%m%d%H%M%SZ)"
cat own.key brief.crt > brief.pem
"#;

#[test]
fn a_certificate_that_has_expired_in_use_can_still_be_replaced() {
    let (zookeeper, stores) = (ZooKeeper::start(ZooKeeperRelease::V3_8), Stores::make(&["own"]));
    // With 1.2 every handshake leaves a session to resume, which hides the expiry.
    let mut broker =
        Broker::configure(Program::Ottla, 1, &zookeeper, &[("ssl.enabled.protocols", "TLSv1.2")]);
    let port = stores.secure(&mut broker, "own.p12");
    broker.restart();
    broker.set("ssl.keystore.location", stores.path("brief.pem"));
    until("the brief certificate to be taken in time", || {
        run(Command::new("sh").args(["-c", SIGN_BRIEFLY]).current_dir(stores.path("")), "").success();
        reload(&mut broker).contains("read again")
    });
    until("it to expire", || broker.run_ottla("--check").stdout.contains("expired"));
    broker.set("ssl.keystore.location", stores.path("own.p12"));
    let line = reload(&mut broker);
    assert!(line.contains("read again") && serves(&port, &stores.path("own.crt")), "{line}");
}

#[test]
fn kafka_starts_on_what_ottla_has_stored_and_the_other_way_round() {
    let (zookeeper, stores) = (ZooKeeper::start(ZooKeeperRelease::V3_8), Stores::make(&["a", "b", "c"]));
    let mut broker = Broker::configure(Program::Ottla, 1, &zookeeper, &[]);
    let port = stores.secure(&mut broker, "a.p12");
    broker.set("ssl.truststore.type", "PEM");
    broker.restart();
    let change = |name: &str| {
        let password = format!("{name}-{SECRET}");
        let mut request =
            set(BROKER, "1", &format!("{KEY_STORE}.location"), &relock(&stores, name, &password));
        let second =
            set(BROKER, "1", &format!("{KEY_STORE}.password"), &password).resources.remove(0).configs;
        request.resources[0].configs.extend(second);
        request
    };
    let (code, message) = alter(&mut broker.connect(), &change("b"));
    assert!(code == 40 && message.contains("password.encoder.secret is not set"), "{code} {message}");
    // Ottla could read this, and Kafka could not.
    let pem = stores.path("b.pem");
    fs::write(&pem, ["b.key", "b.crt"].map(|name| fs::read(stores.path(name)).unwrap()).concat()).unwrap();
    let (code, message) =
        alter(&mut broker.connect(), &set(BROKER, "1", &format!("{KEY_STORE}.location"), &pem));
    assert!(code == 42 && message.contains("keystore.type to be PEM"), "{code} {message}");

    broker.stop();
    broker.set("password.encoder.secret", "s\\u00e9cret");
    broker.restart();
    for request in [change("b"), set(BROKER, "", "max.connections.per.ip", "77")] {
        assert_eq!(alter(&mut broker.connect(), &request), (0, String::new()));
    }
    broker.stop();
    broker.run_ottla("--check --hand-back 3.9").success();
    broker.set_program(Program::Kafka(Kafka::V3_9));
    broker.restart();
    assert!(serves(&port, &stores.path("b.crt")));
    let shown = broker.connect().call(&describe(BROKER, "1"), 1).results.remove(0).configs;
    assert!(
        shown.iter().any(|it| *it.name == *"max.connections.per.ip" && it.value.as_deref() == Some("77"))
    );
    assert!(broker.run_ottla("--describe").stderr.contains("up     kafka"));

    assert_eq!(alter(&mut broker.connect(), &change("c")).0, 0);
    broker.stop();
    broker.set_program(Program::Ottla);
    broker.restart();
    assert!(serves(&port, &stores.path("c.crt")));
}
