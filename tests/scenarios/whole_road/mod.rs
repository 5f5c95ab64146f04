//! docs/to-kafka-4.md from first to last, under clients of 0.8.2 that are never restarted.

mod runbook;
mod traffic;

use std::collections::BTreeMap;
use std::fs;

use ottla_tests::{
    Broker, Client, Cluster, Endpoints, Kafka, Process, Program, Scratch, Store, ZooKeeper, run, until,
};
use runbook::Runbook;
use traffic::{GROUP, PARTITIONS, TOPIC, Traffic};

const KAFKA_3: Program = Program::Kafka(Kafka::V3_9);
const KAFKA_4: Program = Program::Kafka(Kafka::V4);

struct Road {
    traffic: Traffic,
    gateways: BTreeMap<i32, (Process, Scratch)>,
    cluster: Cluster,
    runbook: Runbook,
    /// Where the migrator runs.
    folder: Scratch,
}

impl Road {
    #[track_caller]
    fn run(&self, line: &str, kafka: Kafka) -> String {
        run(self.runbook.command(line, kafka).current_dir(self.folder.path()), "").success()
    }

    fn check_each(&mut self, sign: &str) {
        let line = self.runbook.next(sign);
        for broker in &self.cluster.brokers {
            let folder = broker.config_file().with_file_name("");
            run(self.runbook.command(line, Kafka::V3_9).current_dir(folder), "").success();
        }
    }

    fn roll(&mut self, program: Program, changes: &str) {
        self.roll_with(program, changes, |_, _| {});
    }

    fn roll_with(&mut self, program: Program, changes: &str, while_stopped: impl Fn(&mut Self, i32)) {
        for id in 1..=3 {
            self.cluster.broker(id).stop();
            while_stopped(self, id);
            let broker = self.cluster.broker(id);
            self.runbook.edit(broker, changes);
            broker.set_program(program);
            broker.restart();
            // Kafka 0.8.2's Metadata has stale ISRs. These znodes are kept to the end, at last by the gateways.
            let znodes = self.cluster.zookeeper.znodes();
            for partition in 0..PARTITIONS {
                let path = format!("/brokers/topics/{TOPIC}/partitions/{partition}/state");
                until("every replica to be in sync", || {
                    znodes.json(&path).unwrap()["isr"].as_array().unwrap().len() == 3
                });
            }
            self.traffic.await_progress();
        }
    }

    /// Rolls with the page's next box.
    fn roll_next(&mut self, program: Program, sign: &str) {
        let changes = self.runbook.next(sign);
        self.roll(program, changes);
    }

    fn start_gateway(&mut self, id: i32, line: &str, settings: &str) {
        if let Some((mut running, _)) = self.gateways.remove(&id) {
            assert!(running.terminate().success());
        }
        let folder = Scratch::new(&format!("gateway-{id}"));
        fs::write(folder.join("gateway.properties"), self.runbook.spell(settings, id)).unwrap();
        let mut command = self.runbook.command(line, Kafka::V4);
        let process = Process::start(command.current_dir(folder.path()), &folder.log_path());
        self.gateways.insert(id, (process, folder));
    }

    fn end_step(&self, name: &str) {
        eprintln!("{name}: the longest pause was {:.1?}", self.traffic.longest_pause());
    }

    fn reach_kafka_3_9(&mut self) {
        self.check_each("--check");
        self.roll(Program::Ottla, "");
        self.roll_next(Program::Ottla, "version=2.8");
        self.roll_next(Program::Ottla, "version=3.9");
        self.check_each("--hand-back 3.9");
        self.roll(KAFKA_3, "");
    }

