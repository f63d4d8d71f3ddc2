//! The aggregator's own metrics.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;
use gpuledger_billing::Standing;
use gpuledger_model::config::Receiver;
use gpuledger_model::finding::Finding;
use gpuledger_model::wire::delivery::Receipt;
use gpuledger_service::metrics::{Metric, encode_findings};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use rust_decimal::Decimal;
use strum::VariantArray;

use crate::access::{Token, Tokens};
use crate::fleet::{Presence, TenantHolding};
use crate::store::Review;

gpuledger_service::declare_metrics! {
    BATCHES = "gpuledger_ingest_batches_total" [outcome]
        "Batches answered: stored, duplicate, conflict or invalid.";
    SET_ASIDE = "gpuledger_ingest_set_aside_batches_total" []
        "Batches of which some or all usage was set aside.";
    COMMITS = "gpuledger_ingest_commits_total" []
        "Groups of batches committed.";
    FAILURES = "gpuledger_ingest_failed_commits_total" []
        "Groups that could not be committed, and that their nodes will send again.";
    REFUSED = "gpuledger_http_refused_requests_total" [reason]
        "Requests turned away: unauthenticated, forbidden, busy, or for their rate, size or time.";
    TOKEN_EXPIRY = "gpuledger_token_expiry_timestamp_seconds" [token, role]
        "When a token that is not revoked expires, or did.";
    NODES = "gpuledger_fleet_nodes" [state]
        "Nodes that are reporting, silent, missing or retired.";
    FINDINGS = "gpuledger_fleet_findings" [kind, severity, accepted, page]
        "Findings that stand anywhere in the fleet, the nodes' own among them.";
    PAUSED = "gpuledger_fleet_control_paused" []
        "1 while an operator has paused the control loop on the whole fleet.";
    ALERTS = "gpuledger_alert_messages_total" [receiver, outcome]
        "Attempts to send a message: delivered, failed, or given_up for good.";
    ALERTS_WAITING = "gpuledger_alert_waiting_messages" [receiver]
        "Messages in the outbox that have yet to be delivered.";
    ARCHIVED = "gpuledger_archive_snapshot_timestamp_seconds" []
        "When the last snapshot that this server has archived was taken. Absent until there is one.";
    ARCHIVE_FAILURES = "gpuledger_archive_failures_total" []
        "Snapshots that this server could not archive. Absent without an `archive.location`.";
    SPEND = "gpuledger_tenant_month_spend" [tenant, currency]
        "What the tenant itself owes so far this month, with corrections. Absent if all of it is unpriced.";
    BUDGET = "gpuledger_budget_limit" [tenant, currency]
        "The monthly budget of a tenant and its descendants.";
    BUDGET_SPEND = "gpuledger_budget_spend" [tenant, currency]
        "What they owe so far this month.";
    BUDGET_FORECAST = "gpuledger_budget_forecast" [tenant, currency]
        "What they will owe for the month at the pace so far. Absent on the first day.";
    HELD = "gpuledger_tenant_holding_gpus" [tenant]
        "GPUs that the tenant itself holds now, on the nodes that are reporting.";
    QUOTA = "gpuledger_quota_limit_gpus" [tenant]
        "The quota of a tenant and its descendants.";
    QUOTA_HELD = "gpuledger_quota_held_gpus" [tenant]
        "GPUs that they hold now.";
    FAIR_TARGET = "gpuledger_fair_share_target_ratio" [tenant]
        "The tenant's fair_share over the sum of all.";
    FAIR_ACTUAL = "gpuledger_fair_share_held_ratio" [tenant]
        "Its part of the GPU time that tenants with a fair_share have held this month.";
    BORROWED = "gpuledger_fair_share_borrowed_gpu_seconds" [tenant]
        "What it has held this month above its target.";
    LENT = "gpuledger_fair_share_lent_gpu_seconds" [tenant]
        "What it has held this month below its target.";
}

const REFUSALS: [(&str, &[u16]); 6] = [
    ("unauthenticated", &[401]),
    ("forbidden", &[403]),
    ("rate", &[429]),
    ("size", &[413, 414]),
    ("time", &[408, 504]),
    ("busy", &[503]),
];

#[derive(Debug, Default)]
pub struct Metrics(Mutex<Counts>);

#[derive(Debug, Default)]
struct Counts {
    batches: BTreeMap<&'static str, u64>,
    set_aside: u64,
    commits: u64,
    failures: u64,
    last_commit_failed: bool,
    refused: [u64; REFUSALS.len()],
    expiring: Vec<Token>,
    findings: Vec<Finding>,
    nodes: Vec<(Presence, usize)>,
    standings: Vec<Standing>,
    holdings: Vec<TenantHolding>,
    currency: &'static str,
    paused: Option<bool>,
    receivers: BTreeMap<String, Alerts>,
}

