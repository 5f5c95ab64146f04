//! Mends the znodes by which Ottla 0.1.0 kept Kafka from running.
//!
//! It also made some empty parents too early, such as `/config/ips`. Those stay: no Kafka minds them, and a
//! broker of that Ottla may still be running and using them.

use ottla_wire::ids::BrokerId;
use ottla_wire::since;
use ottla_wire::version::{ClusterVersion, Release};
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::acls::{Kind, Pattern};
use ottla_zk_schema::cluster::{self, ProducerIdBlock};
use ottla_zk_schema::session::{Error, Session, Write};

use super::version::Evidence;

pub(super) async fn leftovers(
    session: &Session,
    evidence: &Evidence,
    version: ClusterVersion,
) -> Result<(), Error> {
    // A Kafka whose settings hold the cluster version down still makes the znodes of its own release.
    let is_known = |since: Release| {
        version.protocol >= since
            || evidence
                .peers
                .iter()
                .any(|peer| peer.found.as_ref().map_or(true, |kafka| kafka.release >= since))
    };

    // An authorizer before 2.3 throws on a resource type that it does not know, even an empty one.
    for kind in Kind::EACH.iter().filter(|kind| !is_known(kind.since())) {
        for pattern in Pattern::EACH {
            let path = pattern.resources(*kind);
            if session.stat(&path).await?.is_some_and(|stat| stat.children == 0) {
                apply(session, Write::Delete { path, version: None }).await?;
            }
        }
    }

    // Kafka takes null for "no block yet", and fails to parse zero bytes. The client library can neither tell
    // the two apart nor write null, so the first block is taken, as any broker may at any time.
    let path: ZnodePath = cluster::producer_id_block();
    if let Some(znode) = session.get(&path).await?.filter(|znode| znode.data.is_empty()) {
        let at = Some(znode.stat.version);
        let block = ProducerIdBlock::after(None, evidence.me.unwrap_or(BrokerId(0)));
        let write = if is_known(since::PRODUCER_ID_BLOCK) {
            Write::Set { path, data: block.encode(version), version: at }
        } else {
            Write::Delete { path, version: at }
        };
        apply(session, write).await?;
    }
    Ok(())
}

async fn apply(session: &Session, write: Write) -> Result<(), Error> {
    match session.write(&write, None).await {
        Ok(_) => tracing::info!("znode {} was empty, and is now as any Kafka can read it", write.path()),
        // Another broker has mended it, or put it to use.
        Err(Error::NoNode(_) | Error::BadVersion(_) | Error::NotEmpty(_)) => {}
        Err(error) => return Err(error),
    }
    Ok(())
}
