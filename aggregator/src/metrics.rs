//! The aggregator's own metrics.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpuledger_exporter::metrics::encode_findings;
use gpuledger_model::delivery::Receipt;
use gpuledger_model::finding::Finding;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use strum::VariantArray;

use crate::fleet::{NodeState, Presence};

gpuledger_exporter::declare_metrics! {
    BATCHES = "gpuledger_ingest_batches_total" [outcome]
        "Batches answered: stored, duplicate, conflict or invalid.";
    SET_ASIDE = "gpuledger_ingest_set_aside_batches_total" []
        "Batches of which some or all usage was set aside.";
    COMMITS = "gpuledger_ingest_commits_total" []
        "Groups of batches committed.";
    FAILURES = "gpuledger_ingest_failed_commits_total" []
        "Groups that could not be committed, and that their nodes will send again.";
    NODES = "gpuledger_fleet_nodes" [state]
        "Nodes that are reporting, silent, missing or retired.";
    FINDINGS = "gpuledger_fleet_findings" [kind, severity, accepted, page]
        "Findings that stand anywhere in the fleet, the nodes' own among them.";
}

#[derive(Debug, Default)]
pub struct Metrics(Mutex<Counts>);

#[derive(Debug, Default)]
struct Counts {
    batches: BTreeMap<&'static str, u64>,
    set_aside: u64,
    commits: u64,
    failures: u64,
    last_commit_failed: bool,
    findings: Vec<Finding>,
    nodes: Vec<(Presence, usize)>,
}

impl Metrics {
    /// `None` for a commit that failed.
    pub fn count_commit(&self, receipts: Option<&[Receipt]>) {
        let mut counts = self.counts();
        counts.last_commit_failed = receipts.is_none();
        counts.failures += u64::from(receipts.is_none());
        counts.commits += u64::from(receipts.is_some());
        for receipt in receipts.unwrap_or_default() {
            *counts.batches.entry(receipt.outcome.into()).or_default() += 1;
            counts.set_aside += u64::from(receipt.detail.is_some());
        }
    }

    pub fn set_review(&self, findings: Vec<Finding>, nodes: &[NodeState]) {
        let count = |&presence| (presence, nodes.iter().filter(|node| node.presence == presence).count());
        let mut counts = self.counts();
        (counts.findings, counts.nodes) = (findings, Presence::VARIANTS.iter().map(count).collect());
    }

    pub fn last_commit_failed(&self) -> bool {
        self.counts().last_commit_failed
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let counts = self.counts();
        BATCHES.encode(&mut encoder, counts.batches.iter().map(|(&outcome, &count)| ([outcome], count as f64)))?;
        SET_ASIDE.encode_one(&mut encoder, counts.set_aside as f64)?;
        COMMITS.encode_one(&mut encoder, counts.commits as f64)?;
        FAILURES.encode_one(&mut encoder, counts.failures as f64)?;
        NODES.encode(&mut encoder, counts.nodes.iter().map(|&(presence, count)| ([presence.into()], count as f64)))?;
        encode_findings(&FINDINGS, &mut encoder, &counts.findings, |_| Vec::new())
    }
}
