use super::*;

fn parse(name: &str, text: impl AsRef<[u8]>, overrides: &[&str]) -> Result<Config, String> {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join(name);
    std::fs::write(&file, text).unwrap();
    let parsed = Source::read(&file).and_then(|mut source| {
        overrides.iter().try_for_each(|pair| source.add_override(pair))?;
        Config::parse(&source)
    });
    parsed.map_err(|error| error.to_string().replace(&format!("{}/", dir.path().display()), ""))
}

fn properties(lines: &str) -> Result<Config, String> {
    parse("server.properties", format!("zookeeper.connect=zk:2181\n{lines}"), &[])
}

fn pairs(pairs: &[(&str, &str)]) -> Overrides {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

#[test]
fn a_wrong_value_names_its_key_and_line() {
    assert_eq!(
        properties("# a comment\n\nnum.partitions=six").unwrap_err(),
        "server.properties, line 4: num.partitions is \"six\": expected a whole number from 1 to 2147483647"
    );
    let yaml = "zookeeper.connect: zk\nlog:\n  dirs: [/a, /b]\n  retention.hours: soon\n";
    assert!(
        parse("a.yaml", yaml, &[])
            .unwrap_err()
            .starts_with("a.yaml, line 4: log.retention.hours is \"soon\"")
    );
    assert!(
        parse("a", "", &["zookeeper.connect=zk", "port=x"]).unwrap_err().starts_with("--override: port is")
    );
    assert!(parse("a", "", &[]).unwrap_err().starts_with("zookeeper.connect is not set"));
}

#[test]
fn yaml_keys_may_nest_and_its_numbers_stay_as_typed() {
    let yaml = "zookeeper:\n  connect: [a:1, b:2/kafka]\nbroker.rack: 0.10\nbroker.id: 7\nhost.name:\n";
    let config = parse("a.yml", yaml, &["broker.id=8"]).unwrap();
    assert_eq!(config.zookeeper.ensemble.connect, "a:1,b:2/kafka");
    assert_eq!(config.identity.rack.as_deref(), Some("0.10"));
    assert_eq!(config.identity.id, Some(BrokerId(8)));
}

#[test]
fn files_as_editors_save_them_mean_the_same() {
    let text = "zookeeper.connect = zk:2181  \r\nlog.dirs=/données, /b\r\n";
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1: Vec<u8> = text.chars().map(|c| c as u8).collect();
    for bytes in [text.into(), format!("\u{feff}{text}").into(), utf16, latin1] {
        let config = parse("a", bytes, &[]).unwrap();
        assert_eq!(config.zookeeper.ensemble.connect, "zk:2181");
        assert_eq!(config.storage.dirs, ["/données", "/b"].map(PathBuf::from));
    }
}

#[test]
fn only_a_broker_that_is_told_an_address_leaves_loopback() {
    let bind = |lines| properties(lines).unwrap().listeners.all[0].bind.to_string();
    assert_eq!(bind(""), "127.0.0.1:9092");
    assert_eq!(bind("port=9093"), ":9093");
    assert_eq!(bind("host.name=kafka1"), "kafka1:9092");
    assert_eq!(bind("listeners=PLAINTEXT://[::1]:1"), "[::1]:1");
    assert!(properties("listeners=PLAINTEXT://0.0.0.0:1").unwrap_err().contains("that clients can reach"));
}

#[test]
fn keys_that_are_unsafe_to_ignore_are_refused() {
    for lines in [
        "authorizer.class.name=x",
        "zookeeper.set.acl=true",
        "sasl.enabled.mechanisms=PLAIN,GSSAPI\nlisteners=SASL_PLAINTEXT://a:1",
        "listener.name.a.plain.sasl.server.callback.handler.class=x",
        "listeners=INSIDE://a:1",
    ] {
        assert!(properties(lines).unwrap_err().starts_with("server.properties, line 2: "), "{lines}");
    }
    assert!(properties("listeners=SASL_PLAINTEXT://a:1").unwrap_err().contains("Kerberos"));
    assert!(properties("listeners=SSL://a:1").unwrap_err().starts_with("ssl.keystore.location is not set"));
    assert!(properties("zookeeper.set.acl=false\nauthorizer.class.name=").is_ok());
}

#[test]
fn other_unused_keys_are_listed_and_a_slip_gets_a_hint() {
    let unused = properties("num.io.threads=8\nssl.provider=x\nlog.retention.hour=1").unwrap().unused;
    assert_eq!(unused.ignored, ["num.io.threads", "ssl.provider"]);
    let hint = "log.retention.hour is not a broker setting; is it log.retention.hours?";
    assert!(unused.unknown[0].ends_with(&format!("server.properties, line 4: {hint}")));
    assert!(parse("a.yaml", "zookeeper.connect: a\nlog.retention.hour: 1", &[]).unwrap_err().ends_with(hint));
}

#[test]
fn a_topic_falls_back_to_the_strongest_broker_key() {
    let broker = properties("log.retention.hours=2\nlog.retention.minutes=3").unwrap().topic_defaults;
    let retention = |topic, broker| TopicSettings::resolve(&pairs(topic), &[broker]).0.retention;
    assert_eq!(retention(&[], &broker), Some(Duration::from_secs(180)));
    assert_eq!(retention(&[("retention.ms", "-1")], &broker), None);
    assert_eq!(retention(&[], &pairs(&[("log.retention.hours", "-1")])), None);
    assert!(TopicSettings::resolve(&Overrides::new(), &[]).1.is_empty());
}

#[test]
fn an_unreadable_override_never_leads_to_deletion() {
    let (settings, errors) = TopicSettings::resolve(&pairs(&[("retention.ms", "1y")]), &[]);
    assert!(!settings.delete);
    assert_eq!(errors[0].to_string(), "retention.ms is \"1y\": expected a whole number, -1 or more");
}

#[test]
fn a_secret_is_in_no_error_and_no_description() {
    let sasl = "listeners=SASL_PLAINTEXT://a:1\nsecurity.inter.broker.protocol=SASL_PLAINTEXT\n\
                sasl.enabled.mechanisms=PLAIN\nsasl.mechanism.inter.broker.protocol=PLAIN\n\
                listener.name.sasl_plaintext.plain.sasl.jaas.config=m required user_a=hush username=a password=";
    let config = properties(&format!("{sasl}hush;")).unwrap();
    assert_eq!(config.listeners.inter_broker.sasl.as_ref().unwrap().password, "hush");
    assert!(!format!("{config:?}").contains("hush"));
    for lines in [&format!("{sasl}\"hush"), "listeners=SSL://a:1\nssl.keystore.key=hush"] {
        let error = properties(lines).unwrap_err();
        assert!(error.contains("cannot be used") && !error.contains("hush"), "{error}");
    }
}

#[test]
fn yaml_past_a_limit_is_refused_by_name() {
    let refusal = |text: String| parse("a.yaml", text, &[]).unwrap_err();
    assert!(refusal(format!("a: {}", "[".repeat(500_000))).contains("nest more than 64 deep"));
    assert!(refusal((0..50_000).map(|key| format!("k{key}: 1\n")).collect()).contains("more than 1000 keys"));
    assert!(refusal("# 3456789\n".repeat(110_000)).contains("larger than 1 MiB"));
}

#[test]
fn a_key_store_past_the_limit_is_refused_and_not_read_in_part() {
    let store = tempfile::NamedTempFile::new().unwrap();
    store.as_file().set_len((16 << 20) + 1).unwrap();
    let error = properties(&format!("listeners=SSL://a:1\nssl.keystore.location={}", store.path().display()));
    assert!(error.unwrap_err().contains("larger than 16 MiB"));
}
