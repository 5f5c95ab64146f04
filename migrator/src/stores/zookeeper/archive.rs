//! All of a group's znodes, byte for byte: what `retire` and `discard` take away, and `import` puts back.

use ottla_wire::ids::Timestamp;
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::session::{Error, Session, Stat, Write};

#[derive(Debug, Default)]
pub struct Archive {
    /// Parents first.
    pub znodes: Vec<(ZnodePath, Vec<u8>)>,
    stats: Vec<Stat>,
    /// A live client's. They are not archived, and keep their parents from going.
    pub ephemerals: Vec<ZnodePath>,
}

impl Archive {
    pub async fn read(session: &Session, top: &ZnodePath) -> Result<Self, Error> {
        let (paths, mut archive) = (session.tree(top).await?, Self::default());
        for (path, znode) in paths.iter().zip(session.get_all(&paths).await) {
            match znode? {
                Some(znode) if znode.stat.owner.is_some() => archive.ephemerals.push(path.clone()),
                Some(znode) => {
                    archive.znodes.push((path.clone(), znode.data));
                    archive.stats.push(znode.stat);
                }
                None => {}
            }
        }
        Ok(archive)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&ZnodePath, &[u8], &Stat)> {
        self.znodes.iter().zip(&self.stats).map(|((path, data), stat)| (path, &data[..], stat))
    }

    #[must_use]
    pub fn part(&self, wanted: impl Fn(&ZnodePath, &[u8]) -> bool) -> Self {
        let kept = self.iter().filter(|(path, data, _)| wanted(path, data));
        let (znodes, stats) = kept.map(|(path, data, stat)| ((path.clone(), data.to_vec()), *stat)).unzip();
        Self { znodes, stats, ephemerals: Vec::new() }
    }

    /// Of the znodes that hold something.
    pub fn last_write(&self) -> Option<(Timestamp, &ZnodePath)> {
        self.iter().filter(|(_, data, _)| !data.is_empty()).map(|(path, _, stat)| (stat.mtime, path)).max()
    }

    /// Deletes just what was read, and only as it was read, so nothing goes that the archive lacks. A consumer that
    /// has joined or committed meanwhile finds its other offsets still there.
    pub async fn delete(&self, session: &Session) -> Result<(), Error> {
        let mut znodes: Vec<_> = self.iter().rev().collect();
        // Where a group takes several transactions, a new member must fail the first.
        znodes.sort_by_key(|(path, _, stat)| path.name() != "ids" || stat.children > 0);
        let versions: Vec<_> = znodes.into_iter().map(|(path, _, stat)| (path, stat.version)).collect();
        session.delete_together(&versions).await
    }

    /// The writes that would put `znodes` back. Only `force` overwrites; else those that differ are listed.
    pub fn restore(&self, znodes: &[(ZnodePath, Vec<u8>)], force: bool) -> (Vec<Write>, Vec<ZnodePath>) {
        let present: std::collections::HashMap<_, _> =
            self.iter().map(|(path, data, stat)| (path, (data, stat.version))).collect();
        let (mut writes, mut differing) = (Vec::new(), Vec::new());
        for (path, data) in znodes.iter().cloned() {
            match present.get(&path) {
                None => writes.push(Write::create(path, data)),
                Some((now, _)) if **now == *data => {}
                Some((_, version)) if force => {
                    writes.push(Write::Set { path, data, version: Some(*version) })
                }
                Some(_) => differing.push(path),
            }
        }
        (writes, differing)
    }
}