#[derive(Debug, Default)]
struct Alerts {
    outcomes: BTreeMap<&'static str, usize>,
    waiting: usize,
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

    pub fn count_refusal(&self, status: StatusCode) {
        if let Some(reason) = REFUSALS.iter().position(|own| own.1.contains(&status.as_u16())) {
            self.counts().refused[reason] += 1;
        }
    }

    pub fn set_tokens(&self, tokens: &Tokens) {
        self.counts().expiring =
            tokens.0.values().filter(|own| own.revoked.is_none() && own.expires.is_some()).cloned().collect();
    }

    pub fn set_review(&self, Review { findings, nodes, standings, holdings, currency, paused }: Review) {
        let count = |&presence| (presence, nodes.iter().filter(|node| node.presence == presence).count());
        let mut counts = self.counts();
        (counts.findings, counts.nodes) = (findings, Presence::VARIANTS.iter().map(count).collect());
        counts.paused = Some(paused);
        (counts.standings, counts.holdings, counts.currency) = (standings, holdings, currency);
    }

    pub fn count_alerts(&self, receiver: &str, outcome: &'static str, count: usize) {
        *self.counts().receivers.entry(receiver.to_owned()).or_default().outcomes.entry(outcome).or_default() += count;
    }

    pub fn set_waiting_alerts(&self, receiver: &str, count: usize) {
        self.counts().receivers.entry(receiver.to_owned()).or_default().waiting = count;
    }

    pub fn keep_receivers(&self, configured: &[Receiver]) {
        self.counts().receivers.retain(|name, _| configured.iter().any(|own| own.name == *name));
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
        REFUSED
            .encode(&mut encoder, REFUSALS.iter().zip(counts.refused).map(|(own, count)| ([own.0], count as f64)))?;
        let labels: Vec<String> = counts.expiring.iter().map(Token::label).collect();
        let expiring =
            counts.expiring.iter().zip(&labels).filter_map(|(own, label)| {
                Some(([label.as_str(), own.grant.role.into()], own.expires?.0 as f64 / 1e3))
            });
        TOKEN_EXPIRY.encode(&mut encoder, expiring)?;
        NODES.encode(&mut encoder, counts.nodes.iter().map(|&(presence, count)| ([presence.into()], count as f64)))?;
        PAUSED.encode(&mut encoder, counts.paused.map(|paused| ([""; 0], paused.into())))?;
        encode_findings(&FINDINGS, &mut encoder, &counts.findings, |_| Vec::new())?;
        let receivers = || counts.receivers.iter().map(|(name, own)| (name.as_str(), own));
        let outcomes = receivers()
            .flat_map(|(name, own)| own.outcomes.iter().map(move |(&how, &count)| ([name, how], count as f64)));
        ALERTS.encode(&mut encoder, outcomes)?;
        ALERTS_WAITING.encode(&mut encoder, receivers().map(|(name, own)| ([name], own.waiting as f64)))?;
        encode_tenants(&counts, &mut encoder)
    }
}

fn encode_tenants(counts: &Counts, encoder: &mut DescriptorEncoder) -> fmt::Result {
    type Figure = fn(&Standing) -> Option<Decimal>;
    let figures: [(Metric, Figure); 8] = [
        (SPEND, |own| own.cost),
        (BUDGET, |own| own.budget),
        (BUDGET_SPEND, |own| own.budget.and(own.spend)),
        (BUDGET_FORECAST, |own| own.budget.and(own.forecast)),
        (FAIR_TARGET, |own| Some(own.fair.as_ref()?.target)),
        (FAIR_ACTUAL, |own| own.fair.as_ref()?.actual),
        (BORROWED, |own| Some(own.fair.as_ref()?.borrowed_gpu_hours * Decimal::from(3_600))),
        (LENT, |own| Some(own.fair.as_ref()?.lent_gpu_hours * Decimal::from(3_600))),
    ];
    for (metric, figure) in figures {
        let series = counts.standings.iter().filter_map(|own| {
            Some(([own.tenant.as_str(), counts.currency][..metric.labels.len()].to_vec(), figure(own)?.as_f64()))
        });
        metric.encode(encoder, series)?;
    }
    let holdings = || counts.holdings.iter().map(|own| ([own.tenant.as_str()], own));
    HELD.encode(encoder, holdings().map(|(labels, own)| (labels, own.own)))?;
    QUOTA.encode(encoder, holdings().filter_map(|(labels, own)| Some((labels, own.quota?))))?;
    QUOTA_HELD.encode(encoder, holdings().filter_map(|(labels, own)| own.quota.map(|_| (labels, own.with_descendants))))
}
