//! One tenant's pace on one slice, from its first step to its release.
//!
//! Unlike an MPS limit, a pace reaches running processes at once. Each change is therefore *applied* as soon as it is
//! decided, and is *verified* a few windows later by the victims' slowdown under it.

use gpuledger_model::finding::control::{CapMechanism, Outcome, Stage, Step, UNCAPPED};
use gpuledger_model::time::Timestamp;

use super::protection::{Measurement, Protection};
use super::{PaceKind, kind, law};
use crate::control::gate::SkipReason;
use crate::control::input::{SliceState, Slowdown, tenant};
use crate::control::{ActionRecord, CapKey, CapSummary, StepContext};

/// A change is verified, and may be followed by another, once the victims have been measured for this many windows.
const VERIFYING_WINDOWS: usize = 3;
/// A share rises by a little only after this many windows. It rises by a lot as soon as each of a few allows that.
const RELAXING_WINDOWS: usize = 8;
const LARGE_RISE_WINDOWS: usize = 4;
const LARGE_RISE: f64 = 1.4;
/// After a rise has had to be taken back, the share stays below this part of the one that failed for `relax_after`.
const SAFE_PART: f64 = 0.9;
/// A pace at the floor is undone if, after this many windows, it has removed less than this part of the harm.
const GIVING_UP_WINDOWS: usize = 6;
const MIN_IMPROVEMENT: f64 = 1.0 / 3.0;

/// Why a pace exists.
pub(super) enum Purpose {
    Protect(Protection),
    /// An operator ordered it.
    Manual {
        until: Timestamp,
    },
}

/// Why a pace ends.
pub(super) struct Ending {
    pub outcome: Outcome,
    pub reason: &'static str,
}

/// A limit on the share of a slice's time in which one tenant's processes may have work on it.
pub(super) struct Pace {
    pub key: CapKey,
    pub purpose: Purpose,
    pub dry_run: bool,
    /// The tenant's share of the time. Behind a gate, it gets at least this.
    pub percent: u32,
    /// When fresh data last renewed the pace's lease.
    pub renewed: Timestamp,
    /// When the share last changed.
    pub changed_at: Timestamp,
    /// When the tenant last had a process here that can be paced.
    pub tenant_seen_at: Timestamp,
    /// When a finding last blamed the tenant.
    blamed_at: Timestamp,
    /// The last share that proved too high, and when it did.
    too_high: Option<(u32, Timestamp)>,
    /// The change whose effect has yet to be measured.
    open: Option<ActionRecord>,
}

impl Pace {
    /// Creates a pace that limits nothing until [`Pace::change`] is called.
    pub fn new(key: CapKey, purpose: Purpose, dry_run: bool, now: Timestamp) -> Pace {
        Pace {
            key,
            purpose,
            dry_run,
            percent: UNCAPPED,
            renewed: now,
            changed_at: now,
            tenant_seen_at: now,
            blamed_at: now,
            too_high: None,
            open: None,
        }
    }

    pub fn protection(&self) -> Option<&Protection> {
        if let Purpose::Protect(protection) = &self.purpose { Some(protection) } else { None }
    }

    pub fn kind(&self) -> PaceKind {
        self.protection().map_or(PaceKind::DutyCycle, |protection| protection.kind)
    }

    pub fn summary(&self) -> CapSummary {
        CapSummary {
            key: self.key.clone(),
            percent: self.percent,
            dry_run: self.dry_run,
            is_paced: true,
            open: self.open.clone(),
        }
    }

    fn measurement(&self, max_windows: usize) -> Option<Measurement> {
        self.protection()?.measurement(max_windows)
    }

