//! `verify`: whether Kafka has ZooKeeper's offsets.

use super::{Context, Outcomes, inspect};
use crate::reconcile::differences;
use crate::stores::{Look, Target};

pub(super) async fn run(context: &Context) -> Outcomes {
    let targets = context.targets().await?;
    let verify = async |target: &Target| {
        let mut outcome = inspect::judge(context, target, Look::default(), differences).await;
        outcome.condense(context.output, targets.len());
        outcome
    };
    Ok(context.each(&targets, verify).await)
}
