//! Stories that the simulator does not reach, or not for certain.

use ottla_wire::ids::{ProducerId, Topic};

use super::*;
use crate::config::{Config, Origin, Source};
use crate::coordinator::Machine as _;

const PRODUCER: ProducerIdAndEpoch = ProducerIdAndEpoch { id: ProducerId(1), epoch: 3 };

struct Bench {
    machine: Machine,
    now: Now,
    end: Offset,
    refusal: Option<ResponseError>,
    replies: Vec<Reply>,
    reports: Vec<Report>,
}

fn partitions() -> BTreeSet<TopicPartition> {
    [Topic::new("t").unwrap().partition(0)].into()
}

fn init(expected: Option<ProducerIdAndEpoch>, unused: Option<ProducerId>) -> Request {
    Request::Init { timeout_ms: 1000, expected, unused }
}

impl Bench {
    /// Its log has one record, which is not known to be replicated.
    fn loaded(producer: ProducerIdAndEpoch, state: State) -> Self {
        let mut source = Source::default();
        source.set("zookeeper.connect", "none", Origin::Override);
        let machine = Machine::new(Config::parse(&source).unwrap().transactions, 0, LeaderEpoch(7), 0);
        let (now, refusal, replies, reports) = Default::default();
        let mut bench = Self { machine, now, end: Offset(1), refusal, replies, reports };
        let partitions = if state.is_open() { partitions() } else { BTreeSet::new() };
        let transaction = Transaction {
            producer,
            timeout_ms: 1000,
            state,
            partitions,
            updated_at: Timestamp(0),
            started_at: None,
        };
        bench.event(Event::Replay(vec![(
            Entry { id: "x".into(), transaction: Some(transaction) },
            Offset(0),
        )]));
        bench.event(Event::Loaded);
        bench.event(Event::HighWatermark(Offset(0)));
        bench
    }

    fn serving(producer: ProducerIdAndEpoch, state: State) -> Self {
        let mut bench = Self::loaded(producer, state);
        bench.event(Event::HighWatermark(Offset(1)));
        bench
    }

    fn event(&mut self, event: Event) {
        for effect in self.machine.handle(event, self.now) {
            match effect {
                Effect::Reply(_, reply) => self.replies.push(reply),
                Effect::Report(report) => self.reports.push(report),
                Effect::Append(id, _) => {
                    self.end.0 += i64::from(self.refusal.is_none());
                    self.event(Event::Appended(id, self.refusal.map_or(Ok(self.end), Err)));
                    self.event(Event::HighWatermark(self.end));
                }
            }
        }
    }

    fn ask(&mut self, request: Request) -> Vec<Reply> {
        self.event(Event::Request { ticket: Ticket(0), key: "x".into(), request });
        std::mem::take(&mut self.replies)
    }

    fn pass(&mut self, span: Duration) {
        let end = self.now.uptime + span;
        while let Some(due) = self.machine.deadline().filter(|due| *due <= end) {
            self.now = Now { uptime: due, clock: Timestamp(due.as_millis() as i64) };
            self.event(Event::Tick);
        }
    }

    fn mark(&mut self, outcome: Outcome) -> Vec<Reply> {
        let Some(Report::WriteMarkers(attempt)) = self.reports.pop() else {
            panic!("no markers were asked for")
        };
        let outcomes = attempt.partitions.into_iter().map(|id| (id, outcome)).collect();
        self.ask(Request::Marked { attempt: attempt.number, outcomes })
    }
}

#[test]
fn an_outcome_that_was_loaded_is_acted_on_only_once_it_is_replicated() {
    let mut bench = Bench::loaded(PRODUCER, State::PrepareCommit);
    assert_eq!(
        (bench.ask(Request::Describe), bench.reports.len()),
        (vec![Err(CoordinatorLoadInProgress)], 0)
    );
    bench.event(Event::HighWatermark(Offset(1)));
    let marker = Marker { committed: true, coordinator_epoch: 7 };
    assert!(matches!(&bench.reports[..], [Report::WriteMarkers(attempt)] if attempt.marker == marker));
}

#[test]
fn the_next_transaction_waits_a_second_for_the_markers_and_the_operator_hears_of_one_that_is_stuck() {
    let mut bench = Bench::serving(PRODUCER, State::PrepareAbort);
    assert_eq!(bench.ask(Request::Add(PRODUCER, partitions())), []);
    bench.pass(LONGEST_WAIT);
    assert_eq!(bench.mark(Err(NotEnoughReplicas)), [Err(ConcurrentTransactions), Ok(Answer::Done)]);
    for _ in 0..40 {
        bench.pass(Duration::from_secs(1));
        bench.mark(Err(NotEnoughReplicas));
    }
    assert!(matches!(bench.reports[..], [Report::Stuck { error: NotEnoughReplicas, .. }]));
    bench.pass(Duration::from_secs(1));
    assert_eq!(bench.ask(Request::Add(PRODUCER, partitions())), []);
    assert_eq!(bench.mark(Ok(())), [Ok(Answer::Done), Ok(Answer::Done)]);
}

#[test]
fn a_fenced_producer_cannot_abort_its_successors_transaction_by_starting_again() {
    let mut bench = Bench::serving(PRODUCER, State::Ongoing);
    assert_eq!(
        bench.ask(init(Some(ProducerIdAndEpoch { epoch: 2, ..PRODUCER }), None)),
        [Err(ProducerFenced)]
    );
    assert_eq!(bench.end, Offset(1));
}

#[test]
fn a_producer_whose_epochs_are_used_up_gets_a_new_id_and_can_ask_for_it_twice() {
    let last = ProducerIdAndEpoch { epoch: i16::MAX - 1, ..PRODUCER };
    let new = [Ok(Answer::Producer(ProducerIdAndEpoch { id: ProducerId(9), epoch: 0 }))];
    let mut bench = Bench::serving(last, State::CompleteCommit);
    assert_eq!(bench.ask(init(Some(last), None)), [Ok(Answer::NeedsProducerId)]);
    assert_eq!(bench.ask(init(Some(last), Some(ProducerId(9)))), new);
    assert_eq!(bench.ask(init(Some(last), None)), new);

    let mut bench = Bench::serving(last, State::Ongoing);
    assert_eq!(bench.ask(init(None, Some(ProducerId(9)))), []);
    assert!(matches!(&bench.reports[..], [Report::WriteMarkers(it)] if it.producer.epoch == i16::MAX));
    assert!(bench.mark(Ok(())).contains(&new[0]));
}

#[test]
fn a_write_that_the_log_refuses_changes_nothing_and_the_coordinators_own_are_tried_again() {
    let mut bench = Bench::serving(PRODUCER, State::Ongoing);
    bench.refusal = Some(NotEnoughReplicas);
    for request in [init(None, None), Request::End { producer: PRODUCER, commit: true }] {
        assert_eq!(bench.ask(request), [Err(CoordinatorNotAvailable)]);
    }
    bench.pass(Duration::from_secs(30));
    assert_eq!(bench.ask(Request::Add(PRODUCER, partitions())), [Ok(Answer::Done)]);

    bench.refusal = None;
    bench.pass(Duration::from_secs(10));
    bench.refusal = Some(NotEnoughReplicas);
    bench.reports.retain(|report| matches!(report, Report::WriteMarkers(_)));
    bench.mark(Ok(()));
    bench.refusal = None;
    bench.pass(Duration::from_secs(1));
    assert_eq!(bench.machine.list(false)[0].state, State::CompleteAbort);

    bench.pass(Duration::from_secs(8 * 86_400));
    assert_eq!((bench.machine.slots.len(), bench.machine.deadline()), (0, None));
}
