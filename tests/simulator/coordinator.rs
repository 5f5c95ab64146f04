//! The group coordinator's shell in the simulator, for one spell as leader of the offsets partition.

use std::rc::Rc;
use std::sync::LazyLock;

use ottla_broker::config::{Config, GroupSettings, Origin, Source};
use ottla_broker::group::machine::{Answer, Caller, Effect, Event, Machine, NewOffset, Now, Request, Ticket};
use ottla_wire::ids::{LeaderEpoch, Offset, Timestamp};
use ottla_wire::version::ClusterVersion;

use crate::clients::Response;
use crate::log::{Payload, offset};
use crate::network::{Host, Message, Token};
use crate::replica::Partition;
use crate::world::{Surroundings, topic};

pub static SETTINGS: LazyLock<GroupSettings> = LazyLock::new(|| {
    let mut source = Source::default();
    source.set("zookeeper.connect", "model", Origin::Override);
    source.set("offsets.commit.timeout.ms", "500", Origin::Override);
    Config::parse(&source).unwrap().groups
});

pub struct Coordinator {
    me: Host,
    pub epoch: LeaderEpoch,
    machine: Machine,
    high_watermark: usize,
}

fn now(around: &Surroundings) -> Now {
    Now { uptime: around.net.uptime(), clock: Timestamp(around.net.now as i64) }
}

impl Coordinator {
    pub fn load(me: Host, epoch: LeaderEpoch, partition: &mut Partition, around: &mut Surroundings) -> Self {
        let machine = Machine::new(SETTINGS.clone(), ClusterVersion::CURRENT, 0);
        let mut this = Self { me, epoch, machine, high_watermark: 0 };
        let logged = partition.log.records.iter().filter_map(|record| match &record.payload {
            Payload::Group(entry) => Some((**entry).clone()),
            _ => None,
        });
        this.handle(Event::Replay(logged.collect()), partition, around);
        this.handle(Event::Loaded, partition, around);
        this
    }

    /// Commit number `n` stores offset `n` for partition `n`, so that no later one can hide its loss.
    pub fn commit(
        &mut self,
        token: Token,
        number: i32,
        partition: &mut Partition,
        around: &mut Surroundings,
    ) {
        let offsets = vec![NewOffset {
            partition: topic().partition(number),
            offset: Offset(number.into()),
            leader_epoch: None,
            metadata: String::new(),
            committed_at: None,
        }];
        let request = Request::Commit { caller: Caller::default(), retention: None, offsets };
        self.handle(Event::Request { ticket: Ticket(token), key: "g".into(), request }, partition, around);
    }

    /// The numbers of the commits that a client would be given now.
    pub fn offsets(&mut self, around: &Surroundings) -> Vec<i32> {
        let request = Request::Fetch { partitions: None, require_stable: false };
        let effects =
            self.machine.handle(Event::Request { ticket: Ticket(0), key: "g".into(), request }, now(around));
        let [Effect::Reply(_, Ok(Answer::Offsets(fetched)))] = &effects[..] else { panic!("{effects:?}") };
        fetched
            .iter()
            .filter_map(|fetched| Some(fetched.commit.as_ref().ok()?.as_ref()?.offset.0 as i32))
            .collect()
    }

    /// Tells the machine of time that has passed, and of a high watermark that has moved.
    pub fn catch_up(&mut self, partition: &mut Partition, around: &mut Surroundings) {
        if self.high_watermark != partition.log.high_watermark {
            self.high_watermark = partition.log.high_watermark;
            self.handle(Event::HighWatermark(offset(self.high_watermark)), partition, around);
        }
        if self.machine.deadline().is_some_and(|deadline| deadline <= around.net.uptime()) {
            self.handle(Event::Tick, partition, around);
        }
    }

    pub fn handle(&mut self, event: Event, partition: &mut Partition, around: &mut Surroundings) {
        for effect in self.machine.handle(event, now(around)) {
            match effect {
                Effect::Reply(Ticket(token), reply) => {
                    around.net.send(
                        self.me,
                        Host::Client,
                        Message::Response(token, reply.map(|_| Response::Committed)),
                    );
                }
                Effect::Append(id, entries) => {
                    let mut append =
                        |entry| partition.append(Payload::Group(Rc::new(entry)), true, None, around);
                    let end = entries.into_iter().try_fold(0, |_, entry| append(entry).map(|at| at + 1));
                    self.handle(Event::Appended(id, end.map(offset)), partition, around);
                }
                Effect::Report(_) => {}
            }
        }
    }
}
