//! The Debian package, unpacked away from the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use ottla_tests::{Port, Process, Scratch, ZooKeeper, ZooKeeperRelease, broker_command, run, until};

#[test]
fn the_package_holds_each_program_with_its_manual_and_its_example_files_work() {
    let programs = Path::new(broker_command().get_program()).parent().unwrap().to_owned();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../packaging/build.sh");
    let (package, root) = (run(Command::new(script).arg(programs), "").success(), Scratch::new("package"));
    run(Command::new("dpkg-deb").args(["--extract", package.trim()]).arg(root.path()), "").success();
    for file in [
        "lib/systemd/system/ottla-broker.service",
        "lib/systemd/system/ottla-gateway.service",
        "usr/share/man/man1/ottla-gateway.1.gz",
        "lib/systemd/system/ottla-migrator.service",
        "usr/share/man/man1/ottla-broker.1.gz",
        "usr/share/man/man1/ottla-migrator-cutover.1.gz",
        "usr/share/bash-completion/completions/ottla-migrator.bash",
        "usr/share/zsh/vendor-completions/_ottla-broker",
        "usr/share/fish/vendor_completions.d/ottla-broker.fish",
    ] {
        assert!(fs::metadata(root.join(file)).is_ok_and(|found| found.len() > 0), "{file}");
    }

    let (zookeeper, port) = (ZooKeeper::start(ZooKeeperRelease::V3_8), Port::reserve());
    let installed = |program: &str, arguments: String| {
        let mut command = Command::new(root.join("usr/bin").join(program));
        command.current_dir(root.path()).args(arguments.split_whitespace());
        command
    };
    let (hosts, address) = (zookeeper.hosts(), port.address());
    let overrides = format!(
        "--override zookeeper.connect={hosts} --override listeners=PLAINTEXT://{address} --override log.dirs=data"
    );
    let mut broker = installed("ottla-broker", format!("etc/ottla/server.properties {overrides}"));
    let _broker = Process::start(&mut broker, &root.log_path());
    until("the broker", || zookeeper.znodes().get("/controller").is_some());
    run(Command::new("kcat").args(["-P", "-b", &address, "-t", "t"]), "a\nb\nc\n").success();
    let check = format!("etc/ottla/gateway.properties --bootstrap-server {address} --check");
    assert!(
        run(&mut installed("ottla-gateway", check), "").success().contains("as PLAINTEXT://127.0.0.1:190")
    );
    zookeeper.znodes().set("/consumers/billing/offsets/t/0", "2");
    let cutover = format!(
        "cutover --plan etc/ottla/plan.yaml --quiet-period 0s --zookeeper {hosts} --bootstrap-server {address}"
    );
    run(&mut installed("ottla-migrator", cutover), "").success();
    assert_eq!(
        run(Command::new("kcat").args(["-b", &address, "-c", "1", "-G", "billing", "t"]), "").success(),
        "c\n"
    );
}