    /// Ends the open change with what has been measured under it.
    fn finish(&mut self, context: &mut StepContext) {
        let Some(mut record) = self.open.take() else { return };
        let action = &mut record.action;
        action.slowdown_after = self.measurement(usize::MAX).map(|measurement| measurement.slowdown);
        let outcome = match action.slowdown_after {
            _ if action.step == Step::Manual => Outcome::InForce,
            None => Outcome::Unverified,
            Some(after) if after <= context.config.control.target_slowdown => Outcome::Recovered,
            Some(after) if Some(after) < action.slowdown_before => Outcome::Helped,
            Some(_) => Outcome::DidNotHelp,
        };
        if action.slowdown_after.is_some() {
            action.stage = Stage::Verified;
        }
        context.ended.push(record.ended(context.now, outcome));
    }

    /// Changes the share. `slowdown` is what the victims have had under the old one.
    pub fn change(&mut self, step: Step, to: u32, slowdown: Option<f64>, reason: String, context: &mut StepContext) {
        self.finish(context);
        let mut record = ActionRecord::new(&self.key, step, [self.percent, to], reason, context.now);
        let action = &mut record.action;
        action.mechanism = Some(CapMechanism::Pacing);
        action.stage = if self.dry_run { Stage::Desired } else { Stage::Applied };
        action.dry_run = self.dry_run;
        action.slowdown_before = slowdown;
        if let Purpose::Protect(protection) = &mut self.purpose {
            action.victim = protection.victims().next().map(|victim| tenant(victim).to_owned());
            protection.forget_samples();
        }
        self.open = Some(record);
        self.percent = to;
        self.changed_at = context.now;
        if step == Step::Manual {
            self.finish(context);
        }
    }

    /// Takes a step for a standing finding that blames the tenant. Fails with the reason if it takes none.
    pub fn tighten(
        &mut self,
        cause: &Slowdown,
        slice: &SliceState,
        context: &mut StepContext,
    ) -> Result<(), SkipReason> {
        let Purpose::Protect(protection) = &mut self.purpose else { return Err(SkipReason::Manual) };
        let target = context.config.control.target_slowdown;
        let floor = context.config.cap_floor(&self.key.tenant);
        protection.add_victim(cause);
        let is_first = self.percent == UNCAPPED;
        if self.dry_run && !is_first {
            return Err(SkipReason::WouldPace(self.percent));
        }

        let reason = format!("it slowed a tenant of a higher priority (resource: {})", cause.resource);
        let kind = kind::choose(cause, slice, context.config);
        // A gate hides what it holds back, so it gives way to a duty cycle only for a new workload or victim.
        let may_change = std::mem::take(&mut protection.is_kind_open) || kind == PaceKind::Gate;
        if may_change && kind != protection.kind && floor < UNCAPPED {
            protection.kind = kind;
            let leeway =
                if kind == PaceKind::Gate { ", and it keeps the time in which that tenant has no work" } else { "" };
            let reason = reason + leeway;
            self.change(Step::Tighten, floor, Some(cause.factor), reason, context);
            return Ok(());
        }
        if protection.kind == PaceKind::Gate {
            return Err(SkipReason::Paced(self.percent));
        }

        let slowdown = match protection.measurement(RELAXING_WINDOWS) {
            _ if is_first => cause.factor,
            Some(measured) if measured.slowdown - measured.error > target => measured.slowdown,
            Some(measured) if measured.slowdown > target && measured.windows >= VERIFYING_WINDOWS => measured.slowdown,
            _ => return Err(SkipReason::Paced(self.percent)),
        };
        let to = law::tighter(self.percent, slowdown, target, floor).ok_or(SkipReason::AtFloor)?;
        if !is_first {
            self.too_high = Some((self.percent, context.now));
        }
        self.change(Step::Tighten, to, Some(slowdown), reason, context);
        Ok(())
    }

