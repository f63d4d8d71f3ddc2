//! Merges one workload's messages, from any number of processes and across restarts, into one series of reports.
//!
//! A server's workers each count their own requests, so their increases are added up. The ranks of a training run all
//! count the same steps, so only one of them counts at a time: the *leader*, which is the one that is furthest ahead.
//! When the count falls back, the run has restarted from a checkpoint, and the steps up to its old position are redone.

use std::sync::Arc;

use crate::input::progress::{Latencies, Message, Phase, Source};

/// When a workload has more senders than this, the one that has been silent for longest is forgotten.
const MAX_SENDERS: usize = 256;
/// A leader must have been silent for at least this long before a process that is behind it can take over.
const MIN_SILENCE_MS: i64 = 1_000;
/// The ranks of one run are no further apart than the work of this many reports.
const MAX_RANK_SPREAD_STRIDES: f64 = 100.0;
/// A process that counts another run is remembered for at least this long.
const OTHER_RUN_MEMORY_MS: i64 = 60_000;

/// What a workload has done since its last report.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub at_ms: i64,
    pub unit: Arc<str>,
    pub serving: bool,
    /// The report was scraped, so a silence says nothing about the workload.
    pub polled: bool,
    /// The workload's phase from this report on.
    pub phase: Phase,
    pub work: f64,
    /// The part of `work` that the workload had done before, and lost.
    pub redone: f64,
    /// The count begins with this report, so the work since the last one is not known.
    pub fresh: bool,
    /// The workload has fallen back to an earlier step.
    pub rolled_back: bool,
    pub requests: Option<f64>,
    pub tokens: Option<f64>,
    pub latencies: Latencies,
    pub queue: Option<f64>,
    /// Other processes of the workload count another run, so this report gives the pace of this process alone.
    pub only_of: Option<Source>,
}

/// How far a training run has come.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RunPosition {
    furthest: f64,
    /// The work in the run's last report.
    stride: f64,
}

struct Sender {
    source: Source,
    heard_ms: i64,
    /// Its last counts of work, requests and tokens.
    counters: [Option<f64>; 3],
}

/// The process whose count is used for a training run.
struct Leader {
    source: Source,
    position: f64,
    moved_ms: i64,
    /// The time between the last two advances of the count.
    gap_ms: i64,
}

/// What is remembered of one workload's messages.
#[derive(Default)]
pub struct Stream {
    unit: Option<Arc<str>>,
    serving: bool,
    phase: Phase,
    senders: Vec<Sender>,
    leader: Option<Leader>,
    /// When a message last came from a process that is too far behind to be a rank of the leader's run.
    other_run_heard_ms: Option<i64>,
    pub position: RunPosition,
}

impl Stream {
    /// Makes the stream of a workload that may go on where an earlier one of its name left off.
    pub fn continuing(position: RunPosition) -> Stream {
        Stream { position, ..Stream::default() }
    }

    /// Takes in a message, and returns its report. There is none for a message in a second unit, or from a rank that is
    /// only following the leader.
    pub fn add_message(&mut self, source: Source, at_ms: i64, message: Message) -> Option<Report> {
        let is_new_sender = !self.senders.iter().any(|sender| sender.source == source);
        if message.unit.is_some() && self.unit.is_some() && message.unit != self.unit {
            // Only a new process may change the unit, and only once all the others have gone silent.
            if !is_new_sender || !self.senders.iter().all(|sender| self.is_silence(at_ms - sender.heard_ms)) {
                return None;
            }
            *self = Stream::default();
        }
        self.unit = message.unit.clone().or(self.unit.take());
        let unit = self.unit.clone().unwrap_or_else(|| "steps".into());
        self.serving |= &*unit == "requests" || message.queue.is_some() || message.latencies.count() > 0.0;

        let [work, requests, tokens] = self.count_increases(source, at_ms, &message);
        let mut report = Report { at_ms, serving: self.serving, polled: source == Source::Scrape, ..Report::default() };
        if self.serving {
            report.fresh = is_new_sender && self.senders.len() == 1;
            report.work = work.unwrap_or(message.latencies.count());
        } else if let Some(position) = message.work
            && !self.advance_run(source, is_new_sender, position, message.phase, &mut report)
        {
            return None;
        }
        self.phase =
            message.phase.unwrap_or(if report.work > 0.0 || report.fresh { Phase::Running } else { self.phase });

        let work_in = |name: &str| (&*unit == name && message.work.is_some()).then_some(report.work);
        let timed_requests = Some(message.latencies.count()).filter(|&count| count > 0.0);
        let requests = requests.or(work_in("requests")).or(timed_requests);
        let tokens = tokens.or(work_in("tokens"));
        let Message { latencies, queue, .. } = message;
        Some(Report { unit, phase: self.phase, requests, tokens, latencies, queue, ..report })
    }

