//! The series on progress and goodput. They have a lock of their own, so that a flood of reports holds up no scrape.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;

use gpuledger_model::config::Config;
use gpuledger_model::usage::goodput::{Count, Outcome};
use gpuledger_node::goodput::Gain;
use gpuledger_service::metrics::{Metric, Sink};
use gpuledger_service::threads::lock;

use super::catalogue::*;
use super::scrape::in_base_unit;
use super::workload::{self, Labels};

/// Tenants and workloads each have this part of `meter.max_series`, beside the devices' series.
const PART_OF_BOUND: usize = 8;
const OTHER: &str = "(other)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Series {
    Resident,
    Outcome(Outcome),
    Count(Count),
    Cost,
}

#[derive(Debug, Default)]
struct Totals {
    used_at_ms: i64,
    amounts: BTreeMap<Series, f64>,
}

#[derive(Debug, Default)]
struct Goodput {
    tenants: BTreeMap<String, Totals>,
    workloads: BTreeMap<Labels, Totals>,
    /// How many series each of the two has.
    series: [usize; 2],
    currency: &'static str,
}

#[derive(Debug, Default)]
pub struct Progress {
    pub status: crate::system::published::Published<crate::collect::progress::ProgressStatus>,
    messages: Mutex<BTreeMap<[&'static str; 2], u64>>,
    goodput: Mutex<Goodput>,
}

impl Totals {
    /// Returns whether the series is there, or there was room for it.
    fn add(&mut self, series: Series, amount: f64, count: &mut usize, most: usize) -> bool {
        let fits = self.amounts.contains_key(&series) || *count < most;
        if fits {
            *count += usize::from(!self.amounts.contains_key(&series));
            *self.amounts.entry(series).or_default() += amount;
        }
        fits
    }
}

impl Progress {
    pub fn count_message(&self, source: &'static str, outcome: &'static str) {
        *lock(&self.messages).entry([source, outcome]).or_default() += 1;
    }

    /// Returns how many series had no room.
    pub(crate) fn add(&self, Gain { owner, tally, cost }: Gain, config: &Config, now_ms: i64) -> usize {
        let Some(tenant) = &owner.tenant else { return 0 };
        let seconds = |amount: u64| in_base_unit(None, amount.into());
        let amounts = ((tally.watched > 0).then(|| (Series::Resident, seconds(tally.resident))).into_iter())
            .chain(tally.outcomes.iter().map(|(&outcome, &amount)| (Series::Outcome(outcome), seconds(amount))))
            .chain(tally.counts.iter().map(|(&count, &amount)| (Series::Count(count), amount)))
            .chain(cost.map(|cost| (Series::Cost, cost)));
        let Goodput { tenants, workloads, series: [of_tenants, of_workloads], currency } = &mut *lock(&self.goodput);
        let (most, mut dropped) = (config.meter.max_series / PART_OF_BOUND, 0);
        *currency = config.currency.code();
        let mut by_workload =
            config.meter.workload_series.then(|| workloads.entry(workload::labels(&tenant.name, &owner)).or_default());
        by_workload.iter_mut().for_each(|own| own.used_at_ms = now_ms);
        for (series, amount) in amounts {
            let mut add = |name: &str, count: &mut usize, most| {
                let totals = tenants.entry(name.to_owned()).or_default();
                totals.used_at_ms = now_ms;
                totals.add(series, amount, count, most)
            };
            if !add(&tenant.name, of_tenants, most) {
                dropped += usize::from(add(OTHER, &mut 0, usize::MAX));
            }
            dropped += by_workload.as_mut().map_or(0, |own| usize::from(!own.add(series, amount, of_workloads, most)));
        }
        dropped
    }

    pub(crate) fn expire(&self, config: &Config, now_ms: i64) {
        let (all, since_ms) = (&mut *lock(&self.goodput), now_ms - config.meter.series_expiry.as_millis() as i64);
        let is_kept = |own: &Totals| own.used_at_ms >= since_ms && !own.amounts.is_empty();
        all.tenants.retain(|_, own| is_kept(own));
        // Those that have left give way to those that are there.
        let crowded = 2 * all.series[1] >= config.meter.max_series / PART_OF_BOUND;
        all.workloads
            .retain(|_, own| config.meter.workload_series && is_kept(own) && (!crowded || own.used_at_ms == now_ms));
        let tenants = all.tenants.iter().filter(|own| own.0 != OTHER).map(|own| own.1.amounts.len()).sum();
        all.series = [tenants, all.workloads.values().map(|own| own.amounts.len()).sum()];
    }

    pub(super) fn write(&self, sink: &mut impl Sink) -> fmt::Result {
        PROGRESS_SOCKET.encode(sink, self.status.lock().is_listening.map(|own| ([""; 0], f64::from(own))))?;
        let mut messages = lock(&self.messages).clone();
        messages.extend(self.status.lock().messages.clone());
        PROGRESS_MESSAGES.encode(sink, messages.into_iter().map(|(labels, count)| (labels, count as f64)))?;
        let all = lock(&self.goodput);
        let tenants = all.tenants.iter().map(|(name, totals)| (std::slice::from_ref(name), totals));
        encode(sink, [TENANT_RESIDENT, TENANT_OUTCOMES, TENANT_WORK, TENANT_COST], tenants, all.currency)?;
        let workloads = all.workloads.iter().map(|(labels, totals)| (&labels[..], totals));
        encode(sink, [WORKLOAD_RESIDENT, WORKLOAD_OUTCOMES, WORKLOAD_WORK, WORKLOAD_COST], workloads, all.currency)
    }
}

fn encode<'a>(
    sink: &mut impl Sink,
    metrics: [Metric; 4],
    all: impl Iterator<Item = (&'a [String], &'a Totals)> + Clone,
    currency: &'static str,
) -> fmt::Result {
    let place = |series: Series| match series {
        Series::Resident => (0, None),
        Series::Outcome(outcome) => (1, Some(outcome.into())),
        Series::Count(count) => (2, Some(count.into())),
        Series::Cost => (3, Some(currency)),
    };
    metrics.iter().enumerate().try_for_each(|(index, metric)| {
        let series = all.clone().flat_map(|(labels, totals)| {
            let own = totals.amounts.iter().filter(move |own| place(*own.0).0 == index);
            own.map(move |(&series, &amount)| {
                (Vec::from_iter(labels.iter().map(String::as_str).chain(place(series).1)), amount)
            })
        });
        metric.encode(sink, series)
    })
}
