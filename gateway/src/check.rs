//! `--check`: what a start would do, with nothing changed.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use ottla_operations::printable;
use ottla_wire::ids::{BrokerId, Timestamp};
use ottla_zk_schema::session::Zookeeper;
use ottla_zk_schema::topics;

use crate::brokers;
use crate::config::{Config, Mapping};
use crate::kafka::{self, Kafka};
use crate::znodes::plan::{self, Cluster};
use crate::znodes::tree::Tree;

#[derive(Default)]
pub struct Report {
    facts: Vec<String>,
    warnings: Vec<String>,
    faults: Vec<String>,
}

impl Report {
    pub fn passes(&self) -> bool {
        self.faults.is_empty()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (prefix, lines) in [("", &self.facts), ("Warning: ", &self.warnings), ("Fault: ", &self.faults)] {
            lines.iter().try_for_each(|line| writeln!(f, "{prefix}{}", printable(line)))?;
        }
        writeln!(
            f,
            "{}",
            if self.passes() { "The gateway can start." } else { "The gateway would not work." }
        )
    }
}

pub async fn check(config: &Config) -> Report {
    let mut report = Report { warnings: config.warnings.clone(), ..Report::default() };
    if let Err(error) = look(config, &mut report).await {
        report.faults.push(error.to_string());
    }
    report
}

async fn look(config: &Config, report: &mut Report) -> Result<()> {
    for listener in &config.listeners {
        report.facts.push(format!("Clients bootstrap from {}://{}", listener.name, listener.advertised));
        if listener.kafka.has_identity {
            report.warnings.push(format!("whoever reaches {} has the rights of its identity", listener.name));
            Kafka::connect(config.bootstrap.clone(), &listener.kafka.options).await?;
        }
    }
    let kafka = Kafka::connect(config.bootstrap.clone(), &config.own.options).await?;
    if config.own.lacks_login() {
        report.warnings.push("with no kafka.sasl.jaas.config, the brokers cannot be listed".into());
        return Ok(());
    }
    let metadata = kafka.metadata(None).await?;
    let mut taken: BTreeMap<_, _> =
        config.listeners.iter().map(|it| (it.bind.to_string(), it.name.clone())).collect();
    let all = metadata.brokers.iter().map(|it| (BrokerId(it.node_id.0), kafka::address(&it.host, it.port)));
    for (id, address) in BTreeMap::from_iter(all) {
        for listener in &config.listeners {
            match brokers::mapping(listener, id, &address) {
                Err(why) => report.faults.push(format!("broker {id} cannot be served: {why}")),
                Ok(Mapping { bind, advertised }) => {
                    let by = bind.as_ref().map_or("by another gateway".into(), |bind| format!("on {bind}"));
                    report.facts.push(format!(
                        "Broker {id} at {address} is served {by}, as {}://{advertised}",
                        listener.name
                    ));
                    let clash = bind.and_then(|bind| taken.insert(bind.to_string(), format!("broker {id}")));
                    report.faults.extend(
                        clash.map(|other| format!("broker {id} and {other} would have the same port")),
                    );
                }
            }
        }
    }
    let mut by_spelling = BTreeMap::new();
    for name in metadata.topics.iter().filter_map(|topic| topic.name.as_deref()) {
        if let Some(other) = by_spelling.insert(name.replace('.', "_"), name) {
            report.warnings.push(format!(
                "a Java 4 consumer of both {other} and {name} fails, as their metrics collide"
            ));
        }
    }
    let Some(settings) = &config.zookeeper else {
        report
            .warnings
            .push("with no ZooKeeper, consumers that use it cannot work, and v0 offsets are refused".into());
        return Ok(());
    };
    let zookeeper = Zookeeper::connect(settings.ensemble.clone()).await?;
    let session = zookeeper.session().await;
    let tree = Tree::read(&session).await?;
    if !session.may_write(&topics::all()).await? {
        report.faults.push(format!("ZooKeeper's ACLs do not let the gateway write {}", topics::all()));
    }
    let cluster = Cluster { metadata, uses_zookeeper: kafka.uses_zookeeper, endpoints: BTreeMap::new() };
    match plan::check_owner(&tree, &cluster, config.replaces_cluster) {
        Err(why) => report.faults.push(why),
        Ok(()) => {
            let plan = plan::plan(&tree, &cluster, config.replaces_cluster, Timestamp::now());
            report.warnings.extend(plan.held_back.into_iter().chain(plan.unheeded));
            let strays = plan.absent_topics.iter().filter(|(_, is_ours)| !is_ours);
            report
                .warnings
                .extend(strays.map(|(topic, _)| format!("topic {topic} is in ZooKeeper and not in Kafka")));
        }
    }
    zookeeper.close().await;
    Ok(())
}
