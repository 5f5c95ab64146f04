//! The migration page in headless Chromium, and the migrator's metrics and health.

use std::process::Command;

use ottla_tests::{Client, Kafka, Port, Process, Program, Scratch, run, until};

use super::fixture::{Fixture, assert_has};
use crate::storage::metrics::{documented, http, metric_names};

const HOSTILE: &str = "<img src=x onerror=\"document.title='taken'\">&amp;?#\\";

/// The document as the browser holds it once it has loaded.
fn browse(port: &Port, path: &str) -> String {
    let profile = Scratch::new("chromium");
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    chromium.args(["--disable-background-networking", "--disable-component-update", "--dump-dom"]);
    // Chromium has no sandbox for root.
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", profile.path().display()));
    run(chromium.arg(format!("http://{}{path}", port.address())), "").success()
}

fn await_metric(port: &Port, line: &str) {
    until(line, || {
        std::net::TcpStream::connect(port.address()).is_ok() && http(port, "GET /metrics").contains(line)
    });
}

#[test]
fn the_page_shows_every_group_and_names_stay_text() {
    let mut fixture = Fixture::start(Program::Ottla, &[]);
    fixture.set(HOSTILE, &[10, 20, 130]);
    fixture.commit(HOSTILE, "t", 0, 4);
    fixture.znodes.set(&format!("/consumers/{HOSTILE}/owners/t/1"), "<script>old()</script>");
    fixture.set("moved", &[100, 100, 100]);
    fixture.run(0, "cutover --group moved --quiet-period 0s");
    let mut consumer = Client::Java(Kafka::V4)
        .at(&fixture.cluster.endpoints())
        .with("client.id", "<b>new")
        .consumer("moved", "t");
    consumer.wait_for_partitions(3);

    let port = Port::reserve();
    let mut command = fixture.command(&format!("watch --http {} --interval 100ms", port.number()));
    let mut watch = Process::start(&mut command, &fixture.folder.log_path());
    await_metric(&port, r#"ottla_migrator_group_phase{group="moved",phase="kafka"} 1"#);
    let metrics = http(&port, "GET /metrics");
    for line in
        [r#"?#\\",store="zookeeper"} 170"#, r#"?#\\",store="kafka"} 96"#, r#"?#\\"} 6"#, r#"kind="new"} 1"#]
    {
        assert_has(&metrics, line);
    }

    let overview = browse(&port, "/");
    assert_has(&overview, "<title>Consumer groups · Ottla</title>");
    assert_has(&overview, "&lt;img src=x onerror=\"document.title='taken'\"&gt;&amp;amp;?#");
    let link = overview.split("href=\"").find(|rest| rest.starts_with("group?name=%3C")).unwrap();
    let hostile = browse(&port, &format!("/{}", link.split('"').next().unwrap()));
    for shown in [
        "&lt;script&gt;old()",
        "\"ZooKeeper\">10</td><td class=\"n\" data-title=\"Kafka\">4</td>",
        "<path class=\"drift\" d=\"M",
        "class=\"finding\"",
    ] {
        assert_has(&hostile, shown);
    }
    let moved = browse(&port, "/group?name=moved");
    assert_eq!(moved.matches(">new</span> &lt;b&gt;new-").count(), 3, "{moved}");
    for markup in ["<img", "<script", "<b>new", "<link", "url("] {
        assert!([&overview, &hostile, &moved].iter().all(|page| !page.contains(markup)), "{markup}");
    }

    for (request, status) in
        [("GET /health/ready", "200"), ("GET /group?name=none", "404"), ("POST /", "405")]
    {
        assert_has(&http(&port, request), &format!("HTTP/1.1 {status}"));
    }
    assert_has(&http(&port, "GET / HTTP/1.1\r\nHost: rebound.example\r\n\r\n"), "HTTP/1.1 403");
    assert_has(&fixture.run(2, &format!("watch --http {}", port.number())).stderr, "cannot serve HTTP");

    fixture.cluster.broker(1).kill();
    await_metric(&port, "ottla_migrator_stores_readable 0");
    assert!(!http(&port, "GET /metrics").contains("group_lag{"), "no stale value passes for a current one");
    assert_has(&http(&port, "GET /health/ready"), "HTTP/1.1 503");
    assert_has(&http(&port, "GET /health/live"), "HTTP/1.1 200");
    assert_has(&http(&port, "GET /"), "cannot be read");
    assert!(watch.terminate().success());
}

#[test]
fn the_page_is_searched_sorted_and_paged_and_its_progress_reaches_100() {
    let (fixture, port) = (Fixture::start(Program::Ottla, &[]), Port::reserve());
    let rows: String = (0..250).map(|number| format!("junk-{number:03},t,0,{}\n", number % 100)).collect();
    fixture.write("junk.csv", rows);
    fixture.run(0, "import junk.csv --to zookeeper");
    fixture.commit("modern", "t", 0, 99);
    fixture.znodes.set("/consumers/junk-007/ids/junk-007_a", "");
    let mut command = fixture.command(&format!("watch --http {} --interval 100ms", port.number()));
    let _watch = Process::start(&mut command, &fixture.folder.log_path());
    await_metric(&port, "\nottla_migrator_stores_readable 1");
    let names = |query: &str| -> Vec<String> {
        let page = http(&port, &format!("GET /?{query}"));
        page.split("group?name=").skip(1).map(|rest| rest.split('"').next().unwrap().into()).collect()
    };
    assert_eq!(
        ["", "page=3", "page=9", "page=x&sort=%3C"].map(|query| names(query).len()),
        [100, 51, 51, 100]
    );
    assert_eq!(names("search=K-24&sort=-group")[..2], ["junk-249", "junk-248"]);
    assert_eq!(names("sort=lag")[..3], ["junk-000", "junk-100", "junk-200"]);
    assert_eq!(
        (&names("sort=commit")[0], names("state=off-zookeeper")),
        (&"modern".into(), vec!["modern".into()])
    );
    let page = http(&port, "GET /?search=%22%3E%3Cimg");
    assert!(!page.contains("<img"), "{page}");
    for shown in [">0% of groups", "ZooKeeper still coordinates: 1", &fixture.cluster.zookeeper.hosts()] {
        assert_has(&page, shown);
    }

    fixture.znodes.delete("/consumers/junk-007/ids");
    fixture.run(0, "discard --group junk-* --idle-for 0s");
    until("the end", || http(&port, "GET /").contains(">100% of groups"));
}

#[test]
fn dual_commit_counts_and_times_what_it_writes() {
    let (fixture, port) = (Fixture::start(Program::Ottla, &[]), Port::reserve());
    fixture.set("g", &[1, 2, 3]);
    let _dual_commit = fixture.dual_commit(&format!("--group g --http {} --interval 100ms", port.number()));
    await_metric(&port, r#"ottla_migrator_group_phase{group="g",phase="dual"} 1"#);
    fixture.set("g", &[5]);
    await_metric(&port, r#"ottla_migrator_mirrored_offsets_total{to="kafka"} 4"#);
    fixture.commit("g", "t", 1, 9);
    await_metric(&port, r#"ottla_migrator_mirror_delay_seconds_count{to="zookeeper"} 1"#);
    await_metric(&port, r#"ottla_migrator_group_drift{group="g"} 0"#);
    assert_eq!(metric_names(&http(&port, "GET /metrics")), documented("migrator"));
}
