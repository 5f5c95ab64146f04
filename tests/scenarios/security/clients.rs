//! Real clients over each set-up. One broker is Apache Kafka with the same file, so both must agree on
//! principals, ACLs and credentials, and each must let the other in.

use std::fs;

use ottla_settings::keystore;
use ottla_tests::{
    Broker, Client, Cluster, Kafka, KeyStores, Port, Program, SECRET, Setup, Tool, ZooKeeper,
    ZooKeeperRelease, until,
};

use super::{AUTHORIZER, PLAIN, SCRAM, allow};

const LISTENERS: [&str; 4] = ["TLS", "MUTUAL", "SASL_PLAINTEXT", "SASL_SSL"];
/// As Java spells the subject of `other.p12`.
const SUBJECT: &str = r"CN=Ann\, B\=C,OU=a+OU=b,1.2.840.113549.1.9.1=#1603614062,C=DE";

fn configure(broker: &mut Broker, keys: &KeyStores, ports: &[Port; 4]) {
    let file = |name: &str| keys.join(name).display().to_string();
    let added: String =
        LISTENERS.iter().zip(ports).map(|(name, port)| format!(",{name}://{}", port.address())).collect();
    let scram = format!("{SCRAM} username=\"broker\" password=\"{SECRET}\";");
    for (key, value) in [
        ("listeners", &*format!("PLAINTEXT://{}{added}", broker.address())),
        (
            "listener.security.protocol.map",
            "PLAINTEXT:PLAINTEXT,TLS:SSL,MUTUAL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
        ),
        ("inter.broker.listener.name", "SASL_SSL"),
        ("sasl.mechanism.inter.broker.protocol", "SCRAM-SHA-512"),
        ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"),
        ("super.users", "User:broker;User:admin"),
        ("ssl.keystore.location", &file("own.p12")),
        ("ssl.keystore.password", SECRET),
        ("ssl.truststore.location", &file("both.pem")),
        ("ssl.truststore.type", "PEM"),
        ("listener.name.mutual.ssl.client.auth", "required"),
        ("listener.name.mutual.ssl.keystore.location", &file("own.jks")),
        ("listener.name.mutual.ssl.key.password", &format!("key-{SECRET}")),
    ] {
        broker.set(key, value);
    }
    if broker.program() == Program::Ottla {
        broker.set("listener.name.tls.ssl.keystore.location", file("key.pem"));
    }
    for listener in ["sasl_plaintext", "sasl_ssl"] {
        let users = format!("{PLAIN} user_admin=\"{SECRET}\" user_ann=\"{SECRET}\" user_eve=\"{SECRET}\";");
        broker.set(&format!("listener.name.{listener}.plain.sasl.jaas.config"), users);
        for bits in [256, 512] {
            broker.set(&format!("listener.name.{listener}.scram-sha-{bits}.sasl.jaas.config"), &scram);
        }
    }
}

struct Secured {
    cluster: Cluster,
    keys: KeyStores,
    /// Ottla's, and Kafka's.
    ports: [[Port; 4]; 2],
}

impl Secured {
    fn start() -> Self {
        let (keys, zookeeper) = (KeyStores::make(), ZooKeeper::start(ZooKeeperRelease::V3_8));
        let open =
            |name: &str| keystore::open(&fs::read(keys.join(name)).unwrap(), SECRET, Some(SECRET)).unwrap();
        let ((chain, key), other) = (open("own.p12").identity.unwrap(), open("other.p12").certificates);
        fs::write(keys.join("key.pem"), keystore::key_pem(&key) + &keystore::certificates_pem(&chain))
            .unwrap();
        fs::write(keys.join("both.pem"), keystore::certificates_pem(&[chain, other].concat())).unwrap();

        let user = format!(
            "--entity-type users --entity-name broker --add-config SCRAM-SHA-512=[password={SECRET}]"
        );
        Kafka::V3_9
            .tool(Tool::Configs, &format!("--zookeeper {} --alter {user}", zookeeper.hosts()))
            .success();
        allow(&zookeeper.znodes(), "Topic/open", "User:ANONYMOUS", &["Read", "Write"]);
        allow(&zookeeper.znodes(), "Group/*", "User:*", &["Read"]);
        allow(&zookeeper.znodes(), "Topic/*", "User:ANONYMOUS", &["Describe"]);

        let ports = [(); 2].map(|()| [(); 4].map(|()| Port::reserve()));
        let brokers = (1..).zip([Program::Ottla, Program::Kafka(Kafka::V3_9)]).zip(&ports).map(
            |((id, program), ports)| {
                let mut broker = Broker::configure(program, id, &zookeeper, &[AUTHORIZER]);
                configure(&mut broker, &keys, ports);
                broker.restart();
                broker
            },
        );
        Self { cluster: Cluster { brokers: brokers.collect(), zookeeper }, keys, ports }
    }

    /// Runs one of Kafka's tools against Ottla.
    fn as_admin(&self, tool: Tool, arguments: &str) -> String {
        let properties = self.keys.join("admin.properties");
        let login = format!("sasl.jaas.config={PLAIN} username=\"admin\" password=\"{SECRET}\";");
        fs::write(&properties, format!("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n{login}"))
            .unwrap();
        let mut command = Kafka::V3_9.command(tool);
        command.args(["--bootstrap-server", &self.ports[0][2].address(), "--command-config"]).arg(properties);
        ottla_tests::run(command.args(arguments.split('|')), "").success()
    }

