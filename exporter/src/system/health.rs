//! Whether each outside source answers: a scheduler, another service, or a file that is in use.

use std::collections::BTreeMap;
use std::sync::Mutex;

use gpuledger_model::text::printable;
use gpuledger_service::threads::lock;

const MAX_CAUSE_CHARS: usize = 400;

/// The status of each source that one layer of the exporter uses, by the source's name.
#[derive(Debug, Default)]
pub struct Health(Mutex<BTreeMap<&'static str, Status>>);

/// How the attempts to use one source have gone.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// Why the last attempt failed, if it did.
    pub failure: Option<String>,
    pub errors: u64,
}

impl Health {
    /// Notes an attempt that succeeded.
    pub fn answered(&self, source: &'static str) {
        let earlier_failure = lock(&self.0).entry(source).or_default().failure.take();
        if earlier_failure.is_some() {
            tracing::info!("the source {source} answers again");
        }
    }

    /// Counts an attempt that failed, and logs it unless the last one failed in the same way.
    pub fn failed(&self, source: &'static str, cause: &str) {
        let cause: String = printable(cause).chars().take(MAX_CAUSE_CHARS).collect();
        let mut statuses = lock(&self.0);
        let status = statuses.entry(source).or_default();
        status.errors += 1;
        if status.failure.as_ref() != Some(&cause) {
            tracing::warn!("the source {source} failed: {cause}");
            status.failure = Some(cause);
        }
    }

    /// Drops a failing source that has nothing left to be asked, and so would never be seen to recover.
    pub fn forget_failure(&self, source: &str) {
        lock(&self.0).retain(|name, status| *name != source || status.failure.is_none());
    }

    /// Drops sources that have gone out of use.
    pub fn forget(&self, sources: &[&str]) {
        lock(&self.0).retain(|name, _| !sources.contains(name));
    }

    pub fn statuses(&self) -> BTreeMap<&'static str, Status> {
        lock(&self.0).clone()
    }

    /// Describes each source that fails.
    pub fn problems(&self) -> Vec<String> {
        describe_failures(&lock(&self.0))
    }
}

/// Describes each of these sources that fails.
pub fn describe_failures(statuses: &BTreeMap<&'static str, Status>) -> Vec<String> {
    let describe = |(source, status): (_, &Status)| {
        let failure = status.failure.as_ref()?;
        Some(format!("the source {source} fails: {failure}"))
    };
    statuses.iter().filter_map(describe).collect()
}
