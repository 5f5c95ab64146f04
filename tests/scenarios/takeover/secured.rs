//! A cluster with all the security that its release has: TLS and SASL from 0.10, or Kerberos, with ACLs and guarded
//! znodes.
//!
//! Brokers and clients use the secured listener. The test looks on through a plain one, under ACLs too.

use ottla_tests::{
    Broker, Client, Cluster, Kafka, Kdc, KeyStores, Program, SECRET, Scratch, Setup, Store, ZooKeeper, run,
    until,
};
use ottla_zk_schema::acls::{Kind, Operation};
use serde_json::json;

use super::requests::{ask_for, deny};
use crate::security::{PLAIN, allow, kerberos};

const ANONYMOUS: &str = "User:ANONYMOUS";

pub fn authorizer(kafka: Kafka) -> (&'static str, &'static str) {
    let old = ("authorizer.class.name", "kafka.security.auth.SimpleAclAuthorizer");
    if kafka < Kafka::V2_4 { old } else { crate::security::AUTHORIZER }
}

pub struct Security {
    kafka: Kafka,
    proof: Proof,
}

enum Proof {
    /// With passwords too, where the release has them.
    Certificates(KeyStores),
    /// For ZooKeeper too, and with no TLS.
    Tickets(Kdc),
}

impl Security {
    pub fn new(kafka: Kafka) -> Self {
        Self { kafka, proof: Proof::Certificates(KeyStores::make()) }
    }

    pub fn with_kerberos(kafka: Kafka) -> Self {
        Self { kafka, proof: Proof::Tickets(Kdc::start(&[kerberos::BROKER, "zookeeper/localhost", "ann"])) }
    }

    pub fn kdc(&self) -> Option<&Kdc> {
        match &self.proof {
            Proof::Certificates(_) => None,
            Proof::Tickets(kdc) => Some(kdc),
        }
    }

    /// The only SASL of 0.9 is Kerberos.
    fn protocol(&self) -> &'static str {
        if self.kafka < Kafka::V0_10 { "SSL" } else { "SASL_SSL" }
    }

    pub fn start_cluster(&self, settings: &[(&str, &str)]) -> Cluster {
        let zookeeper = match self.kdc() {
            Some(kdc) => ZooKeeper::with_kerberos(self.kafka.zookeeper(), kdc),
            None => ZooKeeper::with_login(self.kafka.zookeeper()),
        };
        for resource in ["Topic/*", "Group/*", "Cluster/kafka-cluster"] {
            allow(&zookeeper.znodes(), resource, "User:*", &["All"]);
        }
        Cluster::start_with(zookeeper, Program::Kafka(self.kafka), 3, settings, |broker| self.secure(broker))
    }

    fn secure(&self, broker: &mut Broker) {
        broker.set("super.users", "User:broker;User:CN=test;User:kafka");
        broker.set("zookeeper.set.acl", "true");
        broker.set(authorizer(self.kafka).0, authorizer(self.kafka).1);
        let keys = match &self.proof {
            Proof::Certificates(keys) => keys,
            Proof::Tickets(kdc) => return kerberos::kerberize(broker, kdc, Some(kerberos::BROKER)),
        };
        let (protocol, store) = (self.protocol(), keys.join("own.jks").display().to_string());
        for (key, value) in [
            (
                "listeners",
                &*format!("PLAINTEXT://{},{protocol}://{}", broker.address(), broker.spare_address()),
            ),
            ("security.inter.broker.protocol", protocol),
            ("ssl.keystore.location", &store),
            ("ssl.keystore.password", SECRET),
            ("ssl.key.password", &format!("key-{SECRET}")),
            ("ssl.truststore.location", &store),
            ("ssl.truststore.password", SECRET),
        ] {
            broker.set(key, value);
        }
        if (Kafka::V2_4..=Kafka::V2_8).contains(&self.kafka) {
            // These check the certificate against the name that reverse DNS gives for 127.0.0.1.
            broker.set("ssl.endpoint.identification.algorithm", "");
        }
        let mut jaas = ZooKeeper::client_login();
        if protocol == "SSL" {
            broker.set("ssl.client.auth", "requested");
        } else {
            broker.set("sasl.enabled.mechanisms", "PLAIN");
            broker.set("sasl.mechanism.inter.broker.protocol", "PLAIN");
            jaas += &format!(
                "\nKafkaServer {{ {PLAIN} username=\"broker\" password=\"{SECRET}\" \
                 user_broker=\"{SECRET}\" user_ann=\"{SECRET}\"; }};"
            );
        }
        broker.set_jaas(&jaas);
    }

    pub fn client(&self, cluster: &Cluster) -> Setup {
        let mut at = cluster.endpoints();
        at.bootstrap = cluster.brokers.iter().map(Broker::spare_address).collect::<Vec<_>>().join(",");
        let keys = match &self.proof {
            Proof::Certificates(keys) => keys,
            Proof::Tickets(kdc) => {
                let release = if self.kafka < Kafka::V1_1 { Kafka::V0_10 } else { Kafka::V3_9 };
                return kerberos::java(release, &at.bootstrap, kdc, "ann").with("retries", 1000);
            }
        };
        let client = Client::Librdkafka.at(&at).with("security.protocol", self.protocol());
        let client = client.with("ssl.ca.location", keys.join("own.pem").display());
        client.with("sasl.mechanism", "PLAIN").with("sasl.username", "ann").with("sasl.password", SECRET)
    }
}

/// The migrator logs in to both stores, and moves a group from ZooKeeper.
pub fn move_a_group(cluster: &Cluster, kdc: &Kdc, group: &str, topic: &str) {
    cluster.zookeeper.znodes().set(&format!("/consumers/{group}/offsets/{topic}/0"), "1");
    let folder = Scratch::new("migrator");
    let mut command = kerberos::migrator(cluster, kdc, &kdc.login(kerberos::BROKER), &folder);
    run(command.args(["cutover", "--quiet-period=0s", "--group", group]), "").success();
    assert_eq!(cluster.committed(Store::Topic, group, topic, 0), Some(1));
}

/// Makes a topic, and an ACL that every broker then enforces: by a request, or as `kafka-acls` once did.
pub fn forbid(cluster: &Cluster, topic: &str, by_request: bool) {
    cluster.create_topic(topic, 1, 3, &[]);
    assert!(!is_forbidden(cluster, topic));
    if by_request {
        assert_eq!(deny(&cluster.brokers[0], ANONYMOUS, Operation::All, Kind::Topic, topic), 0);
    } else {
        let acl = json!({"principal": ANONYMOUS, "permissionType": "Deny", "operation": "All", "host": "*"});
        let znodes = cluster.zookeeper.znodes();
        znodes.set(&format!("/kafka-acl/Topic/{topic}"), json!({"version": 1, "acls": [acl]}).to_string());
        znodes.set("/kafka-acl-changes/acl_changes_0000001000", format!("Topic:{topic}"));
    }
    until("every broker to enforce the ACL", || is_forbidden(cluster, topic));
}

pub fn is_forbidden(cluster: &Cluster, topic: &str) -> bool {
    // Kafka 0.10.1 says that there is no such topic.
    cluster.brokers.iter().all(|broker| matches!(ask_for(broker, topic), 3 | 29))
}