    /// Takes in one window of the pace's slice. Returns why the pace ends, if it does.
    pub fn advance(&mut self, slice: &SliceState, context: &mut StepContext) -> Option<Ending> {
        let now = context.now;
        let timings = context.timings;
        self.renewed = now;
        if slice.blames(&self.key.tenant) {
            self.blamed_at = now;
        }
        let Purpose::Protect(protection) = &mut self.purpose else { return None };

        let ending = |outcome, reason| Some(Ending { outcome, reason });
        if !protection.retain(|victim| slice.member(victim).is_some()) {
            return ending(Outcome::MovedAway, "the workload that it slowed has left");
        }
        if now - self.tenant_seen_at > timings.stale_after_ms {
            return ending(Outcome::MovedAway, "it has no process there that can be paced");
        }
        if self.dry_run {
            let is_over = now - self.blamed_at >= timings.verify_for_ms;
            return ending(Outcome::DryRun, "the slowdown has ended").filter(|_| is_over);
        }
        protection.observe(slice, &self.key.tenant, now);
        if now - protection.measured_at > timings.lapse_after_ms {
            return ending(Outcome::Unverified, "nothing has shown for a long time that it is needed");
        }

        // The victims' slowdown never lets the share rise while another neighbour keeps them over the target.
        let is_slowed = self
            .measurement(usize::MAX)
            .is_some_and(|measured| measured.slowdown > context.config.control.target_slowdown);
        let is_another_blamed = !slice.slowdowns.is_empty() && now - self.blamed_at > timings.lapse_after_ms;
        if is_slowed && is_another_blamed {
            return ending(Outcome::Unverified, "no finding has blamed it for a long time");
        }

        let is_measured = self.measurement(usize::MAX).is_some_and(|measured| measured.windows >= VERIFYING_WINDOWS);
        if is_measured || now - self.changed_at >= timings.verify_for_ms {
            self.finish(context);
        }
        if self.is_useless(context) {
            return ending(Outcome::DidNotHelp, "it did not help");
        }
        self.relax(context)
    }

    /// Returns whether the pace is at the floor, and the victims say that they are hardly better off than without it.
    /// Where the holds show what the tenant does to them, that decides instead.
    fn is_useless(&self, context: &StepContext) -> bool {
        let Some((protection, measured)) = self.protection().zip(self.measurement(usize::MAX)) else { return false };
        let least_slowdown = measured.slowdown - 2.0 * measured.error;
        !protection.is_checked_by_holds
            && self.percent <= context.config.cap_floor(&self.key.tenant)
            && measured.windows >= GIVING_UP_WINDOWS
            && least_slowdown > context.config.control.target_slowdown
            && least_slowdown - 1.0 > (1.0 - MIN_IMPROVEMENT) * (protection.unpaced_slowdown - 1.0)
    }

    /// Gives back as much time as the victims can spare.
    fn relax(&mut self, context: &mut StepContext) -> Option<Ending> {
        if self.kind() == PaceKind::Gate {
            return None;
        }
        let target = context.config.control.target_slowdown;
        let latest = self.measurement(LARGE_RISE_WINDOWS).filter(|latest| latest.windows == LARGE_RISE_WINDOWS)?;
        let is_large = |&to: &u32| f64::from(to) >= (LARGE_RISE * f64::from(self.percent)).min(UNCAPPED.into());
        let small_rise = || {
            let measured = self.measurement(usize::MAX).filter(|measured| measured.windows >= RELAXING_WINDOWS)?;
            let too_high = self.too_high.filter(|&(_, at)| context.now - at < context.timings.relax_after_ms);
            let ceiling = too_high.map_or(UNCAPPED, |(percent, _)| (SAFE_PART * f64::from(percent)) as u32);
            let to = law::looser(self.percent, measured.slowdown.max(latest.slowdown) + measured.error, target)?;
            Some(to.min(ceiling)).filter(|&to| to > self.percent)
        };
        let to = law::looser(self.percent, latest.largest, target).filter(is_large).or_else(small_rise)?;
        let slowdown = latest.slowdown;

        let reason = "the workload that it slowed has time to spare";
        if to == UNCAPPED {
            return Some(Ending { outcome: Outcome::InForce, reason });
        }
        self.change(Step::Relax, to, Some(slowdown), reason.to_owned(), context);
        None
    }
}
