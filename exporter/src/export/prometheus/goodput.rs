//! The running totals of goodput, by tenant and by workload, and their series.

use std::collections::BTreeMap;
use std::fmt;

use gpuledger_model::config::Config;
use gpuledger_model::usage::goodput::{Count, LaunchState, Outcome};
use gpuledger_node::goodput::Gain;
use gpuledger_service::metrics::{Metric, Sink};

use super::catalogue::*;
use super::device::Quantity;
use super::series_limit::OTHER;
use super::workload::{self, Labels};

/// Tenants and workloads may each have `meter.max_series` divided by this many series, beside those of the devices.
const SERIES_LIMIT_DIVISOR: usize = 8;

/// One of the series that a tenant or a workload can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Series {
    Resident,
    Outcome(Outcome),
    Count(Count),
    Cost,
    LaunchState(LaunchState),
}

impl Series {
    /// Returns the place of its metric among the five that a tenant or a workload has.
    fn metric_index(self) -> usize {
        match self {
            Series::Resident => 0,
            Series::Outcome(_) => 1,
            Series::Count(_) => 2,
            Series::Cost => 3,
            Series::LaunchState(_) => 4,
        }
    }

    /// Returns the value of its metric's last label, unless the metric has no label of its own.
    fn label(self, currency: &'static str) -> Option<&'static str> {
        match self {
            Series::Resident => None,
            Series::Outcome(outcome) => Some(outcome.into()),
            Series::Count(count) => Some(count.into()),
            Series::Cost => Some(currency),
            Series::LaunchState(state) => Some(state.into()),
        }
    }
}

/// The series of one tenant or one workload.
#[derive(Debug, Default)]
struct Counters {
    used_at_ms: i64,
    amounts: BTreeMap<Series, f64>,
}

impl Counters {
    /// Adds to a series and returns true, unless the series is new and `series_count` has reached `max_series`.
    fn try_add(&mut self, series: Series, amount: f64, series_count: &mut usize, max_series: usize) -> bool {
        if !self.amounts.contains_key(&series) {
            if *series_count >= max_series {
                return false;
            }
            *series_count += 1;
        }
        *self.amounts.entry(series).or_default() += amount;
        true
    }
}

/// What has come of each tenant's and each workload's held time since the start.
#[derive(Debug, Default)]
pub(super) struct GoodputTotals {
    tenants: BTreeMap<String, Counters>,
    workloads: BTreeMap<Labels, Counters>,
    tenant_series: usize,
    workload_series: usize,
    currency: &'static str,
}

fn amounts(gain: &Gain) -> impl Iterator<Item = (Series, f64)> {
    let gpu_seconds = |amount: u64| Quantity::Held.in_base_unit(amount.into());
    let tally = &gain.tally;
    let resident = (tally.watched > 0).then(|| (Series::Resident, gpu_seconds(tally.resident)));
    let outcomes =
        tally.outcomes.iter().map(move |(&outcome, &amount)| (Series::Outcome(outcome), gpu_seconds(amount)));
    let counts = tally.counts.iter().map(|(&count, &amount)| (Series::Count(count), amount));
    let cost = gain.cost.map(|cost| (Series::Cost, cost));
    let states =
        tally.launch_states.iter().map(move |(&state, &amount)| (Series::LaunchState(state), gpu_seconds(amount)));
    resident.into_iter().chain(outcomes).chain(counts).chain(cost).chain(states)
}

impl GoodputTotals {
    /// Adds one workload's gain, and returns how many series had no room.
    pub fn add(&mut self, gain: &Gain, config: &Config, now_ms: i64) -> usize {
        let Some(tenant) = &gain.owner.tenant else { return 0 };
        let max_series = config.meter.max_series / SERIES_LIMIT_DIVISOR;
        let mut dropped = 0;
        self.currency = config.currency.code();

        for (series, amount) in amounts(gain) {
            let counters = self.tenants.entry(tenant.name.clone()).or_default();
            counters.used_at_ms = now_ms;
            if !counters.try_add(series, amount, &mut self.tenant_series, max_series) {
                let other = self.tenants.entry(OTHER.to_owned()).or_default();
                other.used_at_ms = now_ms;
                *other.amounts.entry(series).or_default() += amount;
                dropped += 1;
            }
        }

        if config.meter.workload_series {
            let counters = self.workloads.entry(workload::labels(&tenant.name, &gain.owner)).or_default();
            counters.used_at_ms = now_ms;
            for (series, amount) in amounts(gain) {
                if !counters.try_add(series, amount, &mut self.workload_series, max_series) {
                    dropped += 1;
                }
            }
        }
        dropped
    }

    /// Drops the series that have not been added to for `meter.series_expiry`.
    pub fn expire(&mut self, config: &Config, now_ms: i64) {
        let since_ms = now_ms - config.meter.series_expiry.as_millis() as i64;
        let is_in_use = |counters: &Counters| counters.used_at_ms >= since_ms && !counters.amounts.is_empty();
        self.tenants.retain(|_, counters| is_in_use(counters));

        // Once half of the room is used, workloads that have left are dropped for those that are present.
        let is_crowded = 2 * self.workload_series >= config.meter.max_series / SERIES_LIMIT_DIVISOR;
        self.workloads.retain(|_, counters| {
            config.meter.workload_series && is_in_use(counters) && (!is_crowded || counters.used_at_ms == now_ms)
        });

        let named_tenants = self.tenants.iter().filter(|(name, _)| *name != OTHER);
        self.tenant_series = named_tenants.map(|(_, counters)| counters.amounts.len()).sum();
        self.workload_series = self.workloads.values().map(|counters| counters.amounts.len()).sum();
    }

    pub fn encode(&self, sink: &mut impl Sink) -> fmt::Result {
        let tenants = self.tenants.iter().map(|(name, counters)| (std::slice::from_ref(name), counters));
        self.encode_all(
            sink,
            [TENANT_RESIDENT, TENANT_OUTCOMES, TENANT_WORK, TENANT_COST, TENANT_LAUNCH_STATES],
            tenants,
        )?;
        let workloads = self.workloads.iter().map(|(labels, counters)| (&labels[..], counters));
        self.encode_all(
            sink,
            [WORKLOAD_RESIDENT, WORKLOAD_OUTCOMES, WORKLOAD_WORK, WORKLOAD_COST, WORKLOAD_LAUNCH_STATES],
            workloads,
        )
    }

    /// `holders` are the tenants or the workloads, each after the values of its labels.
    fn encode_all<'a>(
        &self,
        sink: &mut impl Sink,
        metrics: [Metric; 5],
        holders: impl Iterator<Item = (&'a [String], &'a Counters)> + Clone,
    ) -> fmt::Result {
        for (index, metric) in metrics.iter().enumerate() {
            let series = holders.clone().flat_map(|(labels, counters)| {
                let amounts = counters.amounts.iter().filter(move |(series, _)| series.metric_index() == index);
                amounts.map(move |(series, &amount)| {
                    let labels: Vec<&str> =
                        labels.iter().map(String::as_str).chain(series.label(self.currency)).collect();
                    (labels, amount)
                })
            });
            metric.encode(sink, series)?;
        }
        Ok(())
    }
}
