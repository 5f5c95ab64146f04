//! Passwords that stand outside the settings. Apache Kafka runs on the same file, so both must read it alike.

use std::fs;

use ottla_tests::{
    Broker, Kafka, Port, Program, Scratch, ZooKeeper, ZooKeeperRelease, migrator_command, run,
};

use super::PLAIN;

const CLASS: &str = "org.apache.kafka.common.config.provider";

#[test]
fn a_login_comes_from_a_file_a_directory_the_environment_or_a_jaas_section() {
    let (zookeeper, folder, port) =
        (ZooKeeper::start(ZooKeeperRelease::V3_8), Scratch::new("secrets"), Port::reserve());
    let write = |name: &str, text: &str| {
        fs::write(folder.join(name), text).unwrap();
        folder.join(name).display().to_string()
    };
    let (file, directory) = (write("secrets", "ann = hush-é\r\n"), folder.path().display());
    write("bob", "hush-bob");
    let jaas = write("jaas", &format!("KafkaClient {{ {PLAIN} username=bob password=\"hush-bob\"; }};"));
    let key = "listener.name.sasl_plaintext.plain.sasl.jaas.config";
    let users = format!("{PLAIN} user_ann=\"${{f:{file}:ann}}\" user_bob=\"${{d:{directory}:bob}}\";");
    let mut broker = Broker::configure(Program::Ottla, 1, &zookeeper, &[]);
    for (key, value) in [
        ("listeners", &*format!("PLAINTEXT://{},SASL_PLAINTEXT://{}", broker.address(), port.address())),
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("config.providers", "f,d"),
        ("config.providers.f.class", &format!("{CLASS}.FileConfigProvider")),
        ("config.providers.d.class", &format!("{CLASS}.DirectoryConfigProvider")),
        (key, &users),
    ] {
        broker.set(key, value);
    }

    let survey = |login: &str, variable: &str, value: &str| {
        let properties =
            write("client", &format!("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n{login}"));
        let mut command = migrator_command();
        command.args(["survey", "--zookeeper", &zookeeper.connect_string(), "--command-config", &properties]);
        run(command.args(["--bootstrap-server", &port.address()]).env(variable, value), "")
    };
    let as_ann = format!(
        "config.providers=e\nconfig.providers.e.class={CLASS}.EnvVarConfigProvider\n\
         sasl.jaas.config={PLAIN} username=ann password=\"${{e:WORD}}\";"
    );
    for program in [Program::Ottla, Program::Kafka(Kafka::V3_9)] {
        broker.set_program(program);
        broker.restart();
        survey(&as_ann, "WORD", "hush-é").success();
        survey("", "KAFKA_OPTS", &format!("-Djava.security.auth.login.config=file:{jaas}")).success();
        let refused = survey(&as_ann, "WORD", &format!("${{f:{file}:ann}}"));
        assert!(refused.stderr.contains("refused the user name or password"), "{}", refused.stderr);
        broker.stop();
        assert!(!broker.log().contains("hush"));
    }

    assert!(survey(&as_ann, "OTHER", "").stderr.contains("${e:WORD} has no value"));
    write("secrets", "anne=hush");
    let said = broker.run_ottla("").stderr;
    assert!(said.contains(key) && said.contains("no such key") && !said.contains("hush"), "{said}");
}
