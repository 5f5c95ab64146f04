//! OAUTHBEARER, and logins that run out.

use std::fs;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kafka_protocol::messages::{MetadataRequest, SaslAuthenticateRequest, SaslAuthenticateResponse};
use ottla_tests::{
    Broker, Client, Cluster, Endpoints, Kafka, Program, SECRET, Scratch, TokenServer, Wire, ZooKeeper,
    ZooKeeperRelease, migrator_command, run, until,
};
use serde_json::{Value, json};

use super::{AUTHORIZER, OAUTH, PLAIN, add_sasl_listener, allow, await_log, begin_login};

const OWN: &str = "listener.name.sasl_plaintext.oauthbearer";
const CLASS: &str = "org.apache.kafka.common.security.oauthbearer.OAuthBearer";
const JWKS: &str = "sasl.oauthbearer.jwks.endpoint.url";

fn credentials(user: &str, secret: &str) -> String {
    format!("{OAUTH} clientId=\"{user}\" clientSecret=\"{secret}\";")
}

fn take_tokens(broker: &mut Broker, server: &TokenServer) {
    add_sasl_listener(broker);
    broker.set("sasl.enabled.mechanisms", "OAUTHBEARER");
    broker.set(&format!("{OWN}.sasl.jaas.config"), credentials("broker", SECRET));
    broker.set(
        &format!("{OWN}.sasl.server.callback.handler.class"),
        format!("{CLASS}ValidatorCallbackHandler"),
    );
    broker.set(&format!("{OWN}.sasl.login.callback.handler.class"), format!("{CLASS}LoginCallbackHandler"));
    broker.set("sasl.oauthbearer.token.endpoint.url", server.url("token"));
    broker.set(JWKS, server.url("jwks"));
    broker.set("sasl.oauthbearer.expected.issuer", TokenServer::ISSUER);
    broker.set("sasl.oauthbearer.expected.audience", format!("other,{}", TokenServer::AUDIENCE));
}

fn log_in(wire: &mut Wire, token: &str) -> SaslAuthenticateResponse {
    let answer =
        begin_login(wire, "OAUTHBEARER", format!("n,,\x01auth=Bearer {token}\x01\x01").as_bytes()).unwrap();
    if answer.auth_bytes.is_empty() {
        return answer;
    }
    wire.call(&SaslAuthenticateRequest::default().with_auth_bytes(vec![1].into()), 1)
}

