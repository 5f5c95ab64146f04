//! `survey`: every group with its best road, and what blocks Kafka 4. It writes to neither store.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use ottla_wire::ids::{Timestamp, Topic};
use ottla_zk_schema::ZnodePath;
use tokio::time::Instant;

use super::{CONCURRENCY, Context, Failure, bridge, spouts, status};
use crate::options::plan_text;
use crate::reconcile::{Bridging, Periods, Phase, Road, State};
use crate::report::{Outcome, Progress, Survey};
use crate::stores::kafka::{History, Identity};
use crate::stores::zookeeper::{Search, search};
use crate::stores::{Among, Look, StoreError, Target, chroot, files};

/// How long the page goes by one search for Storm's spouts.
const SEARCH_LIFE: Duration = Duration::from_secs(600);

/// Keeps what one reading can spare the next.
pub(super) struct Surveyor {
    periods: Periods,
    searches: bool,
    search: Option<(Instant, Search)>,
    history: History,
}

impl Surveyor {
    /// A plan, a root or a chroot says where the groups are, and nothing else is then looked for.
    pub fn new(context: &Context, periods: Periods, may_search: bool) -> Self {
        let scope = &context.scope;
        let is_told = scope.plan.is_some() || scope.storm_root.is_some() || scope.zookeeper_path.is_some();
        Self { periods, searches: may_search && !is_told, search: None, history: History::default() }
    }

    async fn search(&mut self, context: &Context) -> Result<Search, StoreError> {
        let stores = &context.stores;
        if self.searches && self.search.as_ref().is_none_or(|(made, _)| made.elapsed() > SEARCH_LIFE) {
            let session = stores.session_at(Some(&ZnodePath::root())).await?;
            self.search = Some((Instant::now(), search(&session, &chroot(&stores.settings.connect)).await?));
        }
        Ok(self.search.as_ref().map(|(_, found)| found.clone()).unwrap_or_default())
    }

    pub async fn read(
        &mut self,
        context: &Context,
        at_once: usize,
        shows_progress: bool,
    ) -> Result<(Vec<(Target, Outcome)>, Survey), StoreError> {
        let (stores, mut selection) = (&context.stores, context.selection.clone());
        let identity = stores.kafka.identity().await?;
        let spouts = spouts::add(stores, &identity, &self.search(context).await?, &mut selection).await?;
        let mut survey = Survey {
            zookeeper: stores.settings.connect.clone(),
            cluster_id: identity.cluster_id.clone(),
            storm_roots: spouts.roots,
            unknown: spouts.unknown,
            colliding_topics: colliding(stores.kafka.partitions(None).await?.into_iter().map(|id| id.topic)),
            ..Survey::default()
        };
        add_old_clients(context, &identity, &mut survey).await;

        let caught_up = context.catch_up(&mut self.history, None).await;
        let history = caught_up.is_ok().then_some(&self.history);
        survey.unknown.extend(caught_up.err());
        let mut in_kafka = Among::new();
        if selection.has_patterns() {
            in_kafka.extend(stores.kafka.groups().await?.into_iter().chain(self.history.groups().cloned()));
        }
        let targets = selection.targets(stores, &in_kafka).await?;
        let look = Look { history, no_coordinator: stores.lacks_offsets_topic().await?, ..Look::default() };
        let progress = shows_progress.then(|| Progress::new(context.command, targets.len()));
        let read = async |target: Target| {
            let outcome = self.of_group(context, &target, look).await;
            progress.iter().for_each(|progress| progress.finished(&target.name));
            (target, outcome)
        };
        let mut groups: Vec<_> = stream::iter(targets).map(read).buffered(at_once).collect().await;
        groups.retain(|(target, outcome)| match (&outcome.group, outcome.state()) {
            (_, Some(State::Empty)) => !spouts.holders.contains(&target.name),
            // It has been discarded since the search.
            (Some(group), _) if group.is_storm && !group.has_znodes => group.is_cut_over() || !self.searches,
            _ => true,
        });
        Ok((groups, survey))
    }

    async fn of_group(&self, context: &Context, target: &Target, look: Look<'_>) -> Outcome {
        let mut outcome = status::read(context, target, look).await;
        let bridging = match &outcome.group {
            Some(group) if !group.old_members.is_empty() && group.phase <= Phase::Dual => {
                bridge::foresee(context, target, group).await
            }
            _ => Bridging::NotAsked,
        };
        status::add_advice(&mut outcome, target, &bridging, self.periods);
        outcome
    }
}

