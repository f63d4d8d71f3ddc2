//! Makes one workload's messages, from however many processes and through restarts, into one account of its work.

use std::sync::Arc;

use crate::input::progress::{Latencies, Message, Phase, Source};

/// The least recently heard makes room for one more.
const MOST_SOURCES: usize = 256;
/// The least that a leader must have been silent for another process to take over from behind.
const LEAST_SILENCE_MS: i64 = 1_000;
/// The ranks of one run are no further apart than this many reports' work.
const FARTHEST_STRIDES: f64 = 100.0;
const RIVAL_MEMORY_MS: i64 = 60_000;

/// What a workload has done since its last report.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub at_ms: i64,
    pub unit: Arc<str>,
    pub serving: bool,
    /// It was scraped, so silence says nothing of it.
    pub polled: bool,
    /// From now on.
    pub phase: Phase,
    pub work: f64,
    /// The part of `work` that it had done before.
    pub redone: f64,
    /// Its count begins here, so what it did since the last report is not known.
    pub fresh: bool,
    /// It has fallen back to an earlier step.
    pub rolled_back: bool,
    pub requests: Option<f64>,
    pub tokens: Option<f64>,
    pub latencies: Latencies,
    pub queue: Option<f64>,
    /// Others of the workload's processes count another run, so this is the pace of that one alone.
    pub only_of: Option<Source>,
}

/// How far a training run has come.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mark {
    furthest: f64,
    /// The work in its last report.
    stride: f64,
}

struct Sender {
    source: Source,
    heard_ms: i64,
    /// Work, requests and tokens.
    counters: [Option<f64>; 3],
}

/// The process whose count stands for a training run's, since its ranks all count the same steps.
struct Leader {
    source: Source,
    position: f64,
    moved_ms: i64,
    gap_ms: i64,
}

#[derive(Default)]
pub struct Stream {
    unit: Option<Arc<str>>,
    serving: bool,
    phase: Phase,
    senders: Vec<Sender>,
    leader: Option<Leader>,
    /// When a process last spoke that is too far behind to be a rank of the leader's run.
    rival_ms: Option<i64>,
    pub mark: Mark,
}

impl Stream {
    /// For a workload that may go on where an earlier one of its name left off.
    pub fn after(mark: Mark) -> Stream {
        Stream { mark, ..Stream::default() }
    }

    /// `None` for a message in a second unit, or from a process that only follows.
    pub fn take(&mut self, source: Source, at_ms: i64, message: Message) -> Option<Report> {
        let known = self.senders.iter().position(|own| own.source == source);
        if message.unit.is_some() && self.unit.is_some() && message.unit != self.unit {
            if known.is_some() || !self.is_silent(at_ms) {
                return None;
            }
            *self = Stream::default();
        }
        self.unit = message.unit.clone().or(self.unit.take());
        let unit = self.unit.clone().unwrap_or_else(|| "steps".into());
        self.serving |= &*unit == "requests" || message.queue.is_some() || message.latencies.count() > 0.0;
        let [work, requests, tokens] = self.increases(source, at_ms, &message);
        let mut report = Report { at_ms, serving: self.serving, polled: source == Source::Scrape, ..Report::default() };
        match message.work {
            _ if self.serving => {
                report.fresh = known.is_none() && self.senders.len() == 1;
                report.work = work.unwrap_or(message.latencies.count());
            }
            Some(position) => self.follow(source, known.is_none(), position, &message, &mut report)?,
            None => {}
        }
        self.phase =
            message.phase.unwrap_or(if report.work > 0.0 || report.fresh { Phase::Running } else { self.phase });
        let own = |name: &str| (&*unit == name && message.work.is_some()).then_some(report.work);
        let timed = Some(message.latencies.count()).filter(|&count| count > 0.0);
        (report.requests, report.tokens) = (requests.or(own("requests")).or(timed), tokens.or(own("tokens")));
        Some(Report { unit, phase: self.phase, latencies: message.latencies, queue: message.queue, ..report })
    }

    fn is_silent(&self, at_ms: i64) -> bool {
        let patience_ms = self.leader.as_ref().map_or(0, |leader| 3 * leader.gap_ms).max(LEAST_SILENCE_MS);
        self.senders.iter().all(|own| at_ms - own.heard_ms > patience_ms)
    }

