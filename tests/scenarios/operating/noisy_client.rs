use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use ottla_tests::{Client, Cluster, Kafka, Load, Port, Program, Record, Tool, until};

use crate::storage::metrics::{http, metric};

const NOISY: &str = r#"{user="ANONYMOUS",client="bulk*job"}"#;

#[test]
fn a_noisy_client_is_found_in_the_metrics_and_slowed_and_nobody_else_is() {
    for kafka in Kafka::V3_9.tools() {
        let port = Port::reserve();
        let cluster = Cluster::single(Program::Ottla, &[("ottla.metrics.listener", &port.address())]);
        ["live", "bulk"].iter().for_each(|topic| cluster.create_topic(topic, 1, 1, &[]));
        let load = Load::start(&cluster.endpoints(), "live", 1);
        let configs = |arguments: &str| {
            kafka
                .tool(Tool::Configs, &format!("--bootstrap-server {} {arguments}", cluster.bootstrap()))
                .success()
        };
        let total = |name: &str| metric(&port, &format!("ottla_client_{name}_total{NOISY}"));
        let mut producer =
            Client::Librdkafka.at(&cluster.endpoints()).with("client.id", "bulk*job").producer("bulk");
        let mut write = || {
            producer.send([Record { partition: 0, key: None, value: Some(vec![0; 50_000]) }]);
            producer.flush();
        };
        (0..20).for_each(|_| write());

        let metrics = http(&port, "GET /metrics");
        let series = metrics
            .lines()
            .filter_map(|line| line.strip_prefix("ottla_client_produced_bytes_total")?.rsplit_once(' '));
        assert_eq!(series.max_by_key(|(_, bytes)| bytes.parse::<u64>().unwrap()).unwrap().0, NOISY);
        assert!(total("requests") >= 20 && total("throttled_milliseconds") == 0);

        let (start, before) = (Instant::now(), total("produced_bytes"));
        configs("--alter --client bulk*job --add-config producer_byte_rate=20000");
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| (0..1000).take_while(|_| !is_done.load(Ordering::Relaxed)).for_each(|_| write()));
            until("the client to be throttled", || total("throttled_milliseconds") > 0);
            let described = configs("--describe --entity-type clients");
            load.await_progress();
            let bytes = total("produced_bytes") - before;
            is_done.store(true, Ordering::Relaxed);
            assert!(described.contains("client-id 'bulk*job' are producer_byte_rate=20000"), "{described}");
            assert!(bytes as f64 <= (start.elapsed().as_secs_f64() + 1.0) * 20_000.0 + 51_000.0, "{bytes}");
            configs("--alter --client bulk*job --delete-config producer_byte_rate");
        });
        let throttled = total("throttled_milliseconds");
        (0..20).for_each(|_| write());
        assert_eq!(total("throttled_milliseconds"), throttled);
        let metrics = http(&port, "GET /metrics");
        let slowed = metrics
            .lines()
            .filter(|line| line.starts_with("ottla_client_throttled") && !line.ends_with(" 0"));
        assert_eq!(slowed.count(), 1, "{metrics}");
        load.finish();
    }
}
