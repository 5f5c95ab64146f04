//! Znode payloads, import files, and the files that hold settings and keys.

use ottla_broker::config::{Config, Source};
use ottla_client::scram;
use ottla_settings::system_properties::SystemProperties;
use ottla_settings::{jaas, keystore};
use ottla_zk_schema::ottla::{bridge, brokers as ours, migration};
use ottla_zk_schema::{
    acls, admin, brokers, cluster, configs, consumers, controller, disk_events, storm, topics,
};

use crate::Parser;

pub static ZNODES: Parser = Parser { name: "znodes", run: read_znode, seeds: || seeds(PAYLOADS) };
pub static IMPORTS: Parser = Parser { name: "imports", run: read_import, seeds: || seeds(EXPORTS) };
pub static SETTINGS: Parser = Parser { name: "settings", run: read_settings, seeds: || seeds(SETTING_FILES) };

const PAYLOADS: &[&str] = &[
    r#"{"version":4,"host":"a","port":9092,"endpoints":["SSL://[::1]:9093"],"listener_security_protocol_map":{"A":"SSL"},"timestamp":"1"}"#,
    r#"{"version":3,"topic_id":"lXdmqeGCT-mqreNmDmpjbw","partitions":{"0":[1,2]},"adding_replicas":{"0":[2]}}"#,
    r#"{"version":1,"leader":1,"leader_epoch":2,"isr":[1],"controller_epoch":3,"ottla":{"version":1,"eligible":[2]}}"#,
    r#"{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[1]}]}"#,
    r#"{"version":2,"entity_path":"topics/t","config":{"retention.ms":"1"}}"#,
    r#"{"version":1,"subscription":{"t.*":2},"pattern":"white_list","timestamp":"1"}"#,
    r#"{"version":1,"acls":[{"principal":"User:a\,b","permissionType":"Allow","operation":"Read","host":"*"}]}"#,
    r#"{"version":1,"broker":1,"brokerid":1,"block_start":"0","block_end":"999","protocol":"0.10.1","messages":"2.8"}"#,
    r#"{"version":1,"phase":"dual","strategy":"range","topic":"t","partition":0,"offset":9223372036854775807}"#,
    "9223372036854775807",
];

const EXPORTS: &[&str] = &[
    "/consumers/g/offsets/t/0:5\n/consumers/g/offsets/t/1:-1\n",
    "group,topic,partition,offset\r\n\"g,h\",t,0,5\r\n",
    r#"{"groupid":"g","offsets":{"t":{"0":5}}}"#,
    r#"{"format":"ottla-offsets","version":1,"command":"export","created":"2026-01-05T09:30:00Z","groups":1}
{"group":"g","declared":{},"partitions":[{"topic":"t","partition":0,"zookeeper":40,"kafka":35}]}"#,
    r#"{"format":"ottla-offsets","version":1,"command":"copy","created":""}
{"group":"g","declared":{},"partitions":[{"topic":"t","partition":0,"kafka":{"was":35,"became":null}}]}"#,
];

const SETTING_FILES: &[&str] = &[
    include_str!("../../config/server.properties"),
    include_str!("../../config/server.yaml"),
    "KafkaServer { /* a */ a.PlainLoginModule required user_a=\"b\\\"\"; };",
    "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----",
    "n,,n=a=2Cb,r=nonce,c=biws,salt=AAAA,stored_key=AAAA,server_key=AAAA,iterations=4096,p=AAAA",
];

fn seeds(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().into()).collect()
}

fn read_znode(data: &[u8]) {
    macro_rules! each {
        ($($decode:path),* $(,)?) => { $(drop($decode(data));)* };
    }
    each![
        acls::decode_entries,
        admin::Reassignment::decode,
        brokers::Registration::decode,
        cluster::ClusterId::decode,
        cluster::ProducerIdBlock::decode,
        configs::Config::decode,
        configs::Entity::decode_change,
        consumers::decode_offset,
        consumers::decode_owner,
        consumers::Member::decode,
        controller::decode_epoch,
        controller::Controller::decode,
        disk_events::decode,
        storm::Commit::decode,
        topics::Assignment::decode,
        topics::PartitionList::decode,
        topics::PartitionState::decode,
        ours::StoredVersion::decode,
        bridge::Bridge::decode,
        migration::Record::decode,
        migration::Page::decode,
    ];
}

fn read_import(bytes: &[u8]) {
    drop(ottla_migrator::parse_import(&String::from_utf8_lossy(bytes)));
}

fn read_settings(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for name in ["a.properties", "a.yaml"] {
        let Ok(mut source) = Source::parse(name.as_ref(), &text) else { continue };
        // These would have files read and names looked up.
        if !text.contains("location")
            && !text.contains("jaas")
            && !source.remove("max.connections.per.ip.overrides")
        {
            drop(Config::parse(&source));
        }
    }
    let system = SystemProperties::from_variables(|_| Some(text.to_string()));
    drop((jaas::sections(&text, &system), jaas::entry(&text), scram::Credential::parse(&text)));
    let decoy = |user: &str| scram::Credential::decoy(scram::Hash::Sha256, b"", user);
    drop(scram::Server::new(scram::Hash::Sha256, &text, "", decoy).map(|server| server.verify(&text)));
    // As PEM and as JKS. PKCS #12 is read by a library.
    for start in [&b"-----BEGIN "[..], &[0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2]] {
        drop(keystore::open(&[start, bytes].concat(), "", Some("")));
    }
}
