//! All of a group's znodes, byte for byte: what `retire` takes away and `import` puts back.

use ottla_wire::ids::ZnodeVersion;
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::session::{Error, Session, Write};

#[derive(Debug, Default)]
pub struct Archive {
    /// Parents first.
    pub znodes: Vec<(ZnodePath, Vec<u8>)>,
    versions: Vec<ZnodeVersion>,
}

impl Archive {
    pub async fn read(session: &Session, top: &ZnodePath) -> Result<Self, Error> {
        let (paths, mut archive) = (session.tree(top).await?, Self::default());
        for (path, znode) in paths.iter().zip(session.get_all(&paths).await) {
            // An ephemeral znode is a live client's, and must keep its parent from going.
            if let Some(znode) = znode?.filter(|znode| znode.stat.owner.is_none()) {
                archive.znodes.push((path.clone(), znode.data));
                archive.versions.push(znode.stat.version);
            }
        }
        Ok(archive)
    }

    /// Deletes just what was read, and only as it was read, so nothing goes that the archive lacks.
    pub async fn delete(&self, session: &Session) -> Result<(), Error> {
        let delete = |((path, _), version): (&(ZnodePath, Vec<u8>), &ZnodeVersion)| Write::Delete {
            path: path.clone(),
            version: Some(*version),
        };
        let deletes: Vec<Write> = self.znodes.iter().zip(&self.versions).rev().map(delete).collect();
        let errors = session.write_all(&deletes, None).await.into_iter().filter_map(Result::err);
        errors.into_iter().find(|error| !matches!(error, Error::NoNode(_))).map_or(Ok(()), Err)
    }

    /// The writes that would put `znodes` back. Only `force` overwrites; else those that differ are listed.
    pub fn restore(&self, znodes: &[(ZnodePath, Vec<u8>)], force: bool) -> (Vec<Write>, Vec<ZnodePath>) {
        let present: std::collections::HashMap<_, _> = self
            .znodes
            .iter()
            .zip(&self.versions)
            .map(|((path, data), version)| (path, (data, *version)))
            .collect();
        let (mut writes, mut differing) = (Vec::new(), Vec::new());
        for (path, data) in znodes.iter().cloned() {
            match present.get(&path) {
                None => writes.push(Write::create(path, data)),
                Some((now, _)) if **now == data => {}
                Some((_, version)) if force => {
                    writes.push(Write::Set { path, data, version: Some(*version) })
                }
                Some(_) => differing.push(path),
            }
        }
        (writes, differing)
    }
}
