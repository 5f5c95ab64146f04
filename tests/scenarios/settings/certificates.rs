//! Key stores as OpenSSL makes them, on the listener between brokers.

use std::process::{Command, Stdio};

use ottla_tests::{Broker, Port, Program, SECRET, Scratch, ZooKeeper, ZooKeeperRelease, broker_command, run};

use super::{assert_refused, ottla};

/// Makes `NAME.p12` for each name, signed by `ca.crt` unless the name says otherwise. A `+` joins traits.
const SCRIPT: &str = r#"
set -e
key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
for ca in ca other; do openssl req -x509 -newkey rsa:2048 -nodes -keyout $ca.key -out $ca.crt -subj /CN=$ca; done
for name in "$@"; do
    new=$key ca=ca host=IP:127.0.0.1,DNS:localhost more= signing= packing= subject=localhost
    for trait in $(echo $name | tr + ' '); do
        case $trait in
            cn-only) host= more=basicConstraints=CA:FALSE ;;
            misnamed) host=${host:+DNS:elsewhere.example} subject=elsewhere.example ;;
            moved) host=DNS:localhost ;;
            renamed) subject=other ;;
            server-only) more=extendedKeyUsage=serverAuth ;;
            sha1 | md5) signing="$signing -$trait" ;;
            expired) signing="$signing -days -1" ;;
            version-1) host= ;;
            self-signed) more=basicConstraints=critical,CA:TRUE ;;
            untrusted) ca=other ;;
            rsa-*) new="-newkey rsa:${trait#rsa-} -nodes" ;;
            mac-*) packing="-macalg ${trait#mac-}" ;;
            legacy) packing=-legacy ;;
        esac
    done
    printf '%s\n' ${host:+subjectAltName=$host} $more > $name.ext
    [ -z "$host$more" ] || signing="$signing -extfile $name.ext"
    case $name in
        self-signed*) signing="$signing -signkey $name.key" ;;
        *) signing="$signing -CA $ca.crt -CAkey $ca.key" ;;
    esac
    openssl req $new -keyout $name.key -subj /CN=$subject -out $name.csr
    openssl x509 -req -in $name.csr -out $name.crt $signing
    case $name in self-signed*) [ $ca = other ] || cat $name.crt >> trusted.pem ;; esac
    openssl pkcs12 -export -in $name.crt -inkey $name.key -out $name.p12 -password env:SECRET $packing
done
cat ca.crt >> trusted.pem
"#;

pub struct Stores(Scratch);

impl Stores {
    pub fn make(names: &[&str]) -> Self {
        let folder = Scratch::new("stores");
        let mut shell = Command::new("sh");
        run(
            shell.args(["-c", SCRIPT, "sh"]).args(names).env("SECRET", SECRET).current_dir(folder.path()),
            "",
        )
        .success();
        Self(folder)
    }

    pub fn path(&self, name: &str) -> String {
        self.0.join(name).display().to_string()
    }

    /// Has brokers reach this one over TLS, on the port that is returned.
    pub fn secure(&self, broker: &mut Broker, key_store: &str) -> Port {
        let port = Port::reserve();
        broker.set("listeners", format!("PLAINTEXT://{},SSL://{}", broker.address(), port.address()));
        broker.set("security.inter.broker.protocol", "SSL");
        broker.set("ssl.keystore.location", self.path(key_store));
        broker.set("ssl.keystore.password", SECRET);
        broker.set("ssl.truststore.location", self.path("trusted.pem"));
        port
    }
}

