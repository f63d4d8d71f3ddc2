//! The status that the progress socket and the scraper publish.

use std::collections::BTreeMap;

/// The state of the progress socket, and what came of the messages that were received or asked for.
#[derive(Clone, Debug, Default)]
pub struct ProgressStatus {
    /// Whether the socket is open, or `None` on a node that has no listener.
    pub is_listening: Option<bool>,
    /// The number of messages, by source and outcome.
    pub messages: BTreeMap<[&'static str; 2], u64>,
}

impl ProgressStatus {
    pub(super) fn count_message(&mut self, source: &'static str, outcome: &'static str) {
        *self.messages.entry([source, outcome]).or_default() += 1;
    }
}