/// In metrics a dot becomes an underscore. Old brokers let two such topics be made, and later ones do not.
fn colliding(topics: impl Iterator<Item = Topic>) -> Vec<Vec<Topic>> {
    let mut alike = BTreeMap::<String, BTreeSet<Topic>>::new();
    topics.for_each(|topic| _ = alike.entry(topic.as_str().replace('.', "_")).or_default().insert(topic));
    alike.into_values().filter(|topics| topics.len() > 1).map(Vec::from_iter).collect()
}

async fn add_old_clients(context: &Context, identity: &Identity, survey: &mut Survey) {
    let asked = identity.brokers.iter().map(|(id, address)| context.stores.kafka.old_clients(*id, address));
    let (mut latest, mut silent) = (BTreeMap::new(), Vec::new());
    for (id, answer) in identity.brokers.keys().zip(join_all(asked).await) {
        match answer {
            Ok(Some((since, clients))) => {
                survey.old_clients_since = survey.old_clients_since.max(Some(since));
                for mut client in clients {
                    let seen = std::mem::take(&mut client.last_seen);
                    latest
                        .entry(client)
                        .and_modify(|time: &mut Timestamp| *time = seen.max(*time))
                        .or_insert(seen);
                }
            }
            Ok(None) => silent.push(id.to_string()),
            Err(error) => {
                survey.unknown.push(format!("broker {id} did not tell which old clients it has: {error}"))
            }
        }
    }
    if !silent.is_empty() {
        let brokers = format!("broker{} {}", if silent.len() > 1 { "s" } else { "" }, silent.join(", "));
        survey.unknown.push(format!(
            "which clients send dropped versions to {brokers}: only a current Ottla keeps that list"
        ));
    }
    for (mut client, seen) in latest {
        client.last_seen = seen;
        survey.old_clients.push(client);
    }
}

pub(super) async fn run(
    context: &Context,
    periods: Periods,
    plan_file: Option<PathBuf>,
) -> Result<(Vec<Outcome>, Survey), Failure> {
    let (mut groups, mut survey) =
        Surveyor::new(context, periods, true).read(context, CONCURRENCY, true).await?;
    groups.sort_by_key(|(_, outcome)| outcome.state());
    if let Some(file) = plan_file {
        let planned: Vec<_> =
            groups.iter().filter_map(|(target, outcome)| plan_entry(target, outcome)).collect();
        let left_out =
            format!("Left out: {} to discard, unreadable or off ZooKeeper.", groups.len() - planned.len());
        if planned.is_empty() {
            tracing::warn!("no group is worth moving, so {} was not written", file.display());
        } else if !context.dry_run {
            files::create(&file, plan_text(&context.scope, &planned, &left_out)?.as_bytes())?;
            survey.plan_file = Some(file);
        }
    }
    Ok((groups.into_iter().map(|(_, outcome)| outcome).collect(), survey))
}

/// The group with the settings that it needs to move, and a comment.
fn plan_entry(target: &Target, outcome: &Outcome) -> Option<(Target, String)> {
    let (group, advice, mut target) = (outcome.group.as_ref()?, outcome.advice.as_ref()?, target.clone());
    let road = advice.road.filter(|road| *road != Road::Discard)?;
    let client = advice.client.as_ref().map(|client| format!(", {client}")).unwrap_or_default();
    let mut comment = format!("{}{client}. {}: {}.", advice.state.title(), road.name(), advice.reason);
    if group.partitions.values().any(|partition| partition.is_orphan()) {
        let existing = group.partitions.iter().filter(|(_, partition)| !partition.is_orphan());
        let existing: BTreeSet<_> = existing.map(|(id, _)| id.topic.clone()).collect();
        target.settings.topics = Some(existing).filter(|topics| !topics.is_empty());
        comment += " Once discard --orphans has run, topics can go.";
    }
    if let Some(side) = advice.prefer.filter(|_| target.settings.prefer.is_none()) {
        target.settings.prefer = Some(side);
        comment += " Its stores conflict, so check prefer.";
    }
    Some((target, comment))
}