#[test]
fn certificates_that_no_broker_would_accept_are_refused_with_the_cause_and_others_work() {
    let refusals = [
        ("expired", 1, "the certificate expired at 2"),
        ("cn-only", 1, "does not count for an IP address"),
        ("sha1", 1, "is signed with SHA-1, which is too weak unless ottla.ssl.allow.weak.certificates=true"),
        ("untrusted", 1, "is not signed by anyone in the trust store"),
        ("misnamed", 1, "is for elsewhere.example, and not for 127.0.0.1"),
        ("rsa-1024", 2, "has 1024 bits, which is too weak unless ottla.ssl.allow.weak.certificates=true"),
        ("mac-md5", 2, "takes a MAC of SHA-1 or SHA-2"),
    ];
    let stores =
        Stores::make(&[&refusals.map(|(name, ..)| name)[..], &["server-only", "mac-sha512"]].concat());
    let zookeeper = ZooKeeper::start(ZooKeeperRelease::V3_8);
    let mut broker = Broker::configure(Program::Ottla, 1, &zookeeper, &[]);
    for (name, code, cause) in refusals {
        let _port = stores.secure(&mut broker, &format!("{name}.p12"));
        assert_refused(&broker, code, &[cause]);
    }
    let _port = stores.secure(&mut broker, "ca.ext");
    assert_refused(&broker, 2, &["ca.ext cannot be read"]);
    let _port = stores.secure(&mut broker, "sha1.ext");
    assert_refused(&broker, 2, &["it is no PEM, PKCS #12 or JKS store"]);
    let _port = stores.secure(&mut broker, "server-only.p12");
    broker.set("ssl.client.auth", "required");
    assert_refused(&broker, 1, &["as a client's", "leaves out client authentication"]);
    broker.set("ssl.keystore.password", "wrong");
    assert_refused(&broker, 2, &["its password is wrong"]);
    assert_eq!(zookeeper.znodes().children("/"), ["zookeeper"]);

    let works = |broker: &mut Broker| {
        ottla(broker, &["--check"]).success();
        broker.restart();
    };
    let _port = stores.secure(&mut broker, "mac-sha512.p12");
    broker.set("ssl.client.auth", "none");
    ottla(&broker, &["--check"]).success();
    // What the refusal advises.
    let port = stores.secure(&mut broker, "cn-only.p12");
    broker.set("ssl.endpoint.identification.algorithm", "");
    broker.set("ssl.cipher.suites", "TLS_RSA_WITH_AES_128_CBC_SHA,TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256");
    works(&mut broker);
    let client =
        Command::new("openssl").args(["s_client", "-connect", &port.address()]).stdin(Stdio::null()).output();
    assert!(
        String::from_utf8_lossy(&client.unwrap().stdout).contains("Cipher is ECDHE-ECDSA-AES128-GCM-SHA256")
    );
    broker.stop();
    // With no trust store in the file, Java's option names one.
    let file = std::fs::read_to_string(broker.config_file()).unwrap();
    std::fs::write(broker.config_file(), file.replace("ssl.truststore.location", "#")).unwrap();
    let mut check = broker_command();
    check.arg("--check").arg(broker.config_file());
    assert_ne!(run(&mut check, "").code, Some(0));
    run(check.env("KAFKA_OPTS", format!("-Djavax.net.ssl.trustStore={}", stores.path("ca.crt"))), "")
        .success();
    // Clients may accept what brokers would not.
    let _port = stores.secure(&mut broker, "untrusted.p12");
    broker.set("security.inter.broker.protocol", "PLAINTEXT");
    works(&mut broker);
}

#[test]
fn a_broker_that_would_refuse_its_own_password_does_not_start() {
    let zookeeper = ZooKeeper::start(ZooKeeperRelease::V3_8);
    let settings = [
        ("security.inter.broker.protocol", "SASL_PLAINTEXT"),
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("sasl.mechanism.inter.broker.protocol", "PLAIN"),
        ("listener.name.sasl_plaintext.plain.sasl.jaas.config", "m required username=a password=b user_a=c;"),
    ];
    let mut broker = Broker::configure(Program::Ottla, 1, &zookeeper, &settings);
    broker.set("listeners", format!("SASL_PLAINTEXT://{}", broker.address()));
    assert_refused(&broker, 1, &["no user_a with its own password"]);
}
