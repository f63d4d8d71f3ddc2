//! The aggregator's metrics.
//!
//! Ingest and the alerts each keep their own status, which a scrape only reads. The fleet's figures are those of the
//! last review.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;
use gpuledger_billing::{BudgetStatus, GrantStatus};
use gpuledger_model::finding::Finding;
use gpuledger_model::time::Timestamp;
use gpuledger_model::time::zone::Zone;
use gpuledger_service::metrics::{Metric, encode_findings};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use rust_decimal::Decimal;
use strum::VariantArray;

use crate::access::{Token, Tokens};
use crate::alert::AlertStatus;
use crate::fleet::{Presence, TenantHolding};
use crate::ingest::IngestStatus;
use crate::ledger::FleetReview;

gpuledger_service::declare_metrics! {
    BATCHES = "gpuledger_ingest_batches_total" [outcome]
        "The batches that were answered, by outcome: stored, duplicate, conflict or invalid.";
    SET_ASIDE = "gpuledger_ingest_set_aside_batches_total" []
        "The batches of which some or all usage was set aside.";
    COMMITS = "gpuledger_ingest_commits_total" []
        "The groups of batches that were committed.";
    FAILURES = "gpuledger_ingest_failed_commits_total" []
        "The groups of batches that could not be committed. Their nodes will send them again.";
    REFUSED = "gpuledger_http_refused_requests_total" [reason]
        "The requests that were refused, by reason: unauthenticated, forbidden, busy, rate, size or time.";
    TOKEN_EXPIRY = "gpuledger_token_expiry_timestamp_seconds" [token, role]
        "When a token expires or has expired. Revoked tokens are left out.";
    NODES = "gpuledger_fleet_nodes" [state]
        "The number of nodes that are reporting, silent, missing or retired.";
    FINDINGS = "gpuledger_fleet_findings" [kind, severity, accepted, page]
        "The findings that are open anywhere in the fleet, including those that nodes have raised.";
    PAUSED = "gpuledger_fleet_control_paused" []
        "This is 1 while an operator has paused the control loop on the whole fleet.";
    ALERTS = "gpuledger_alert_messages_total" [receiver, outcome]
        "The attempts to send a message, by outcome: delivered, failed, or given_up if no other attempt will be made.";
    ALERTS_WAITING = "gpuledger_alert_waiting_messages" [receiver]
        "The messages in the outbox that have yet to be delivered.";
    ARCHIVED = "gpuledger_archive_snapshot_timestamp_seconds" []
        "When the last snapshot that this server has archived was taken. It is absent until there is one.";
    ARCHIVE_FAILURES = "gpuledger_archive_failures_total" []
        "The snapshots that this server could not archive. It is absent without an `archive.location`.";
    SPEND = "gpuledger_tenant_month_spend" [tenant, currency]
        "What the tenant itself owes so far this month, with corrections. It is absent if all of that is unpriced.";
    BUDGET = "gpuledger_budget_limit" [tenant, currency]
        "The monthly budget of a tenant and its descendants.";
    BUDGET_SPEND = "gpuledger_budget_spend" [tenant, currency]
        "What a tenant with a budget and its descendants owe so far this month.";
    BUDGET_FORECAST = "gpuledger_budget_forecast" [tenant, currency]
        "What a tenant with a budget and its descendants will owe for the month at the pace so far. It is absent on the first day.";
    GRANT = "gpuledger_grant_limit" [grant, tenant, unit]
        "The size of a grant that is in force. The unit is a currency, or GPU-hours.";
    GRANT_USED = "gpuledger_grant_used" [grant, tenant, unit]
        "What has been drawn on the grant. It is absent if the cost of all its charges is unknown.";
    GRANT_REMAINING = "gpuledger_grant_remaining" [grant, tenant, unit]
        "What is left of the grant. It is absent if the cost of all its charges is unknown.";
    GRANT_OVERDRAWN = "gpuledger_grant_overdrawn" [grant, tenant, unit]
        "The charges beyond the grant that no other grant could cover.";
    GRANT_UNPRICED = "gpuledger_grant_unpriced_gpu_seconds" [grant, tenant]
        "The GPU time that the figures of a grant of money leave out, because it has no price.";
    GRANT_RUN_OUT = "gpuledger_grant_run_out_timestamp_seconds" [grant, tenant]
        "The start of the day on which the grant will be spent at the recent pace. It is absent if it is spent, or would last.";
    HELD = "gpuledger_tenant_holding_gpus" [tenant]
        "The GPUs that the tenant itself holds now, on the nodes that are reporting.";
    QUOTA = "gpuledger_quota_limit_gpus" [tenant]
        "The quota of a tenant and its descendants.";
    QUOTA_HELD = "gpuledger_quota_held_gpus" [tenant]
        "The GPUs that a tenant with a quota and its descendants hold now.";
    FAIR_TARGET = "gpuledger_fair_share_target_ratio" [tenant]
        "The tenant's fair_share divided by the sum of all tenants' fair_share.";
    FAIR_ACTUAL = "gpuledger_fair_share_held_ratio" [tenant]
        "The tenant's part of the GPU time that tenants with a fair_share have held this month.";
    BORROWED = "gpuledger_fair_share_borrowed_gpu_seconds" [tenant]
        "The GPU time that the tenant has held this month above its fair share.";
    LENT = "gpuledger_fair_share_lent_gpu_seconds" [tenant]
        "The GPU time by which the tenant has stayed below its fair share this month.";
}