    /// Gives the gateways' file.
    fn put_gateways_in_front(&mut self) -> &'static str {
        self.roll_next(KAFKA_3, "DIRECT://");
        self.roll_next(KAFKA_3, "inter.broker.listener.name");
        let [settings, changes, line] = ["bootstrap.servers", "advertised.listeners", "ottla-gateway"]
            .map(|sign| self.runbook.next(sign));
        self.roll_with(KAFKA_3, changes, |road, id| road.start_gateway(id, line, settings));
        settings
    }

    /// Gives the controller.
    fn move_to_kraft(&mut self) -> Broker {
        let mut controller = Broker::configure(KAFKA_3, 100, &self.cluster.zookeeper, &[]);
        let settings = self.runbook.next("process.roles=controller");
        self.runbook.edit(&mut controller, settings);
        let znodes = self.cluster.zookeeper.znodes();
        self.runbook.define("CLUSTER_ID", znodes.json("/cluster/id").unwrap()["id"].as_str().unwrap());
        self.runbook.define("controller.properties", controller.config_file().display());
        let format = self.runbook.next("kafka-storage.sh");
        self.run(format, Kafka::V3_9);
        controller.launch();
        self.roll_next(KAFKA_3, "+zookeeper.metadata.migration.enable");
        until("the copy", || {
            controller.log().contains("Completed migration of metadata from ZooKeeper to KRaft")
        });
        self.roll_next(KAFKA_3, "process.roles=broker");

        self.runbook.edit(&mut controller, "-zookeeper.connect\n-zookeeper.metadata.migration.enable");
        self.restart_controller(&mut controller, KAFKA_3);
        let delete = self.runbook.next("delete /controller");
        self.run(delete, Kafka::V3_9);
        controller
    }

    fn restart_controller(&self, controller: &mut Broker, program: Program) {
        controller.stop();
        controller.set_program(program);
        controller.launch();
        until("the controller", || {
            controller.process().assert_running();
            controller.log_of_last_run().contains("Kafka Server started")
        });
    }

    fn upgrade_to_kafka_4(&mut self, controller: &mut Broker) {
        self.restart_controller(controller, KAFKA_4);
        self.roll_next(KAFKA_4, "-advertised.listeners");
        let upgrade = self.runbook.next("kafka-features.sh");
        self.run(upgrade, Kafka::V4);
    }

    fn move_the_group(&mut self) {
        let (line, log) = (self.runbook.next("bridge --hold"), self.folder.log_path());
        let mut command = self.runbook.command(line, Kafka::V4);
        let mut holder = Process::start(command.current_dir(self.folder.path()), &log);
        until("the holder", || {
            holder.assert_running();
            self.folder.log().contains("holding billing")
        });
        let direct = Endpoints { bootstrap: self.runbook.spell("kafka1:9192", 1), zookeeper: String::new() };
        self.traffic.add_consumer(Client::Java(Kafka::V4).at(&direct));
        self.traffic.await_progress();
        self.traffic.stop_old_consumer();
        self.traffic.await_progress();
        let cutover = self.runbook.next("cutover");
        self.run(cutover, Kafka::V4);
        assert!(holder.terminate().success());
    }

    fn switch_zookeeper_off(&mut self, survey: &str, settings: &str) {
        let retire = self.runbook.next("retire");
        self.run(retire, Kafka::V4);
        assert!(self.run(survey, Kafka::V4).contains("Nothing depends on ZooKeeper"));
        let line = self.runbook.next("ottla-gateway");
        for id in 1..=3 {
            self.start_gateway(id, line, settings);
            self.traffic.await_progress();
        }
        self.cluster.zookeeper.process(0).terminate();
    }
}

#[test]
#[ignore = "it restarts brokers 30 times; run by `make soak`"]
fn a_cluster_goes_from_0_8_2_to_4_4_and_its_clients_never_stop() {
    let old = Kafka::V0_8;
    let settings = [("min.insync.replicas", "2"), ("zookeeper.session.timeout.ms", "20000")];
    let cluster = Cluster::start(ZooKeeper::start(old.zookeeper()), Program::Kafka(old), 3, &settings);
    cluster.create_topic(TOPIC, PARTITIONS as usize, 3, &[]);
    let (traffic, runbook) = (Traffic::start(&cluster.endpoints()), Runbook::open(&cluster));
    let mut road =
        Road { traffic, gateways: BTreeMap::new(), cluster, runbook, folder: Scratch::new("migrator") };
    let survey = road.runbook.next("survey");
    assert!(road.run(survey, old).contains(GROUP));

    road.reach_kafka_3_9();
    road.end_step("Kafka 3.9");
    let gateway_settings = road.put_gateways_in_front();
    road.end_step("gateways");
    let mut controller = road.move_to_kraft();
    road.end_step("KRaft");
    road.upgrade_to_kafka_4(&mut controller);
    road.end_step("Kafka 4");
    road.move_the_group();
    road.end_step("the bridge");
    road.switch_zookeeper_off(survey, gateway_settings);
    let committed = || road.cluster.committed(Store::Topic, GROUP, TOPIC, 0);
    let before = committed();
    until("a commit with no ZooKeeper", || committed() > before);
    road.end_step("no ZooKeeper");

    assert!(road.runbook.is_finished());
    road.traffic.assert_none_lost();
}
