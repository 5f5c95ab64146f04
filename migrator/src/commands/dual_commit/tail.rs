//! Follows the offsets topic, so that commits are noticed without asking about every partition all the time.

use std::time::Duration;

use ottla_wire::ids::Offset;
use ottla_wire::offsets_topic::Entry;
use tokio::time::Instant;

use super::Shared;
use crate::stores::kafka::Positions;

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// While the topic cannot be read, every group is read this often.
const POLL_INTERVAL: Duration = Duration::from_secs(5);

pub(super) async fn follow(shared: &Shared) {
    let (kafka, positions) = (&shared.context.stores.kafka, Positions::default());
    let prompt_all =
        || shared.inboxes.lock().values().for_each(|inbox| inbox.post(|mail| mail.everything = true));
    let prompt = |entry: Entry| {
        let Some(inbox) = shared.inboxes.lock().get(entry.group()).cloned() else { return };
        inbox.post(|mail| match entry {
            Entry::Offset { partition, commit, .. } => {
                mail.commits.insert(partition, commit.and_then(|commit| Offset::from_wire(commit.offset.0)));
            }
            Entry::Group { .. } => mail.members = true,
        });
    };
    let (mut polled, mut warned) = (Instant::now(), false);
    loop {
        let started = Instant::now();
        let result = match kafka.position_at_end(&positions).await {
            Ok(skipped) => {
                // What lies before a new position is found by reading the groups.
                if skipped {
                    prompt_all();
                }
                let result = kafka.follow(&positions, &prompt).await;
                if started.elapsed() > POLL_INTERVAL {
                    (polled, warned) = (Instant::now(), false);
                }
                result
            }
            Err(error) => Err(error),
        };
        if polled.elapsed() > POLL_INTERVAL {
            if let Some(error) = result.err().filter(|_| !std::mem::replace(&mut warned, true)) {
                tracing::warn!(
                    "cannot follow __consumer_offsets ({error}); asking for commits every {POLL_INTERVAL:?} meanwhile"
                );
            }
            polled = Instant::now();
            prompt_all();
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