    fn client(&self, client: Client, listener: &str, login: Option<(&str, &str, &str)>) -> Setup {
        let mut at = self.cluster.endpoints();
        at.bootstrap = self.ports[0][LISTENERS.iter().position(|name| *name == listener).unwrap()].address();
        let file = |name: &str| self.keys.join(name).display().to_string();
        let is_java = client != Client::Librdkafka;
        let mut setup =
            client.at(&at).with("security.protocol", if login.is_some() { listener } else { "SSL" });
        setup = match is_java {
            true => setup.with("ssl.truststore.location", file("own.pem")).with("ssl.truststore.type", "PEM"),
            false => setup.with("ssl.ca.location", file("own.pem")),
        };
        if listener == "MUTUAL" {
            setup =
                setup.with("ssl.keystore.location", file("other.p12")).with("ssl.keystore.password", SECRET);
        }
        let Some((mechanism, user, password)) = login else { return setup };
        let (setup, module) =
            (setup.with("sasl.mechanism", mechanism), if mechanism == "PLAIN" { PLAIN } else { SCRAM });
        match is_java {
            true => setup
                .with("sasl.jaas.config", format!("{module} username=\"{user}\" password=\"{password}\";")),
            false => setup.with("sasl.username", user).with("sasl.password", password),
        }
    }
}

#[test]
fn java_and_librdkafka_pass_over_every_set_up_and_strangers_do_not() {
    const ACLS: Tool = Tool::Class("kafka.admin.AclCommand");
    let secured = Secured::start();
    let cluster = &secured.cluster;
    ["open", "guarded"].iter().for_each(|topic| cluster.create_topic(topic, 2, 2, &[]));
    let passwords = format!("SCRAM-SHA-256=[password={SECRET}]");
    for credential in [passwords.clone(), passwords.replace("256", "512")] {
        secured.as_admin(
            Tool::Configs,
            &format!("--alter|--entity-type|users|--entity-name|b@b *|--add-config|{credential}"),
        );
    }
    assert!(
        secured
            .as_admin(Tool::Configs, "--describe|--entity-type|users|--entity-name|b@b *")
            .contains("SCRAM-SHA-256=iterations=4096")
    );
    let readers =
        format!("--allow-principal|User:ann|--allow-principal|User:b@b *|--allow-principal|User:{SUBJECT}");
    let acls = format!(
        "{readers}|--operation|Read|--operation|Write|--topic|guard|--resource-pattern-type|prefixed"
    );
    secured.as_admin(ACLS, &format!("--add|{acls}"));
    assert!(secured.as_admin(ACLS, "--list|--topic|guarded|--resource-pattern-type|match").contains(SUBJECT));

    let (mut open, mut guarded) = (0, 0);
    for (listener, login) in [
        ("TLS", None),
        ("MUTUAL", None),
        ("SASL_PLAINTEXT", Some(("PLAIN", "ann", SECRET))),
        ("SASL_PLAINTEXT", Some(("SCRAM-SHA-256", "b@b *", SECRET))),
        ("SASL_SSL", Some(("PLAIN", "ann", SECRET))),
        ("SASL_SSL", Some(("SCRAM-SHA-512", "b@b *", SECRET))),
    ] {
        let (topic, sent) = if listener == "TLS" { ("open", &mut open) } else { ("guarded", &mut guarded) };
        let setups = [Client::Java(Kafka::V4), Client::Librdkafka]
            .map(|client| secured.client(client, listener, login));
        let mut consumers =
            [0, 1].map(|index| setups[index].clone().consumer(&format!("{listener}-{sent}-{index}"), topic));
        for setup in setups {
            let mut producer = setup.producer(topic);
            producer.send_numbered(*sent..*sent + 4000, 2);
            producer.flush();
            *sent += 4000;
        }
        for consumer in &mut consumers {
            consumer.wait_for_records(*sent as usize);
            assert!(consumer.numbers() == Vec::from_iter(0..*sent), "{listener} {login:?}");
        }
    }
    let mut old = Client::Scala(Kafka::V0_8).at(&cluster.endpoints()).consumer("old", "open");
    old.wait_for_records(open as usize);

    let refused = |listener, login, reason: &str| {
        let mut producer = secured.client(Client::Java(Kafka::V4), listener, login).producer("guarded");
        producer.send_numbered(0..1, 1);
        producer.settle();
        assert!(
            producer.failed().first().is_some_and(|(_, why)| why.contains(reason)),
            "{:?}",
            producer.failed()
        );
    };
    refused("SASL_SSL", Some(("PLAIN", "ann", "wrong")), "Authentication");
    refused("SASL_SSL", Some(("SCRAM-SHA-256", "b@b *", "wrong")), "Authentication");
    refused("SASL_SSL", Some(("SCRAM-SHA-256", "nobody", SECRET)), "Authentication");
    refused("SASL_SSL", Some(("PLAIN", "eve", SECRET)), "uthoriz");
    refused("TLS", None, "uthoriz");
    let _no_certificate = secured
        .client(Client::Librdkafka, "TLS", None)
        .with("bootstrap.servers", secured.ports[0][1].address())
        .consumer("x", "open");
    until("a refused handshake", || cluster.brokers[0].log().contains("peer sent no certificates"));

    secured.as_admin(ACLS, &format!("--remove|--force|{acls}"));
    refused("MUTUAL", None, "uthoriz");
    secured.as_admin(
        Tool::Configs,
        "--alter|--entity-type|users|--entity-name|b@b *|--delete-config|SCRAM-SHA-256",
    );
    refused("SASL_PLAINTEXT", Some(("SCRAM-SHA-256", "b@b *", SECRET)), "Authentication");
    assert!(!cluster.brokers[0].log().contains(SECRET));
}
