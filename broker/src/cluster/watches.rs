//! Watching the children of several znodes, for as long as one session lasts.

use std::collections::BTreeMap;

use futures::FutureExt;
use futures::future::select_all;
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::session::{Error, Session, Watch};

/// Only watches that have fired are set again, so that they do not pile up.
#[derive(Default)]
pub struct Watches(BTreeMap<ZnodePath, Watch>);

impl Watches {
    pub async fn children(&mut self, session: &Session, path: &ZnodePath) -> Result<Vec<String>, Error> {
        if self.0.get_mut(path).is_none_or(|watch| watch.now_or_never().is_some()) {
            self.0.insert(path.clone(), session.watch_children(path).await?.1);
        }
        // A watching read may come from another session, which can be behind our writes.
        Ok(session.children(path).await?.unwrap_or_default())
    }

    pub async fn fired(&mut self) {
        let (_, index, _) = select_all(self.0.values_mut()).await;
        let fired = self.0.keys().nth(index).cloned();
        self.0.retain(|path, _| Some(path) != fired.as_ref());
    }
}
