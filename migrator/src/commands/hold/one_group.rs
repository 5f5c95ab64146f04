//! One group: waits until it has a bridge that needs a holder and no other instance has it, and then holds it.

use std::time::Duration;

use futures::FutureExt;
use ottla_zk_schema::brokers;
use ottla_zk_schema::ottla::bridge;
use ottla_zk_schema::session::{Session, Watch};

use super::holding::{self, End};
use super::{RETRY_PAUSE, Shared};
use crate::commands::alarms::Alarms;
use crate::commands::change;
use crate::commands::locks::Lock;
use crate::reconcile::{Finding, Kind};
use crate::report::{Event, Outcome};
use crate::stores::zookeeper::{BridgeZnodes, Brokers};
use crate::stores::{StoreError, Target};

/// Between two tries to bridge a group that was refused.
const REFUSAL_PAUSE: Duration = Duration::from_secs(30);

struct Keeper<'a> {
    shared: &'a Shared<'a>,
    target: &'a Target,
    znodes: BridgeZnodes,
    alarms: Alarms,
    /// Why it could not be bridged. Once a bridge has been seen, its end is the operator's will.
    refusal: Option<Vec<Finding>>,
    /// On the bridge's znode, and on the brokers'. One that has not fired is kept.
    watches: [Option<Watch>; 2],
    watching: &'static str,
}

fn refusal(outcome: Outcome) -> Option<Vec<Finding>> {
    let is_done = outcome.group.as_ref().is_some_and(|group| group.is_cut_over());
    (outcome.plan.has_errors() && !is_done).then_some(outcome.plan.findings)
}

/// Ends only for a group that can never have a bridge.
pub(super) async fn run(shared: &Shared<'_>, target: &Target, outcome: Outcome) {
    let mut alarms = Alarms::new(&target.name, shared.context.output);
    for warning in outcome.plan.findings.iter().filter(|finding| !finding.is_error()) {
        alarms.tell(&Event::Alarm(&[warning]));
    }
    let refusal = refusal(outcome);
    let is_plain = target.settings.zookeeper_path.is_none();
    let Some(znodes) = BridgeZnodes::new(&target.name).filter(|_| is_plain) else {
        return alarms.update(&refusal.unwrap_or_default(), |_| true);
    };
    let mut keeper = Keeper { shared, target, znodes, alarms, refusal, watches: [None, None], watching: "" };
    let mut lock = None;
    loop {
        if let Err(finding) = keeper.look(&mut lock).await {
            keeper.alarms.update(&[finding], |_| false);
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

impl Keeper<'_> {
    /// Does what the bridge calls for, until that may have changed.
    async fn look(&mut self, lock: &mut Option<Lock>) -> Result<(), Finding> {
        let (stores, finding) = (&self.shared.context.stores, |error: StoreError| error.finding());
        let session = stores.session().await.map_err(finding)?;
        let Some(found) = self.read(&session).await.map_err(finding)? else {
            self.wait_for_bridge().await;
            return Ok(());
        };
        self.refusal = None;
        if !found.is_held() {
            return self.watch_coordinator(&session).await.map_err(finding);
        }
        let lock = match lock {
            Some(lock) => lock,
            None => {
                let reserved = self.shared.locks.reserve(&stores.settings, self.znodes.lock()).await;
                lock.insert(reserved.map_err(|why| Finding::new(Kind::Unreadable, why))?)
            }
        };
        self.hold(&session, lock).await.map_err(finding)
    }

    async fn read(&mut self, session: &Session) -> Result<Option<bridge::Bridge>, StoreError> {
        if self.watches[0].as_mut().is_none_or(|watch| watch.now_or_never().is_some()) {
            self.watches[0] = None;
            self.watches[0] = Some(session.watch_stat(self.znodes.switch()).await?.1);
        }
        session.sync().await?;
        self.znodes.read(session).await
    }

    fn tell_watching(&mut self, why: &'static str) {
        if std::mem::replace(&mut self.watching, why) != why {
            self.alarms.tell(&Event::Watching(why));
        }
    }

    async fn wait_for_bridge(&mut self) {
        self.alarms.update(self.refusal.as_deref().unwrap_or_default(), |_| true);
        if self.refusal.is_none() {
            self.tell_watching("it has no bridge");
        }
        tokio::select! {
            () = fired(&mut self.watches[0]) => {}
            () = tokio::time::sleep(REFUSAL_PAUSE), if self.refusal.is_some() => {
                let (Shared { context, put_up, .. }, targets) = (self.shared, std::slice::from_ref(self.target));
                self.refusal = change::run(context, targets, *put_up).await.pop().and_then(refusal);
            }
        }
    }

    /// Two hosts must never run one bridge, so all that can be done for this one is an alarm.
    async fn watch_coordinator(&mut self, session: &Session) -> Result<(), StoreError> {
        if self.watches[1].is_none() {
            self.watches[1] = Some(session.watch_children(&brokers::ids()).await?.1);
        }
        let lost = match self.znodes.brokers(session).await? {
            Brokers::Kafka { replica: Some(id), .. } => Some(Finding::new(
                Kind::CannotBridge,
                format!(
                    "its bridge is Ottla's to run, and broker {id}, which may come to coordinate it, is Apache Kafka"
                ),
            )),
            _ => None,
        };
        self.tell_watching("Ottla's coordinator runs its bridge");
        self.alarms.update(lost.as_slice(), |_| true);
        let [switch, brokers] = &mut self.watches;
        tokio::select! {
            () = fired(switch) => {}
            () = fired(brokers) => {}
        }
        Ok(())
    }

    async fn hold(&mut self, session: &Session, lock: &Lock) -> Result<(), StoreError> {
        self.watching = "";
        self.alarms.update(&[], |_| true);
        let (holder, name) = (lock.session().await, &self.target.name);
        if !lock.is_ours(&holder).await? {
            lock.take(&holder, session, || self.alarms.tell(&Event::Standby("holding"))).await?;
        }
        if holding::run(self.shared, name, (&self.znodes, lock), &mut self.alarms).await == End::BridgeGone {
            // It may have joined again since the command that ended the bridge removed it.
            let removed = self.shared.context.stores.kafka.remove_holder(name).await;
            lock.release(&lock.session().await).await?;
            removed?;
        }
        Ok(())
    }
}

async fn fired(watch: &mut Option<Watch>) {
    futures::future::OptionFuture::from(watch.as_mut()).await;
    *watch = None;
}