/// One broker is Apache Kafka on the same file, and each must stay logged in to the other.
#[test]
fn brokers_and_clients_log_in_with_client_credentials_and_again_on_the_same_connection() {
    let (server, zookeeper) = (TokenServer::start(3600), ZooKeeper::start(ZooKeeperRelease::V3_8));
    allow(&zookeeper.znodes(), "Topic/*", "User:ann", &["All"]);
    allow(&zookeeper.znodes(), "Group/*", "User:ann", &["All"]);
    let settings = [
        AUTHORIZER,
        ("super.users", "User:broker;User:ANONYMOUS"),
        ("security.inter.broker.protocol", "SASL_PLAINTEXT"),
        ("sasl.mechanism.inter.broker.protocol", "OAUTHBEARER"),
        (&format!("{OWN}.connections.max.reauth.ms"), "4000"),
    ];
    let cluster = Cluster::start_with(zookeeper, Program::Ottla, 2, &settings, |broker| {
        take_tokens(broker, &server);
        if broker.id() == 2 {
            broker.set_program(Program::Kafka(Kafka::V3_9));
        }
    });
    cluster.create_topic("t", 2, 2, &[("min.insync.replicas", "2")]);
    let at = Endpoints { bootstrap: cluster.brokers[0].spare_address(), ..cluster.endpoints() };
    let [java, librdkafka] = [Client::Java(Kafka::V4), Client::Librdkafka].map(|client| {
        let client =
            client.at(&at).with("security.protocol", "SASL_PLAINTEXT").with("sasl.mechanism", "OAUTHBEARER");
        client.with("sasl.oauthbearer.token.endpoint.url", server.url("token"))
    });
    let java = java
        .java_options(format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={}", server.url("token")))
        .with("sasl.login.callback.handler.class", format!("{CLASS}LoginCallbackHandler"))
        .with("sasl.jaas.config", credentials("ann", SECRET));
    let librdkafka = librdkafka
        .with("sasl.oauthbearer.method", "oidc")
        .with("sasl.oauthbearer.client.id", "ann")
        .with("sasl.oauthbearer.client.secret", SECRET);
    let (mut producer, mut consumer) = (java.producer("t"), librdkafka.consumer("g", "t"));
    for number in 0..20 {
        producer.send_numbered(number..number + 1, 2);
        producer.flush();
        std::thread::sleep(Duration::from_millis(450));
    }
    consumer.wait_for_records(20);
    let log = cluster.brokers[0].log();
    assert!(!log.contains(SECRET) && !log.contains("not honoured") && !log.contains("was closed"), "{log}");
    assert!(server.issued() < 20, "tokens are not kept");

    let folder = Scratch::new("migrator");
    let survey = |secret: &str| {
        let properties = format!(
            "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\nsasl.jaas.config={}\n\
             sasl.oauthbearer.token.endpoint.url={}\nsasl.login.callback.handler.class={CLASS}LoginCallbackHandler",
            credentials("broker", secret),
            server.url("token")
        );
        fs::write(folder.join("client"), properties).unwrap();
        let mut command = migrator_command();
        command.args(["survey", "--zookeeper", &at.zookeeper, "--bootstrap-server", &at.bootstrap]);
        run(command.arg("--command-config").arg(folder.join("client")), "")
    };
    assert_eq!(survey(SECRET).stderr, "");
    let said = survey(&format!("not-{SECRET}")).stderr;
    assert!(said.contains("401 Unauthorized, invalid_client") && !said.contains(SECRET), "{said}");
}

#[test]
fn a_bad_token_is_refused_and_a_login_ends_with_its_token() {
    let (server, zookeeper) = (TokenServer::start(3600), ZooKeeper::start(ZooKeeperRelease::V3_8));
    let mut broker = Broker::configure(Program::Ottla, 1, &zookeeper, &[]);
    take_tokens(&mut broker, &server);
    broker.set("sasl.enabled.mechanisms", "OAUTHBEARER,PLAIN");
    broker.set(
        "listener.name.sasl_plaintext.plain.sasl.jaas.config",
        format!("{PLAIN} user_ann=\"{SECRET}\";"),
    );
    broker.restart();
    let at = broker.spare_address();
    let (open, now) = (|| Wire::open(&at).unwrap(), TokenServer::now());
    let passes = |token: &str| log_in(&mut open(), token).error_code == 0;
    let good = server.token("ann", Value::Null);
    let [header, claims, signature] = good.split('.').collect::<Vec<_>>()[..] else { panic!() };
    let encode = |part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
    let admin = server.token("admin", Value::Null);
    let unsigned = format!("{}.{claims}.", encode(json!({"alg": "none"})));
    assert!(passes(&good));
    for (token, cause) in [
        (server.token("ann", json!({"exp": now - 100})), "its token expired 1"),
        (server.token("ann", json!({"exp": null})), "has no expiry"),
        (server.token("ann", json!({"nbf": now + 1000})), "compare the clocks"),
        (server.token("ann", json!({"aud": ["shop"]})), "is for [\"shop\"], which is not in"),
        (server.token("ann", json!({"aud": null})), "is for null"),
        (server.token("ann", json!({"iss": "elsewhere"})), "is from \"elsewhere\""),
        (server.token("", Value::Null), "has no claim \"sub\""),
        (format!("{header}.{}.{signature}", admin.split('.').nth(1).unwrap()), "has a wrong signature"),
        (
            format!("{}.{claims}.{signature}", encode(json!({"alg": "HS256", "kid": "1"}))),
            "has a wrong signature",
        ),
        (
            format!("{}.{claims}.{signature}", encode(json!({"alg": "RS256", "kid": "x"}))),
            "the unknown key \"x\"",
        ),
        (unsigned.clone(), "is not signed"),
        ("a.b.c".into(), "is no JWT"),
    ] {
        let answer = log_in(&mut open(), &token);
        assert_eq!(
            (answer.error_code, &*answer.error_message.unwrap()),
            (58, r#"{"status":"invalid_token"}"#)
        );
        await_log(&broker, cause);
    }
    assert!(!broker.log().contains(signature));

    let brief = || server.token("ann", json!({"exp": TokenServer::now() + 3}));
    let is_served = |wire: &mut Wire| wire.try_call(&MetadataRequest::default(), 1).is_ok();
    let [mut renewed, mut late, mut changed, mut idle] = [(); 4].map(|()| {
        let mut wire = open();
        assert!((1..=33_000).contains(&log_in(&mut wire, &brief()).session_lifetime_ms));
        wire
    });
    assert!(log_in(&mut renewed, &good).session_lifetime_ms > 3_000_000);
    assert_eq!(log_in(&mut changed, &admin).error_code, 58);
    assert!(!is_served(&mut changed));
    until("a login to run out", || !is_served(&mut idle));
    assert_eq!(log_in(&mut late, &good).error_code, 0);
    assert!(is_served(&mut renewed) && is_served(&mut late));

    // Only a login with an unknown key waits for a key server that is away.
    server.change_key();
    server.set_away(true);
    let (mut waiting, new) = (open(), server.token("ann", Value::Null));
    std::thread::scope(|scope| {
        let refusal = scope.spawn(|| log_in(&mut waiting, &new).error_code);
        std::thread::sleep(Duration::from_millis(300));
        assert!(passes(&good));
        assert_eq!(
            begin_login(&mut open(), "PLAIN", format!("\0ann\0{SECRET}").as_bytes()).unwrap().error_code,
            0
        );
        assert!(!refusal.is_finished());
        server.set_away(false);
        assert_eq!(refusal.join().unwrap(), 58);
    });
    await_log(&broker, "cannot be checked: cannot reach http://127.0.0.1");
    until("the new key to be read", || passes(&new));
    assert!(!passes(&good));

    let folder = Scratch::new("keys");
    fs::write(folder.join("a jwks"), server.jwks()).unwrap();
    broker.set(JWKS, format!("file://{}/a%20jwks", folder.path().display()));
    broker.stop();
    broker.restart();
    assert!(passes(&new));

    // With these settings Kafka would take unsigned tokens.
    broker.stop();
    broker.unset(JWKS);
    broker.unset(&format!("{OWN}.sasl.server.callback.handler.class"));
    assert!(broker.run_ottla("").stderr.contains(&format!("{JWKS} cannot be used: OAUTHBEARER needs it")));
    broker.set(
        &format!("{OWN}.sasl.jaas.config"),
        format!("{OAUTH} unsecuredLoginStringClaim_sub=\"broker\";"),
    );
    broker.restart();
    await_log(&broker, "anyone can be anyone");
    assert!(passes(&unsigned) && !passes(&new));
}
