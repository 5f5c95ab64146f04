//! `verify`: whether Kafka has ZooKeeper's offsets.

use super::{Context, Outcomes, inspect};
use crate::reconcile::differences;
use crate::stores::Look;

pub(super) async fn run(context: &Context) -> Outcomes {
    let targets = context.targets().await?;
    Ok(context
        .each(&targets, async |target| inspect::judge(context, target, Look::default(), differences).await)
        .await)
}
