use std::path::Path;

use ottla_wire::ids::BrokerId;

use super::*;

const LOGIN: &str = r#"m required username="gateway" password="hush";"#;

fn read(lines: &str) -> Result<Config, String> {
    let source = Source::parse(Path::new("g.properties"), &format!("bootstrap.servers=k:9092\n{lines}"));
    Config::parse(&source.unwrap()).map_err(|error| error.to_string())
}

fn served(config: &Config, broker: i32) -> Result<String, String> {
    let Mapping { bind, advertised } = config.listeners[0].mapping(BrokerId(broker))?;
    Ok(format!("{} as {advertised}", bind.map_or("elsewhere".into(), |bind| bind.to_string())))
}

#[test]
fn a_broker_follows_on_from_the_listener_unless_it_has_keys_of_its_own() {
    assert_eq!(served(&read("").unwrap(), 0).unwrap(), "127.0.0.1:19093 as 127.0.0.1:19093");
    let config = read(
        "listeners=PLAINTEXT://0.0.0.0:1000\nadvertised.listeners=plaintext://front:2000\n\
         ottla.broker.2.listeners=PLAINTEXT://:9092\nottla.broker.3.advertised.listeners=PLAINTEXT://k3:9092",
    )
    .unwrap();
    let all = [1, 2, 3].map(|broker| served(&config, broker).unwrap());
    assert_eq!(all, ["0.0.0.0:1002 as front:2002", ":9092 as front:9092", "elsewhere as k3:9092"]);
    assert!(served(&config, 65_000).unwrap_err().ends_with("set ottla.broker.65000.listeners"));
}

#[test]
fn only_a_listener_with_keys_of_its_own_has_an_identity() {
    let config = read(&format!(
        "kafka.security.protocol=sasl_plaintext\nkafka.sasl.mechanism=plain\nkafka.sasl.jaas.config={LOGIN}\n\
         listeners=SASL_PLAINTEXT://:1000,OLD://:2000\nlistener.security.protocol.map=OLD:PLAINTEXT\n\
         listener.name.old.kafka.sasl.jaas.config={LOGIN}"
    ))
    .unwrap();
    let [new, old] = [0, 1].map(|index| config.listeners[index].kafka.has_identity);
    assert_eq!((config.own.has_identity, new, old), (true, false, true));
}

#[test]
fn a_slip_is_refused_with_its_line_and_never_with_a_password() {
    for (lines, expected) in [
        ("bootstrap.servers=k", "line 2: bootstrap.servers is \"k\": expected Kafka's brokers as host:port"),
        ("Bootstrap.Server=k:1", "is not a gateway setting; is it bootstrap.servers?"),
        ("security.protocol=SSL", "is it kafka.security.protocol?"),
        ("sasl.jaas.config=hush", "put kafka. before it"),
        ("kafka.sasl.jaas.config=hush", "kafka.security.protocol has no SASL"),
        ("kafka.security.protocol=SASL_PLAINTEXT\nkafka.sasl.jaas.config=hush", "it must be like"),
        ("listeners=SASL_PLAINTEXT://:1000", "promises a login"),
        ("listeners=SSL://:1000", "ssl.keystore.location is not set"),
        ("ottla.broker.1.listeners=OTHER://:1", "names from listeners, not OTHER"),
        ("ottla.broker.one.listeners=PLAINTEXT://:1", "is not a gateway setting"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:1", "that clients can reach"),
    ] {
        let error = read(lines).unwrap_err();
        assert!(error.contains(expected) && !error.contains("hush"), "{error}");
    }
}
