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
fn a_properties_file_is_latin_1_and_yaml_is_utf_8() {
    let dirs = |name, bytes: &[u8]| parse(name, bytes, &["zookeeper.connect=zk"]).map(|it| it.storage.dirs);
    let text = "log.dirs = /données, /voilà  \r\n";
    let as_kafka = Ok(vec!["/donnÃ©es".into(), "/voilÃ\u{a0}".into()]);
    assert_eq!(dirs("a", text.as_bytes()), as_kafka);
    assert_eq!(dirs("a", format!("\u{feff}{text}").as_bytes()), as_kafka);
    assert_eq!(dirs("a", b"log.dirs=/donn\xe9es"), Ok(vec!["/données".into()]));
    assert_eq!(dirs("a.yaml", "log.dirs: /données".as_bytes()), Ok(vec!["/données".into()]));
    assert!(
        dirs("a.yaml", b"\nlog.dirs: /donn\xe9es")
            .unwrap_err()
            .ends_with("line 2 is not valid UTF-8; save it as UTF-8")
    );
    assert_eq!(properties(r"broker.rack=\ud83d\udd11").unwrap().identity.rack.unwrap(), "🔑");
}

#[test]
fn a_log_directory_that_was_filled_under_the_utf_8_reading_is_not_left() {
    let parent = tempfile::tempdir().unwrap();
    let parent = parent.path().display();
    let line = format!("log.dirs={parent}/données");
    assert!(properties(&line).unwrap().warnings[0].contains("line 2: log.dirs was saved as UTF-8"));

    std::fs::create_dir(format!("{parent}/données")).unwrap();
    std::fs::write(format!("{parent}/données/meta.properties"), "broker.id=1").unwrap();
    let refusal = properties(&line).unwrap_err();
    for (spelled, meant) in [(r"donn\u00e9es", "données"), (r"donn\u00c3\u00a9es", "donnÃ©es")] {
        let line = format!("log.dirs={parent}/{spelled}");
        assert!(refusal.contains(&line), "{refusal}");
        let config = properties(&line).unwrap();
        assert_eq!(
            (config.storage.dirs, config.warnings),
            (vec![format!("{parent}/{meant}").into()], vec![])
        );
    }
    std::os::unix::fs::symlink("données", format!("{parent}/donnÃ©es")).unwrap();
    assert!(properties(&line).is_ok());
}

#[test]
fn an_error_that_comes_of_the_reading_says_so() {
    let error = parse("a", "zookeeper.connect=zk/École", &[]).unwrap_err();
    assert!(error.contains("a znode's path") && error.contains("so in zookeeper.connect write"), "{error}");
}

#[test]
fn odd_values_that_kafka_takes_are_taken() {
    for line in [
        "log.cleaner.backoff.ms=0",
        "controlled.shutdown.retry.backoff.ms=0",
        "log.flush.offset.checkpoint.interval.ms=0",
        "replica.socket.timeout.ms=0",
        "default.replication.factor=0",
        "default.replication.factor=-1",
        "port=tcp://127.0.0.1:1",
    ] {
        let warnings = properties(line).unwrap().warnings;
        assert!(warnings.len() == 1 && warnings[0].contains(line.split('=').next().unwrap()), "{warnings:?}");
    }
    let config = properties(
        "log.retention.ms=-2\nzookeeper.connection.timeout.ms=0\nmax.connections=0\nreplica.fetch.min.bytes=-1\n\
         log.cleaner.min.cleanable.ratio=0.25d\nconnections.max.idle.ms=-2\nnode.id=4\n\
         principal.builder.class=org.apache.kafka.common.security.auth.DefaultPrincipalBuilder\n\
         ssl.engine.factory.class=org.apache.kafka.common.security.ssl.DefaultSslEngineFactory\n\
         sasl.server.callback.handler.class=org.apache.kafka.common.security.plain.internals.PlainServerCallbackHandler",
    )
    .unwrap();
    let (topic, errors) = TopicSettings::resolve(&Overrides::new(), &[&config.topic_defaults]);
    assert_eq!((topic.retention, topic.min_cleanable_dirty_ratio, errors), (None, 0.25, vec![]));
    assert_eq!((config.network.limits.all.open, config.replication.fetch_min_bytes), (Some(0), 0));
    assert_eq!(config.zookeeper.connection_timeout, Duration::from_secs(18));
    assert_eq!((config.identity.node_id, config.warnings), (Some(BrokerId(4)), vec![]));
}

#[test]
fn a_retention_of_zero_is_refused_where_it_counts() {
    assert!(properties("log.retention.minutes=0").unwrap_err().contains("log.retention.minutes is \"0\""));
    assert!(properties("log.retention.minutes=0\nlog.retention.ms=1000").is_ok());
}

#[test]
fn the_chroot_is_all_that_follows_the_first_slash() {
    let config = parse("a", "zookeeper.connect=a:1/kafka,b:1/kafka", &[]).unwrap();
    assert_eq!(config.zookeeper.ensemble.connect, "a:1/kafka,b:1/kafka");
    assert!(config.warnings[0].contains("has the chroot \"/kafka,b:1/kafka\""));
}

