//! What one event's handling can see and do.

use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::offsets_topic::Entry;
use ottla_wire::version::ClusterVersion;

use super::committed::Logged;
use super::messages::{Answer, Effect};
use super::writes::{Waiter, Writes};
use crate::config::GroupSettings;
use crate::coordinator::{Now, Ticket};

/// Keeps a member id storable whatever the client calls itself.
const MAX_ID_PREFIX_CHARS: usize = 255;

pub struct Context<'a> {
    pub now: Now,
    /// The group that the event is about.
    pub group: &'a str,
    pub settings: &'a GroupSettings,
    pub version: ClusterVersion,
    pub writes: &'a mut Writes,
    pub effects: &'a mut Vec<Effect>,
    pub last_id: &'a mut u128,
}

impl Context<'_> {
    pub fn answer(&mut self, ticket: Ticket, answer: Answer) {
        self.effects.push(Effect::Reply(ticket, Ok(answer)));
    }

    pub fn refuse(&mut self, ticket: Ticket, error: ResponseError) {
        self.effects.push(Effect::Reply(ticket, Err(error)));
    }

    pub fn write(&mut self, entries: Vec<Entry>, waiter: Option<Waiter>) {
        self.log(entries.into_iter().map(Logged::Entry).collect(), waiter);
    }

    pub fn log(&mut self, entries: Vec<Logged>, waiter: Option<Waiter>) {
        let deadline = self.now.uptime + self.settings.commit_timeout;
        let write = self.writes.push(self.group, entries.clone(), waiter, deadline);
        self.effects.push(Effect::Append(write, entries));
    }

    /// Answers once `entries` are replicated, or at once if there are none.
    pub fn write_then_answer(&mut self, entries: Vec<Entry>, ticket: Ticket, answer: Answer) {
        if entries.is_empty() {
            self.answer(ticket, answer);
        } else {
            self.write(entries, Some(Waiter::Client(ticket, answer)));
        }
    }

    pub fn after_ms(&self, milliseconds: i32) -> Duration {
        self.now.uptime + Duration::from_millis(milliseconds.try_into().unwrap_or(0))
    }

    pub fn new_member_id(&mut self, prefix: &str) -> String {
        *self.last_id = self.last_id.wrapping_add(1);
        format!("{prefix:.MAX_ID_PREFIX_CHARS$}-{}", uuid::Uuid::from_u128(*self.last_id))
    }
}