/// Each value of the label `reason`, with the HTTP statuses that it stands for.
const REFUSAL_REASONS: [(&str, &[u16]); 6] = [
    ("unauthenticated", &[401]),
    ("forbidden", &[403]),
    ("rate", &[429]),
    ("size", &[413, 414]),
    ("time", &[408, 504]),
    ("busy", &[503]),
];

/// The collector of all the aggregator's metrics but the archive's.
#[derive(Debug, Default)]
pub struct Metrics {
    pub ingest: Arc<IngestStatus>,
    pub alerts: Arc<AlertStatus>,
    server: Mutex<ServerStatus>,
    fleet: Mutex<FleetStatus>,
}

#[derive(Debug, Default)]
struct ServerStatus {
    /// The number of refused requests, in the order of [`REFUSAL_REASONS`].
    refused: [u64; REFUSAL_REASONS.len()],
    expiring_tokens: Vec<Token>,
}

/// What the metrics keep of a review. They leave out the nodes' reports, which are large.
#[derive(Debug, Default)]
struct FleetStatus {
    findings: Vec<Finding>,
    node_counts: Vec<(Presence, usize)>,
    budget_statuses: Vec<BudgetStatus>,
    grant_statuses: Vec<GrantStatus>,
    holdings: Vec<TenantHolding>,
    currency: &'static str,
    timezone: Zone,
    /// This is `None` until the first review has ended.
    paused: Option<bool>,
}

impl Metrics {
    /// Counts a response if its status is that of a refusal.
    pub fn count_refusal(&self, status: StatusCode) {
        if let Some(reason) = REFUSAL_REASONS.iter().position(|(_, statuses)| statuses.contains(&status.as_u16())) {
            lock(&self.server).refused[reason] += 1;
        }
    }

    pub fn set_tokens(&self, tokens: &Tokens) {
        let expiring = tokens.0.values().filter(|token| token.revoked.is_none() && token.expires.is_some());
        lock(&self.server).expiring_tokens = expiring.cloned().collect();
    }

    pub fn set_review(
        &self,
        FleetReview { findings, nodes, budget_statuses, grant_statuses, holdings, currency, timezone, paused }: FleetReview,
    ) {
        let count = |&presence| (presence, nodes.iter().filter(|node| node.presence == presence).count());
        let node_counts = Presence::VARIANTS.iter().map(count).collect();
        *lock(&self.fleet) = FleetStatus {
            findings,
            node_counts,
            budget_statuses,
            grant_statuses,
            holdings,
            currency,
            timezone,
            paused: Some(paused),
        };
    }

    pub fn last_commit_failed(&self) -> bool {
        self.ingest.snapshot().last_commit_failed
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        encode_ingest(&self.ingest, &mut encoder)?;
        encode_server(&lock(&self.server), &mut encoder)?;
        let fleet = lock(&self.fleet);
        encode_fleet(&fleet, &mut encoder)?;
        encode_alerts(&self.alerts, &mut encoder)?;
        encode_standings(&fleet, &mut encoder)?;
        encode_grants(&fleet, &mut encoder)?;
        encode_holdings(&fleet.holdings, &mut encoder)
    }
}

fn encode_ingest(status: &IngestStatus, encoder: &mut DescriptorEncoder) -> fmt::Result {
    let counts = status.snapshot();
    BATCHES.encode(encoder, counts.batches.iter().map(|(&outcome, &count)| ([outcome], count as f64)))?;
    SET_ASIDE.encode_one(encoder, counts.set_aside_batches as f64)?;
    COMMITS.encode_one(encoder, counts.commits as f64)?;
    FAILURES.encode_one(encoder, counts.failed_commits as f64)
}

