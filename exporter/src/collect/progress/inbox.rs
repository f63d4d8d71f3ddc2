//! Where messages wait for the meter's next beat. However many arrive, they take bounded room and wake nobody.

use std::collections::BTreeMap;
use std::sync::Mutex;

use gpuledger_service::threads::lock;

use gpuledger_node::input::progress::ProgressMessage;

/// Of one workload between two beats, after those that continue each other have been joined.
const MOST_WAITING: usize = 256;
const MOST_WORKLOADS: usize = 4_096;

/// By the id of the sender's workload.
#[derive(Debug, Default)]
pub struct Inbox(Mutex<BTreeMap<String, Vec<ProgressMessage>>>);

impl Inbox {
    /// Returns whether there was room.
    pub fn put(&self, said: ProgressMessage) -> bool {
        let mut all = lock(&self.0);
        if all.len() >= MOST_WORKLOADS && !all.contains_key(&said.sender.workload.id) {
            return false;
        }
        let waiting = all.entry(said.sender.workload.id.clone()).or_default();
        let room = waiting.len() < MOST_WAITING;
        // A source's first message stays apart, since it may be the one that its count starts from.
        let mut own = waiting.iter_mut().filter(|own| own.source == said.source).skip(1);
        match own.next().map(|first| own.last().unwrap_or(first)) {
            Some(last) if last.message.is_continued_by(&said.message) => {
                // A repeat must not make the work seem to have taken longer.
                if said.message.work > last.message.work || last.message.work.is_none() {
                    last.uptime_ms = said.uptime_ms;
                }
                last.message.absorb(said.message);
            }
            _ if room => waiting.push(said),
            _ => return false,
        }
        true
    }

    /// Each workload's are in the order of their times.
    pub fn take(&self) -> impl Iterator<Item = ProgressMessage> + use<> {
        std::mem::take(&mut *lock(&self.0)).into_values().flat_map(|mut waiting| {
            waiting.sort_by_key(|said| said.uptime_ms);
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
    fn steps_are_joined_but_a_phase_and_a_fall_are_kept() {
        let inbox = Inbox::default();
        let texts = [1, 2, 3, 4, 4].map(|work| format!("{{\"work\": {work}}}"));
        let texts = texts.iter().map(String::as_str).chain([r#"{"phase": "checkpoint"}"#, r#"{"work": 2}"#]);
        texts.zip(1..).for_each(|(text, at_ms)| assert!(put(&inbox, "a", at_ms, text)));
        let taken: Vec<_> = inbox.take().map(|said| (said.uptime_ms, said.message.work)).collect();
        assert_eq!(taken, [(1, Some(1.0)), (4, Some(4.0)), (6, None), (7, Some(2.0))]);
    }

    #[test]
    fn one_workload_cannot_take_anothers_room() {
        let inbox = Inbox::default();
        let taken = (0..1_000).filter(|step| put(&inbox, "a", 0, &format!("{{\"work\": {}}}", 1_000 - step))).count();
        assert!(taken == MOST_WAITING && put(&inbox, "b", 0, r#"{"work": 1}"#));
    }
}
