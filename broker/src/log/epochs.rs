//! Where each leader epoch starts in a log. Pure.

use ottla_wire::ids::{LeaderEpoch, Offset};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EpochHistory {
    /// Epochs and offsets both rise strictly.
    starts: Vec<(LeaderEpoch, Offset)>,
}

impl EpochHistory {
    pub fn starts(&self) -> &[(LeaderEpoch, Offset)] {
        &self.starts
    }

    pub fn latest(&self) -> Option<LeaderEpoch> {
        self.starts.last().map(|&(epoch, _)| epoch)
    }

    /// Notes that `epoch` has begun by `start`. It replaces epochs that got no records.
    pub fn assign(&mut self, epoch: LeaderEpoch, start: Offset) {
        if self.starts.last().is_some_and(|&(latest, since)| latest == epoch && since <= start) {
            return;
        }
        self.starts.retain(|&(earlier, since)| earlier < epoch && since < start);
        self.starts.push((epoch, start));
    }

    /// OffsetForLeaderEpoch's answer: the last epoch here that is not above `epoch`, and where it ends.
    /// `None` if `epoch` is later than any known.
    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> Option<(LeaderEpoch, Offset)> {
        let (up_to, later) = self.starts.split_at(self.starts.partition_point(|&(known, _)| known <= epoch));
        let found = up_to.last().map(|&(known, _)| known);
        match later.first() {
            Some(&(_, next_start)) => Some((found.unwrap_or(epoch), next_start)),
            None => (found == Some(epoch)).then_some((epoch, log_end)),
        }
    }

    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.starts.iter().rfind(|&&(_, start)| start <= offset).map(|&(epoch, _)| epoch)
    }

    /// Forgets epochs that start at or after `end`.
    pub fn truncate_to(&mut self, end: Offset) {
        self.starts.retain(|&(_, start)| start < end);
    }

    /// Forgets what lies before `start`.
    pub fn advance_start(&mut self, start: Offset) {
        if let Some(current) = self.starts.iter().rposition(|&(_, since)| since <= start) {
            self.starts.drain(..current);
            self.starts[0].1 = start;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(starts: &[(i32, i64)]) -> EpochHistory {
        let mut history = EpochHistory::default();
        starts.iter().for_each(|&(epoch, start)| history.assign(LeaderEpoch(epoch), Offset(start)));
        history
    }

    #[test]
    fn an_epoch_ends_where_the_next_known_one_starts() {
        let history = history(&[(2, 10), (2, 15), (3, 20), (5, 20), (6, 30)]);
        let end = |epoch| history.end_of(LeaderEpoch(epoch), Offset(40)).map(|(epoch, end)| (epoch.0, end.0));
        assert_eq!([end(1), end(2), end(4)], [Some((1, 10)), Some((2, 20)), Some((2, 20))]);
        assert_eq!([end(5), end(6), end(7)], [Some((5, 30)), Some((6, 40)), None]);
        assert_eq!([9, 19, 20].map(|at| history.at(Offset(at)).map(|e| e.0)), [None, Some(2), Some(5)]);
    }

    #[test]
    fn the_history_follows_both_ends_of_the_log() {
        let mut epochs = history(&[(0, 0), (1, 10), (2, 20), (3, 30)]);
        epochs.truncate_to(Offset(30));
        epochs.advance_start(Offset(15));
        assert_eq!(epochs, history(&[(1, 15), (2, 20)]));
    }
}