#[test]
fn only_what_is_advertised_is_advertised_and_in_that_order() {
    let advertised = |list: &str| -> Vec<String> {
        let config = properties(&format!(
            "listeners=SPARE://0.0.0.0:1,PLAINTEXT://a:2,OTHER://a:3\nadvertised.listeners={list}\n\
             listener.security.protocol.map=SPARE:PLAINTEXT,PLAINTEXT:PLAINTEXT,OTHER:PLAINTEXT"
        ));
        config
            .unwrap()
            .listeners
            .all
            .iter()
            .filter_map(|it| Some(it.advertised.as_ref()?.to_string()))
            .collect()
    };
    assert_eq!(advertised("PLAINTEXT://b:2"), ["b:2"]);
    assert_eq!(advertised("OTHER://b:3,PLAINTEXT://b:2"), ["b:3", "b:2"]);
    assert_eq!(advertised("OTHER://b:3"), ["b:3", "a:2"]);
}

#[test]
fn stored_settings_override_the_file_where_kafka_would_take_them() {
    use ottla_zk_schema::configs::Entity;
    let file = properties("listeners=PLAINTEXT://file:1\nmax.connections=1\nnum.partitions=1").unwrap();
    let for_all = pairs(&[
        ("listeners", "PLAINTEXT://all:1"),
        ("max.connections", "2"),
        ("max.connections.per.ip", "2"),
    ]);
    let own = pairs(&[
        ("advertised.listeners", "PLAINTEXT://own:1"),
        ("max.connections", "3"),
        ("num.partitions", "3"),
        ("log.retention.ms", "3"),
        ("listener.name.ssl.ssl.key.password", "encryptedPassword:hush"),
    ]);
    let overlaid =
        Overlaid::new(file.source(), &[(Entity::AllBrokers, for_all), (Entity::Broker(BrokerId(1)), own)]);
    let why = "listener.name.ssl.ssl.key.password in /config/brokers/1 (password.encoder.secret is not set)";
    assert_eq!(overlaid.encrypted, [why]);
    let config = Config::parse(&overlaid.source).unwrap();
    let listener = &config.listeners.all[0];
    assert_eq!((&*listener.bind.host, listener.advertised_host()), ("file", Some("own".into())));
    assert_eq!((config.network.limits.all.open, config.network.limits.per_address), (Some(3), Some(2)));
    assert_eq!((config.topics.partitions, config.topic_defaults), (1, Overrides::new()));
}

#[test]
fn a_key_whose_loss_would_be_seen_is_a_warning_unless_it_asks_for_nothing() {
    let warnings = |line: &str| parse("a", "", &["zookeeper.connect=zk", line]).unwrap().warnings;
    for (key, asks, harmless) in [
        ("metric.reporters", "io.example.Reporter", "org.apache.kafka.common.metrics.JmxReporter"),
        ("listener.name.outside.ssl.provider", "Conscrypt", "SunJSSE"),
        ("listener.name.a.plain.sasl.login.class", "io.example.Login", ""),
        ("zookeeper.ssl.crl.enable", "true", "FALSE"),
        ("log.retention.hours.per.topic", "a:1000", ""),
    ] {
        assert!(
            warnings(&format!("{key}={asks}"))[0]
                .starts_with(&format!("--override: {key} is not honoured: "))
        );
        assert_eq!(warnings(&format!("{key}={harmless}")), [""; 0]);
    }
    assert!(warnings("ssl.client.auht=required")[0].ends_with("is it ssl.client.auth?"));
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
        "sasl.enabled.mechanisms=AWS_MSK_IAM\nlisteners=SASL_PLAINTEXT://a:1",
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
    let config = properties("num.io.threads=8\nssl.protocol=TLS\nlog.retention.hour=1").unwrap();
    assert_eq!(config.ignored, ["num.io.threads", "ssl.protocol"]);
    let hint = "log.retention.hour is not a broker setting; is it log.retention.hours?";
    assert!(config.warnings[0].ends_with(&format!("server.properties, line 4: {hint}")));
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
    let login = &config.listeners.inter_broker.sasl.as_ref().unwrap().credential;
    assert!(matches!(login, ottla_client::Credential::Password { password, .. } if password == "hush"));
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

#[test]
fn only_kafkas_own_replica_selector_is_taken() {
    let selects = |class: &str| {
        properties(&format!("replica.selector.class={class}")).map(|it| it.replication.rack_aware_reads)
    };
    assert_eq!(selects("org.apache.kafka.common.replica.RackAwareReplicaSelector"), Ok(true));
    assert_eq!(selects(""), Ok(false));
    assert_eq!(selects("com.example.Nearest"), Ok(false));
    let warnings = properties("replica.selector.class=com.example.Nearest").unwrap().warnings;
    assert!(warnings[0].contains("replica.selector.class is not"), "{warnings:?}");
}
