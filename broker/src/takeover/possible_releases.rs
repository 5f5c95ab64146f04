//! Which releases could have left ZooKeeper as it is, for when no Kafka broker is running to ask.

use std::ops::RangeInclusive;

use ottla_wire::ids::Topic;
use ottla_wire::since;
use ottla_wire::version::Release;
use ottla_zk_schema::session::Session;
use ottla_zk_schema::topics::{self, Assignment};
use ottla_zk_schema::{brokers, cluster, controller, disk_events};

use crate::cluster::znodes::{self, ZnodeError};

pub(super) type Span = RangeInclusive<Release>;

/// `None` if there has never been a controller.
pub(super) async fn read(session: &Session) -> Result<Option<Span>, ZnodeError> {
    let (old, new) = (Release::old, Release::new);
    let (epoch, all) = (controller::epoch(), topics::all());
    let (Some(_), names) = tokio::try_join!(session.stat(&epoch), session.children(&all))? else {
        return Ok(None);
    };
    // A controller that knows topic ids gives one to every topic.
    if let Some(topic) = names.iter().flatten().find_map(|name| Topic::new(name).ok())
        && let Ok(Some((found, _))) =
            znodes::read(session, &topics::assignment(&topic), Assignment::decode).await
        && found.topic_id.is_some()
    {
        return Ok(Some(since::TOPIC_IDS..=Release::CURRENT));
    }
    let newest_first = [
        (cluster::features(), since::FEATURES..=Release::CURRENT),
        (disk_events::all(), since::LOG_DIR_EVENTS..=new(2, 6)),
        (cluster::producer_id_block(), since::PRODUCER_ID_BLOCK..=old(11, 0)),
        (cluster::id(), since::CLUSTER_ID..=old(10, 2)),
        (brokers::sequence(), since::BROKER_ID_SEQUENCE..=old(10, 0)),
        (topics::isr_changes(), since::ISR_CHANGE_NOTIFICATION..=old(10, 0)),
    ];
    for (path, span) in newest_first {
        if session.stat(&path).await?.is_some() {
            return Ok(Some(span));
        }
    }
    Ok(Some(old(8, 2)..=old(8, 2)))
}