fn encode_server(status: &ServerStatus, encoder: &mut DescriptorEncoder) -> fmt::Result {
    let refused = REFUSAL_REASONS.iter().zip(status.refused).map(|(&(reason, _), count)| ([reason], count as f64));
    REFUSED.encode(encoder, refused)?;

    let labels: Vec<String> = status.expiring_tokens.iter().map(Token::label).collect();
    let expiring =
        status.expiring_tokens.iter().zip(&labels).filter_map(|(token, label)| {
            Some(([label.as_str(), token.grant.role.into()], token.expires?.0 as f64 / 1e3))
        });
    TOKEN_EXPIRY.encode(encoder, expiring)
}

fn encode_fleet(fleet: &FleetStatus, encoder: &mut DescriptorEncoder) -> fmt::Result {
    NODES.encode(encoder, fleet.node_counts.iter().map(|&(presence, count)| ([presence.into()], count as f64)))?;
    PAUSED.encode(encoder, fleet.paused.map(|paused| ([""; 0], paused.into())))?;
    encode_findings(&FINDINGS, encoder, &fleet.findings, |_| Vec::new())
}

fn encode_alerts(status: &AlertStatus, encoder: &mut DescriptorEncoder) -> fmt::Result {
    let receivers = status.snapshot();
    let outcomes = receivers.iter().flat_map(|(name, counts)| {
        counts.outcomes.iter().map(move |(&outcome, &count)| ([name.as_str(), outcome], count as f64))
    });
    ALERTS.encode(encoder, outcomes)?;
    ALERTS_WAITING.encode(encoder, receivers.iter().map(|(name, counts)| ([name.as_str()], counts.waiting as f64)))
}

fn encode_standings(fleet: &FleetStatus, encoder: &mut DescriptorEncoder) -> fmt::Result {
    type Figure = fn(&BudgetStatus) -> Option<Decimal>;
    let figures: [(Metric, Figure); 8] = [
        (SPEND, |status| status.cost),
        (BUDGET, |status| status.budget),
        (BUDGET_SPEND, |status| status.budget.and(status.spend)),
        (BUDGET_FORECAST, |status| status.budget.and(status.forecast)),
        (FAIR_TARGET, |status| Some(status.fair_share.as_ref()?.target)),
        (FAIR_ACTUAL, |status| status.fair_share.as_ref()?.actual),
        (BORROWED, |status| Some(status.fair_share.as_ref()?.borrowed_gpu_hours * Decimal::from(3_600))),
        (LENT, |status| Some(status.fair_share.as_ref()?.lent_gpu_hours * Decimal::from(3_600))),
    ];
    for (metric, figure) in figures {
        let series = fleet.budget_statuses.iter().filter_map(|status| {
            // Only the metrics of money have the second label.
            let labels = [status.tenant.as_str(), fleet.currency];
            Some((labels[..metric.labels.len()].to_vec(), figure(status)?.as_f64()))
        });
        metric.encode(encoder, series)?;
    }
    Ok(())
}

fn encode_grants(fleet: &FleetStatus, encoder: &mut DescriptorEncoder) -> fmt::Result {
    let in_force = || fleet.grant_statuses.iter().filter(|status| status.is_in_force());
    type Figure = fn(&GrantStatus) -> Option<Decimal>;
    let figures: [(Metric, Figure); 5] = [
        (GRANT, |status| Some(status.amount)),
        (GRANT_USED, |status| status.used),
        (GRANT_REMAINING, |status| status.remaining),
        (GRANT_OVERDRAWN, |status| Some(status.overdrawn)),
        (GRANT_UNPRICED, |status| Some(status.unpriced_gpu_hours * Decimal::from(3_600))),
    ];
    for (metric, figure) in figures {
        let series = in_force().filter_map(|status| {
            let labels = [&status.name, &status.tenant, &status.unit].map(String::as_str);
            Some((labels[..metric.labels.len()].to_vec(), figure(status)?.as_f64()))
        });
        metric.encode(encoder, series)?;
    }

    let run_outs = in_force().filter_map(|status| {
        let start = Timestamp::start_of_day(status.runs_out_on.as_ref()?.parse().ok()?, &fleet.timezone);
        Some(([status.name.as_str(), status.tenant.as_str()], start.0 as f64 / 1e3))
    });
    GRANT_RUN_OUT.encode(encoder, run_outs)
}

fn encode_holdings(holdings: &[TenantHolding], encoder: &mut DescriptorEncoder) -> fmt::Result {
    HELD.encode(encoder, holdings.iter().map(|holding| ([holding.tenant.as_str()], holding.direct)))?;
    QUOTA.encode(encoder, holdings.iter().filter_map(|holding| Some(([holding.tenant.as_str()], holding.quota?))))?;
    let with_quota = holdings.iter().filter(|holding| holding.quota.is_some());
    QUOTA_HELD.encode(encoder, with_quota.map(|holding| ([holding.tenant.as_str()], holding.with_descendants)))
}
