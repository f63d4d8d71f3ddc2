//! Whether each source of owners, and each other service or file that is in use, answers.

use std::collections::BTreeMap;
use std::sync::Mutex;

use gpuledger_model::text::printable;
use gpuledger_service::threads::lock;

#[derive(Debug, Default)]
pub struct Health(Mutex<BTreeMap<&'static str, Status>>);

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// Why the last attempt failed, if it did.
    pub failure: Option<String>,
    pub errors: u64,
}

impl Health {
    pub fn answered(&self, source: &'static str) {
        if lock(&self.0).entry(source).or_default().failure.take().is_some() {
            tracing::info!("the source {source} answers again");
        }
    }

    /// Each failure is counted, and logged if it is news.
    pub fn failed(&self, source: &'static str, cause: &str) {
        let cause: String = printable(cause).chars().take(400).collect();
        let mut all = lock(&self.0);
        let status = all.entry(source).or_default();
        status.errors += 1;
        if status.failure.as_ref() != Some(&cause) {
            tracing::warn!("the source {source} failed: {cause}");
            status.failure = Some(cause);
        }
    }

    /// For a source that has nothing left to be asked.
    pub fn forget_failure(&self, source: &str) {
        lock(&self.0).retain(|own, status| *own != source || status.failure.is_none());
    }

    /// For sources that are no longer in use.
    pub fn forget(&self, sources: &[&str]) {
        lock(&self.0).retain(|source, _| !sources.contains(source));
    }

    pub fn statuses(&self) -> BTreeMap<&'static str, Status> {
        lock(&self.0).clone()
    }

    pub fn problems(&self) -> Vec<String> {
        let problem = |(source, status): (_, Status)| Some(format!("the source {source} fails: {}", status.failure?));
        self.statuses().into_iter().filter_map(problem).collect()
    }
}
