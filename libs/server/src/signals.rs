//! What signals mean to a running server.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
    stops_on_hangup: bool,
}

impl Signals {
    /// From now on none of them ends the process by itself.
    pub fn catch(stops_on_hangup: bool) -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
            stops_on_hangup,
        })
    }

    /// Waits for the next one that asks for a stop, and passes over SIGHUP.
    pub async fn stop(&mut self) {
        self.stop_or_reload(|| tracing::info!("carrying on after SIGHUP")).await;
    }

    /// Like [`Self::stop`], and calls `reload` at each SIGHUP meanwhile.
    pub async fn stop_or_reload(&mut self, mut reload: impl FnMut()) {
        loop {
            tokio::select! {
                _ = self.terminate.recv() => return,
                _ = self.interrupt.recv() => return,
                _ = self.hangup.recv() => if self.stops_on_hangup { return },
            }
            reload();
        }
    }
}
