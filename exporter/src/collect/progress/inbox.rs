//! Queues progress messages until the meter loop's next tick. The queue is bounded, and adding to it wakes no thread.

use std::collections::BTreeMap;
use std::sync::Mutex;

use gpuledger_node::input::progress::ProgressMessage;
use gpuledger_service::threads::lock;

/// The limit for one workload between two ticks, after messages that continue each other have been merged.
const MAX_MESSAGES_PER_WORKLOAD: usize = 256;
const MAX_WORKLOADS: usize = 4_096;

/// The waiting messages, by the id of the sender's workload.
#[derive(Debug, Default)]
pub struct Inbox(Mutex<BTreeMap<String, Vec<ProgressMessage>>>);

impl Inbox {
    /// Adds a message, or merges it into the one that it continues. Returns whether there was room.
    pub fn put(&self, report: ProgressMessage) -> bool {
        let mut by_workload = lock(&self.0);
        if by_workload.len() >= MAX_WORKLOADS && !by_workload.contains_key(&report.sender.workload.id) {
            return false;
        }
        let waiting = by_workload.entry(report.sender.workload.id.clone()).or_default();
        let has_room = waiting.len() < MAX_MESSAGES_PER_WORKLOAD;
        // A source's first message stays apart, since it may be the one that its count starts from.
        let same_source = waiting.iter_mut().filter(|earlier| earlier.source == report.source);
        match same_source.skip(1).last() {
            Some(last) if last.message.is_continued_by(&report.message) => {
                // A repeat must not make the work seem to have taken longer.
                if report.message.work > last.message.work || last.message.work.is_none() {
                    last.uptime_ms = report.uptime_ms;
                }
                last.message.absorb(report.message);
            }
            _ if has_room => waiting.push(report),
            _ => return false,
        }
        true
    }

    /// Removes and returns all messages. Those of one workload are in the order of their times.
    pub fn take(&self) -> impl Iterator<Item = ProgressMessage> + use<> {
        std::mem::take(&mut *lock(&self.0)).into_values().flat_map(|mut waiting| {
            waiting.sort_by_key(|report| report.uptime_ms);
            waiting
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use gpuledger_model::usage::record::Owner;
    use gpuledger_model::workload::{Workload, WorkloadKind};
    use gpuledger_node::input::progress::{Message, Source};

    use super::*;

    fn put(inbox: &Inbox, id: &str, uptime_ms: i64, text: &str) -> bool {
        let sender = Arc::new(Owner { workload: Workload::new(WorkloadKind::User, id), tenant: None });
        inbox.put(ProgressMessage {
            source: Source::Scrape,
            sender,
            uptime_ms,
            message: Message::parse(text.as_bytes()).unwrap(),
        })
    }

    #[test]
    fn consecutive_steps_are_merged_but_a_phase_and_a_decrease_are_kept() {
        let inbox = Inbox::default();
        let texts = [1, 2, 3, 4, 4].map(|work| format!("{{\"work\": {work}}}"));
        let texts = texts.iter().map(String::as_str).chain([r#"{"phase": "checkpoint"}"#, r#"{"work": 2}"#]);
        for (text, at_ms) in texts.zip(1..) {
            assert!(put(&inbox, "a", at_ms, text));
        }
        let taken: Vec<_> = inbox.take().map(|report| (report.uptime_ms, report.message.work)).collect();
        assert_eq!(taken, [(1, Some(1.0)), (4, Some(4.0)), (6, None), (7, Some(2.0))]);
    }

    #[test]
    fn one_workload_cannot_take_anothers_room() {
        let inbox = Inbox::default();
        let taken = (0..1_000).filter(|step| put(&inbox, "a", 0, &format!("{{\"work\": {}}}", 1_000 - step))).count();
        assert!(taken == MAX_MESSAGES_PER_WORKLOAD && put(&inbox, "b", 0, r#"{"work": 1}"#));
    }
}
