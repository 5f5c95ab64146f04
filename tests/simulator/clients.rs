//! An idempotent `acks=all` producer, a careless `acks=1` one, and a consumer that commits.

use kafka_protocol::ResponseError;
use ottla_wire::ids::BrokerId;

use crate::checks::Violation;
use crate::log::Payload;
use crate::network::{Host, Message, Pending, Token};
use crate::world::{DATA, OFFSETS, PARTITIONS, Surroundings};

#[derive(Clone, Debug)]
pub enum Request {
    Produce(Payload),
    Commit(i32),
}

#[derive(Clone, Debug)]
pub enum Response {
    Written(usize),
    Committed,
}

#[derive(Default)]
pub struct Clients {
    pub resting: bool,
    /// Also the sequence number of the record that is being sent, again and again until it is acknowledged.
    pub acknowledged: i32,
    pub commits: Vec<i32>,
    /// Whom they take for each partition's leader. They keep to it for as long as it serves them.
    leaders: [Option<BrokerId>; PARTITIONS],
    producing: Pending,
    committing: Pending,
    commits_tried: i32,
}

impl Clients {
    pub fn tick(&mut self, around: &mut Surroundings) {
        if self.resting {
            return;
        }
        if !self.producing.is_waiting(around.net) {
            let token = self.producing.begin(around.net);
            self.send(DATA, token, Request::Produce(Payload::Numbered(self.acknowledged)), around);
        }
        if around.net.random.u8(..3) == 0 {
            self.send(DATA, 0, Request::Produce(Payload::Casual(around.net.now)), around);
        }
        if !self.committing.is_waiting(around.net) && around.net.random.u8(..3) == 0 {
            self.commits_tried += 1;
            let token = self.committing.begin(around.net);
            self.send(OFFSETS, token, Request::Commit(self.commits_tried), around);
        }
    }

    fn send(&mut self, partition: usize, token: Token, request: Request, around: &mut Surroundings) {
        if self.leaders[partition].is_none() || around.net.random.u8(..8) == 0 {
            self.leaders[partition] = around.leader(partition);
        }
        if let Some(leader) = self.leaders[partition] {
            around.net.send(Host::Client, Host::Broker(leader), Message::Request(token, request));
        }
    }

    pub fn receive(
        &mut self,
        token: Token,
        response: Result<Response, ResponseError>,
        around: &Surroundings,
    ) -> Result<(), Violation> {
        let partition = match () {
            () if self.producing.is_answered_by(token) => DATA,
            () if self.committing.is_answered_by(token) => OFFSETS,
            () => return Ok(()),
        };
        match response {
            Ok(Response::Written(at)) => {
                around.history.acknowledged(self.acknowledged, at)?;
                self.acknowledged += 1;
            }
            Ok(Response::Committed) => self.commits.push(self.commits_tried),
            Err(_) => self.leaders[partition] = None,
        }
        Ok(())
    }
}
