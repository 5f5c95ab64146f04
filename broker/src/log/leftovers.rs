//! Finishing or undoing what a crash, Kafka's or ours, left half done in a log's folder.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use ottla_wire::ids::Offset;

use super::error::{Doing, LogError};
use super::files::{self, CLEANED, LOG, SEGMENT_KINDS, SNAPSHOT, SWAP, names_in, parse_numbered};
use super::segment::Segment;

/// The offsets in the names of a log's files.
#[derive(Debug, Default)]
pub(super) struct Listing {
    pub segments: BTreeSet<Offset>,
    pub snapshots: BTreeSet<Offset>,
    pub transaction_indexes: BTreeSet<Offset>,
}

pub(super) fn tidy(dir: &Arc<Path>) -> Result<Listing, LogError> {
    let mut names = names_in(dir)?;
    if names.iter().any(|name| [CLEANED, SWAP, ".deleted"].iter().any(|stage| name.ends_with(stage))) {
        settle_compaction(dir, &names)?;
        names = names_in(dir)?;
    }
    let numbered = || names.iter().filter_map(|name| parse_numbered(name));
    let of_kind =
        |wanted: &str| numbered().filter(|(_, kind)| *kind == wanted).map(|(offset, _)| offset).collect();
    let listing = Listing {
        segments: of_kind(LOG),
        snapshots: of_kind(SNAPSHOT),
        transaction_indexes: of_kind(files::TXN_INDEX),
    };
    for (base, kind) in numbered() {
        if SEGMENT_KINDS.contains(&kind) && !listing.segments.contains(&base) {
            files::remove(&files::numbered(dir, base, kind, ""))?;
        }
    }
    Ok(listing)
}

fn settle_compaction(dir: &Arc<Path>, names: &[String]) -> Result<(), LogError> {
    let numbered = || names.iter().filter_map(|name| Some((parse_numbered(name)?, dir.join(name))));
    // A swap is whole only if nothing at or below it was still being made.
    let unfinished =
        numbered().filter(|((_, kind), _)| kind.ends_with(CLEANED)).map(|((base, _), _)| base).min();
    let is_whole = |base: Offset| unfinished.is_none_or(|unfinished| base < unfinished);
    let swaps = || numbered().filter(|((_, kind), _)| kind.ends_with(SWAP));

    for ((base, _), path) in swaps().filter(|((base, _), _)| !is_whole(*base)) {
        tracing::info!("undoing the interrupted compaction of segment {base} in {}", dir.display());
        files::remove(&path)?;
    }
    let mut whole: Vec<_> = swaps().filter(|((base, _), _)| is_whole(*base)).collect();
    whole.sort_by_key(|((_, kind), _)| !kind.starts_with(LOG));
    for ((base, kind), path) in whole {
        if kind.starts_with(LOG) {
            tracing::info!("finishing the interrupted compaction of segment {base} in {}", dir.display());
            let mut swap = Segment::blank(dir, base, SWAP);
            swap.size = swap.metadata()?.len();
            let replaced = base..swap.read_tail()?.max(base.next());
            for ((old, _), _) in
                numbered().filter(|((old, kind), _)| replaced.contains(old) && SEGMENT_KINDS.contains(kind))
            {
                Segment::blank(dir, old, "").delete()?;
            }
        }
        fs::rename(&path, path.with_extension("")).doing("rename", &path)?;
    }
    // These go last, since they tell a second attempt which swaps to distrust.
    for (_, path) in numbered().filter(|((_, kind), _)| kind.ends_with(CLEANED) || kind.ends_with(".deleted"))
    {
        files::remove(&path)?;
    }
    files::sync(dir)
}
