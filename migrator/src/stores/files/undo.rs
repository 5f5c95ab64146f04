//! The file in which a command saves the old values before it writes.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use ottla_zk_schema::ZnodePath;
use parking_lot::Mutex;

use super::{Cause, FileError, SavedFrom, ottla};
use crate::reconcile::Plan;

/// It is made at the first save, so a run that changes nothing leaves none. No group's name is in its own.
pub struct UndoFile {
    command: &'static str,
    folder: PathBuf,
    opened: Mutex<Option<(PathBuf, Arc<File>)>>,
}

impl UndoFile {
    /// Fails now if the folder cannot be written, and not once a cutover has been waited for.
    pub fn new(folder: &Path, command: &'static str) -> Result<Self, FileError> {
        let probe = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        probe.map_err(|cause| FileError { file: folder.into(), cause: cause.into() })?;
        Ok(Self { command, folder: folder.into(), opened: Mutex::default() })
    }

    /// Fails where [`Self::new`] would, and makes no folder.
    pub fn check(folder: &Path) -> Result<(), FileError> {
        let nearest = folder.ancestors().find(|it| it.exists()).unwrap_or(Path::new("."));
        tempfile::tempfile_in(nearest)
            .map(drop)
            .map_err(|cause| FileError { file: folder.into(), cause: cause.into() })
    }

    pub fn path(&self) -> Option<PathBuf> {
        self.opened.lock().as_ref().map(|(path, _)| path.clone())
    }

    /// Returns once the old values are on disk. `whole` saves every offset, and not just those in the plan.
    pub async fn save(
        &self,
        group: SavedFrom<'_>,
        plan: &Plan,
        whole: bool,
        znodes: &[(ZnodePath, Vec<u8>)],
    ) -> Result<(), FileError> {
        let failed = |cause| FileError { file: self.path().unwrap_or_else(|| self.folder.clone()), cause };
        let file =
            ottla::undo(group, plan, whole, znodes).and_then(|line| self.append(&line)).map_err(failed)?;
        let synced =
            tokio::task::spawn_blocking(move || file.sync_data()).await.map_err(std::io::Error::other);
        synced.flatten().map_err(|cause| failed(cause.into()))
    }

    fn append(&self, line: &[u8]) -> Result<Arc<File>, Cause> {
        let mut opened = self.opened.lock();
        let file = match &*opened {
            Some((_, file)) => file.clone(),
            None => opened.insert(self.create()?).1.clone(),
        };
        let length = file.metadata()?.len();
        // On a full disk, half a line would spoil the lines that follow it.
        (&*file).write_all(line).or_else(|cause| file.set_len(length).and(Err(cause)))?;
        Ok(file)
    }

    fn create(&self) -> Result<(PathBuf, Arc<File>), Cause> {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace([':', '-'], "");
        let path =
            self.folder.join(format!("ottla-undo-{time}-{}-{}.jsonl", self.command, std::process::id()));
        let mut file = File::options().append(true).create_new(true).open(&path)?;
        file.write_all(&ottla::header(self.command, None)?)?;
        File::open(&self.folder)?.sync_all()?;
        tracing::info!("saving the old values to {}", path.display());
        Ok((path, Arc::new(file)))
    }
}