    /// A counter's first value, and one that has fallen, only start the count.
    fn increases(&mut self, source: Source, heard_ms: i64, message: &Message) -> [Option<f64>; 3] {
        let known = self.senders.iter().position(|own| own.source == source);
        let mut sender = known.map_or(Sender { source, heard_ms, counters: [None; 3] }, |at| self.senders.remove(at));
        let now = [message.work, message.requests, message.tokens];
        let increases = std::array::from_fn(|at| {
            let now = now[at]?;
            Some(sender.counters[at].replace(now).map_or(0.0, |before| (now - before).max(0.0)))
        });
        self.senders.drain(..self.senders.len().saturating_sub(MOST_SOURCES - 1));
        self.senders.push(Sender { heard_ms, ..sender });
        increases
    }

    fn follow(
        &mut self,
        source: Source,
        new: bool,
        position: f64,
        message: &Message,
        report: &mut Report,
    ) -> Option<()> {
        let (at_ms, Mark { furthest, stride }) = (report.at_ms, self.mark);
        let (before, leads) = match &self.leader {
            Some(leader) => (Some(leader.position), leader.source == source),
            None => (None, false),
        };
        let silent = |leader: &Leader| at_ms - leader.moved_ms > (3 * leader.gap_ms).max(LEAST_SILENCE_MS);
        let mut gap_ms = self.leader.as_ref().map_or(0, |leader| leader.gap_ms);
        match before.map(|before| position - before) {
            Some(0.0) => return (leads || message.phase.is_some()).then_some(()),
            // A leap by another process is another run's count.
            Some(work) if work > 0.0 && (leads || stride == 0.0 || work <= FARTHEST_STRIDES * stride) => {
                (report.work, report.redone) = (work, (furthest - (position - work)).clamp(0.0, work));
                gap_ms = self.leader.as_ref().map_or(0, |leader| at_ms - leader.moved_ms);
                self.mark = Mark { furthest: furthest.max(position), stride: work };
            }
            Some(work) if work < 0.0 && !leads && !self.leader.as_ref().is_some_and(silent) => {
                self.rival_ms = (-work > FARTHEST_STRIDES * stride).then_some(at_ms).or(self.rival_ms);
                return None;
            }
            _ => {
                // A count from the start is a new run, unless the workload says that it is recovering.
                let recovers = [Some(self.phase), message.phase].contains(&Some(Phase::Recovery));
                report.rolled_back = position < furthest && (new || leads) && (recovers || position > 2.0 * stride);
                self.mark.furthest = if report.rolled_back { furthest } else { position };
                report.fresh = true;
            }
        }
        let has_rival = self.rival_ms.is_some_and(|rival_ms| at_ms - rival_ms <= (3 * gap_ms).max(RIVAL_MEMORY_MS));
        report.only_of = has_rival.then_some(source);
        self.leader = Some(Leader { source, position, moved_ms: at_ms, gap_ms });
        Some(())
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
            stream.take(source, second * 1_000, Message::parse(text.as_bytes()).unwrap())
        };
        messages.iter().filter_map(report).collect()
    }

    fn work_and_redone(messages: &[(u32, i64, &str)]) -> (f64, f64) {
        reports(messages).iter().fold((0.0, 0.0), |sum, own| (sum.0 + own.work, sum.1 + own.redone))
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
        let [a, b, c] = [5, 9, 1].map(|work| format!(r#"{{"work": {work}, "unit": "requests"}}"#));
        let all = reports(&[(1, 0, &a), (2, 0, &a), (1, 1, &b), (2, 1, &b), (2, 2, &c), (2, 3, &a)]);
        assert_eq!(all.iter().filter_map(|own| own.requests).sum::<f64>(), 12.0);
    }

    #[test]
    fn a_second_unit_is_passed_over_and_work_ends_a_phase() {
        let (steps, tokens) = (r#"{"work": 1, "unit": "steps"}"#, r#"{"work": 9000, "unit": "tokens"}"#);
        let all =
            reports(&[(1, 0, steps), (1, 1, tokens), (1, 2, r#"{"phase": "checkpoint"}"#), (1, 3, "1"), (1, 4, "2")]);
        let (running, checkpoint) = (Phase::Running, Phase::Checkpoint);
        let seen: Vec<_> = all.iter().map(|own| (own.work, own.phase)).collect();
        assert_eq!(seen, [(0.0, running), (0.0, checkpoint), (0.0, checkpoint), (1.0, running)]);
    }
}