    /// Returns whether so long a time without news means that a process has stopped.
    fn is_silence(&self, elapsed_ms: i64) -> bool {
        elapsed_ms > self.leader.as_ref().map_or(0, |leader| 3 * leader.gap_ms).max(MIN_SILENCE_MS)
    }

    /// Returns how much the sender's work, requests and tokens have risen. A counter's first value, and one that has
    /// fallen, only start the count.
    fn count_increases(&mut self, source: Source, heard_ms: i64, message: &Message) -> [Option<f64>; 3] {
        let mut counters = match self.senders.iter().position(|sender| sender.source == source) {
            Some(index) => self.senders.remove(index).counters,
            None => [None; 3],
        };
        let values = [message.work, message.requests, message.tokens];
        let increases = std::array::from_fn(|index| {
            let value = values[index]?;
            Some(counters[index].replace(value).map_or(0.0, |before| (value - before).max(0.0)))
        });
        self.senders.drain(..self.senders.len().saturating_sub(MAX_SENDERS - 1));
        self.senders.push(Sender { source, heard_ms, counters });
        increases
    }

    /// Moves a training run to the `position` that a process has sent, and fills in the report's work. Returns whether
    /// the message is worth a report.
    fn advance_run(
        &mut self,
        source: Source,
        is_new_sender: bool,
        position: f64,
        phase: Option<Phase>,
        report: &mut Report,
    ) -> bool {
        let at_ms = report.at_ms;
        let RunPosition { furthest, stride } = self.position;
        let max_spread = MAX_RANK_SPREAD_STRIDES * stride;
        let leader = self.leader.as_ref();
        let is_leader = leader.is_some_and(|leader| leader.source == source);
        let leader_is_silent = leader.is_some_and(|leader| self.is_silence(at_ms - leader.moved_ms));
        let mut gap_ms = leader.map_or(0, |leader| leader.gap_ms);

        match leader.map(|leader| position - leader.position) {
            Some(0.0) => return is_leader || phase.is_some(),
            // The run has advanced. A long leap by another process is not an advance, but another run's count.
            Some(work) if work > 0.0 && (is_leader || stride == 0.0 || work <= max_spread) => {
                report.work = work;
                report.redone = (furthest - (position - work)).clamp(0.0, work);
                gap_ms = leader.map_or(0, |leader| at_ms - leader.moved_ms);
                self.position = RunPosition { furthest: furthest.max(position), stride: work };
            }
            // The sender is behind a leader that is still at work.
            Some(work) if work < 0.0 && !is_leader && !leader_is_silent => {
                if -work > max_spread {
                    self.other_run_heard_ms = Some(at_ms);
                }
                return false;
            }
            // The count begins anew. One that begins near zero is a new run, unless the workload says that it is recovering.
            _ => {
                let recovers = self.phase == Phase::Recovery || phase == Some(Phase::Recovery);
                report.rolled_back =
                    position < furthest && (is_new_sender || is_leader) && (recovers || position > 2.0 * stride);
                self.position.furthest = if report.rolled_back { furthest } else { position };
                report.fresh = true;
            }
        }

        let memory_ms = (3 * gap_ms).max(OTHER_RUN_MEMORY_MS);
        let has_other_run = self.other_run_heard_ms.is_some_and(|heard_ms| at_ms - heard_ms <= memory_ms);
        report.only_of = has_other_run.then_some(source);
        self.leader = Some(Leader { source, position, moved_ms: at_ms, gap_ms });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::reading::ProcessId;

    /// Each message is a process id, a second and a datagram.
    fn reports(messages: &[(u32, i64, &str)]) -> Vec<Report> {
        let mut stream = Stream::default();
        let report = |&(pid, second, text): &(u32, i64, &str)| {
            let text = text.parse::<f64>().map_or(text.to_owned(), |work| format!("{{\"work\": {work}}}"));
            let source = Source::Process(ProcessId { start_ticks: Some(1), pid });
            stream.add_message(source, second * 1_000, Message::parse(text.as_bytes()).unwrap())
        };
        messages.iter().filter_map(report).collect()
    }

    fn work_and_redone(messages: &[(u32, i64, &str)]) -> (f64, f64) {
        let reports = reports(messages);
        (reports.iter().map(|report| report.work).sum(), reports.iter().map(|report| report.redone).sum())
    }

    #[test]
    fn ranks_that_count_the_same_steps_count_once() {
        let messages =
            [(1, 0, "10"), (2, 0, "10"), (2, 1, "11"), (1, 1, "11"), (1, 2, "13"), (2, 2, "12"), (2, 3, "14")];
        assert_eq!(work_and_redone(&messages), (4.0, 0.0));
    }

    #[test]
    fn the_pace_of_one_run_does_not_speak_for_another_of_the_same_workload() {
        let only_of = |behind| reports(&[(1, 0, "9000"), (1, 1, "9001"), (2, 1, behind), (1, 2, "9002")])[2].only_of;
        assert_eq!(["9000", "7"].map(|behind| only_of(behind).is_some()), [false, true]);
    }

    #[test]
    fn steps_after_a_restart_are_redone_up_to_where_the_run_had_come() {
        let messages = [(1, 0, "90"), (1, 1, "100"), (2, 60, "80"), (2, 61, "95"), (2, 62, "110")];
        assert_eq!(work_and_redone(&messages), (40.0, 20.0));
    }

    #[test]
    fn a_count_from_the_start_is_a_new_run_unless_it_is_a_recovery() {
        assert_eq!(work_and_redone(&[(1, 0, "90"), (1, 1, "100"), (2, 60, "1"), (2, 61, "11")]), (20.0, 0.0));
        let recovery = r#"{"work": 0, "phase": "recovery"}"#;
        assert_eq!(work_and_redone(&[(1, 0, "90"), (1, 1, "100"), (2, 60, recovery), (2, 61, "11")]), (21.0, 11.0));
    }

    #[test]
    fn a_servers_workers_are_summed_and_a_counter_that_falls_adds_nothing() {
        let [five, nine, one] = [5, 9, 1].map(|work| format!(r#"{{"work": {work}, "unit": "requests"}}"#));
        let all = reports(&[(1, 0, &five), (2, 0, &five), (1, 1, &nine), (2, 1, &nine), (2, 2, &one), (2, 3, &five)]);
        assert_eq!(all.iter().filter_map(|report| report.requests).sum::<f64>(), 12.0);
    }

    #[test]
    fn a_second_unit_is_ignored_and_work_ends_a_phase() {
        let steps = r#"{"work": 1, "unit": "steps"}"#;
        let tokens = r#"{"work": 9000, "unit": "tokens"}"#;
        let all =
            reports(&[(1, 0, steps), (1, 1, tokens), (1, 2, r#"{"phase": "checkpoint"}"#), (1, 3, "1"), (1, 4, "2")]);
        let seen: Vec<_> = all.iter().map(|report| (report.work, report.phase)).collect();
        assert_eq!(
            seen,
            [(0.0, Phase::Running), (0.0, Phase::Checkpoint), (0.0, Phase::Checkpoint), (1.0, Phase::Running)]
        );
    }
}
