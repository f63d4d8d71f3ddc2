//! Advances a cap by one window. The [parent module](super) describes the life cycle that this follows.

use gpuledger_model::finding::control::{Outcome, Stage, Step, UNCAPPED};
use gpuledger_model::time::Timestamp;

use super::{Cap, Purpose};
use crate::control::input::{SliceState, tenant};
use crate::control::victim::ProtectedVictim;
use crate::control::{StepContext, gate, law};

/// A slowdown that has grown by less than this factor is taken to be unchanged.
const MIN_WORSENING: f64 = 1.03;

impl Cap {
    /// Takes in one window of the cap's slice, and moves the cap to its next stage if that is due.
    pub fn advance(&mut self, slice: &SliceState, context: &mut StepContext) {
        self.observe(slice, context);

        match self.change.as_ref().map(|change| change.record.action.stage) {
            _ if self.dry_run => self.end_dry_run(context),
            None => self.loosen_if_due(slice, context),
            Some(Stage::Applied) => self.verify(slice, context),
            Some(_) => self.wait_for_clients(slice, context),
        }

        self.update_holders(slice);
    }

    /// Notes who is on the slice and how the victim is doing, and renews the cap's lease.
    fn observe(&mut self, slice: &SliceState, context: &StepContext) {
        let name = &self.key.tenant;
        let clients = slice.clients_of(name).count() as u32;
        let is_needed = match &mut self.purpose {
            Purpose::Protect(victim) => {
                victim.observe(slice, name, context.now);
                slice.members_of(victim.tenant()).next().is_some()
            }
            Purpose::Admission => {
                slice.members.iter().any(|member| gate::permits(context.config, name, tenant(&member.owner)).is_ok())
            }
            Purpose::Manual { .. } => true,
        };
        if clients > 0 {
            self.tenant_seen_at = context.now;
        }
        if is_needed {
            self.victim_seen_at = context.now;
        }

        // The clients are not counted during a change, since some may be down for their restart.
        if clients > 0 && self.change.is_none() && clients != self.sharers {
            self.sharers = clients;
            self.memory_mib = self.memory_per_client(slice);
        }
        self.renewed = context.now;
    }

    fn update_holders(&mut self, slice: &SliceState) {
        let (max_percent, leaving) = match &self.change {
            Some(change) => (self.share(), &change.capped_clients[..]),
            None => (self.budget.into(), &[][..]),
        };
        self.holders = slice
            .clients_of(&self.key.tenant)
            .filter(|client| client.percent() <= max_percent && !leaving.contains(&client.process))
            .map(|client| client.process)
            .collect();
    }

    /// Returns whether the capped tenant or the victim is missing from the slice in this window.
    fn has_either_left(&self, now: Timestamp) -> bool {
        self.tenant_seen_at < now || self.victim_seen_at < now
    }

    fn end_dry_run(&mut self, context: &mut StepContext) {
        if self.victim().is_none_or(|victim| context.now - victim.well_since >= context.timings.verify_for_ms) {
            self.finish(Outcome::DryRun, context);
            self.budget = UNCAPPED;
        }
    }

    /// Returns whether the tenant's clients run under the limit that the change sets.
    fn is_in_force(&self, slice: &SliceState) -> bool {
        let Some(change) = &self.change else { return true };
        let clients = || slice.clients_of(&self.key.tenant);
        let has_clients = clients().next().is_some();
        match change.record.action.step {
            Step::Admit => clients()
                .any(|client| !self.older_clients.contains(&client.process) && client.percent() <= self.share()),
            // Each client gets at least 1%, so many clients can exceed a small budget.
            _ if change.tightens() => {
                has_clients && slice.total_percent(&self.key.tenant) <= self.budget.max(clients().count() as u32)
            }
            step => {
                clients().all(|client| !change.capped_clients.contains(&client.process))
                    && (step != Step::Relax || has_clients)
            }
        }
    }

    /// Handles a change that no client runs under yet: it takes effect, is withdrawn, times out or goes on waiting.
    fn wait_for_clients(&mut self, slice: &SliceState, context: &mut StepContext) {
        let is_in_force = self.is_in_force(slice);
        let has_victim = self.victim().is_some();
        let has_lost_its_cause = self.has_lost_its_cause(slice, context);
        let Some(change) = &mut self.change else { return };
        let step = change.record.action.step;

        if is_in_force && change.record.action.stage == Stage::Pending {
            change.record.action.stage = Stage::Applied;
            change.since = context.now;
            if !has_victim || !matches!(step, Step::Tighten | Step::Relax) {
                self.finish(Outcome::InForce, context);
            }
            return;
        }
        if step == Step::Relax && slice.blames(&self.key.tenant) {
            self.budget = change.previous_budget;
            self.finish(Outcome::Withdrawn, context);
            return;
        }

        // A limit that serves nobody is worth lifting even if its restart is refused for a long time.
        let loosens = change.previous_budget < self.budget;
        let is_restartable = gate::is_restartable(context.config, &self.key.tenant);
        let awaits_restart = loosens && is_restartable && change.restart_due_at.is_some();
        let timeout_ms =
            context.timings.lapse_after_ms + if awaits_restart { context.timings.restart_period_ms } else { 0 };
        if has_lost_its_cause {
            change.record.action.remark = Some("the finding ended before the cap took effect".to_owned());
            let previous_budget = change.previous_budget;
            let outcome = if self.has_either_left(context.now) { Outcome::MovedAway } else { Outcome::Withdrawn };
            self.finish(outcome, context);
            self.take_back(previous_budget, slice, context);
        } else if context.now - change.since >= timeout_ms && !matches!(self.purpose, Purpose::Manual { .. }) {
            self.time_out(slice, context);
        }
    }

    /// Returns whether a tightening still waits although its finding has ended with the tenant running as before. A
    /// finding that ends because the tenant is down, as it is between two starts, says nothing against the cap.
    fn has_lost_its_cause(&self, slice: &SliceState, context: &StepContext) -> bool {
        let Some((change, victim)) = self.change.as_ref().zip(self.victim()) else { return false };
        change.tightens()
            && change.record.action.restarts == 0
            && slice.clients_of(&self.key.tenant).any(|client| client.percent() > self.share())
            && context.now - victim.well_since >= context.timings.harm_for_ms
    }

    /// Ends a change that reached no client in time. A tighter cap is removed again, and a looser one stays.
    fn time_out(&mut self, slice: &SliceState, context: &mut StepContext) {
        let Some(change) = &self.change else { return };
        let step = change.record.action.step;
        let was_restarted = change.record.action.restarts > 0;
        let previous_budget = change.previous_budget;

        let moved_away = previous_budget >= self.budget && self.has_either_left(context.now);
        self.finish(if moved_away { Outcome::MovedAway } else { Outcome::TimedOut }, context);

        // A spent restart budget says nothing about the tenant, so it is no reason to back off.
        let victim = self.victim().map(ProtectedVictim::tenant);
        let was_out_of_restarts = gate::is_restartable(context.config, &self.key.tenant)
            && context.history.check_restart_budgets(&self.key, victim, &context.config.control).is_err();
        if step == Step::Tighten && !moved_away && (!was_out_of_restarts || was_restarted) {
            context.history.back_off(&self.key, Outcome::TimedOut, context.now, context.timings);
        }

        if matches!(step, Step::Tighten | Step::Admit) {
            self.take_back(previous_budget, slice, context);
        }
    }

    /// Goes back to the budget from before a tightening that never came into force.
    fn take_back(&mut self, previous_budget: u32, slice: &SliceState, context: &mut StepContext) {
        if previous_budget <= self.budget {
            return;
        }
        if self.capped_clients(slice).is_empty() || previous_budget < UNCAPPED {
            self.budget = previous_budget;
            return;
        }
        // No budget holds an undo's restart up, so only a back-off keeps the same cap from causing one after another.
        if context.history.check_back_off(&self.key, context.now).is_ok() {
            context.history.back_off(&self.key, Outcome::TimedOut, context.now, context.timings);
        }
        self.undo(previous_budget, "only some of its clients started under the cap", slice, context);
    }

    /// Measures the victim under a change that has taken effect, and ends the change once there is a result.
    fn verify(&mut self, slice: &SliceState, context: &mut StepContext) {
        let Some(change) = &mut self.change else { return };
        let Purpose::Protect(victim) = &mut self.purpose else { return };
        let age_ms = context.now - change.since;
        if age_ms <= context.timings.warm_up_ms {
            victim.forget_samples();
            return;
        }
        let due_ms = context.timings.warm_up_ms + context.timings.verify_for_ms;
        if age_ms < due_ms {
            return;
        }
        let Some(after) = victim.slowdown() else {
            if age_ms >= due_ms + context.timings.lapse_after_ms {
                let outcome = if self.has_either_left(context.now) { Outcome::MovedAway } else { Outcome::Unverified };
                self.finish(outcome, context);
            }
            return;
        };

        let action = &mut change.record.action;
        action.stage = Stage::Verified;
        action.slowdown_after = Some(after);
        victim.well_since = context.now;

        let result = Verification {
            slowdown_before: action.slowdown_before.unwrap_or(1.0),
            slowdown_after: after,
            percents: [action.from_percent, action.to_percent],
            previous_budget: change.previous_budget,
            exceeds_target: victim.exceeds_target(context.config),
        };
        if action.step == Step::Relax {
            self.conclude_relaxing(&result, slice, context);
        } else {
            self.conclude_tightening(&result, slice, context);
        }
    }

    fn conclude_relaxing(&mut self, result: &Verification, slice: &SliceState, context: &mut StepContext) {
        let has_finding =
            self.victim().is_some_and(|victim| victim.has_finding(slice, &self.key.tenant, context.config));
        let Some(victim) = self.victim_mut() else { return };
        if has_finding && result.exceeds_target && result.slowdown_after > MIN_WORSENING * result.slowdown_before {
            victim.relapses += 1;
            victim.was_relaxed = false;
            self.finish(Outcome::DidNotHelp, context);
            self.undo(result.previous_budget, "the slowdown came back when the cap was relaxed", slice, context);
        } else {
            self.finish(Outcome::InForce, context);
        }
    }

    fn conclude_tightening(&mut self, result: &Verification, slice: &SliceState, context: &mut StepContext) {
        let floor = context.config.cap_floor(&self.key.tenant);
        let Some(victim) = self.victim() else { return };
        let outcome = if !result.exceeds_target {
            Outcome::Recovered
        } else if law::helped([result.slowdown_before, result.slowdown_after], result.percents, floor) {
            Outcome::Helped
        } else {
            Outcome::DidNotHelp
        };
        let uncapped_slowdown = victim.uncapped_slowdown;
        self.finish(outcome, context);

        match outcome {
            Outcome::Recovered => context.history.clear_back_off(&self.key),
            Outcome::DidNotHelp => {
                context.history.back_off(&self.key, outcome, context.now, context.timings);
                // The earlier steps are undone too, unless they were worthwhile by themselves.
                let earlier_helped = law::helped([uncapped_slowdown, result.slowdown_before], [UNCAPPED, floor], floor);
                let keeps_earlier = earlier_helped && result.previous_budget > self.budget;
                let to = if keeps_earlier { result.previous_budget } else { UNCAPPED };
                self.undo(to, "the cap did not help", slice, context);
            }
            _ => {}
        }
    }

    fn undo(&mut self, to: u32, reason: &str, slice: &SliceState, context: &mut StepContext) {
        self.begin(Step::Undo, [self.budget, to], reason.to_owned(), slice, context);
    }

    /// Releases or relaxes a cap that has no change under way, if either is due.
    fn loosen_if_due(&mut self, slice: &SliceState, context: &mut StepContext) {
        if matches!(self.purpose, Purpose::Manual { .. }) {
            return;
        }
        let release = [self.budget, UNCAPPED];
        if context.now - self.tenant_seen_at >= context.timings.lapse_after_ms {
            self.begin(Step::Release, release, "it has left the slice".to_owned(), slice, context);
            self.finish(Outcome::MovedAway, context);
        } else if context.now - self.victim_seen_at >= context.timings.lapse_after_ms {
            self.begin(Step::Release, release, "the tenant that it was capped for has left".to_owned(), slice, context);
        } else {
            self.relax_if_due(slice, context);
        }
    }

    fn relax_if_due(&mut self, slice: &SliceState, context: &mut StepContext) {
        // A limit that no client has started under has not been tried, so a cap stays at most one step ahead of its
        // clients. Each client's share is rounded down, by less than 1%.
        let clients = slice.clients_of(&self.key.tenant).count() as u32;
        let is_in_use = slice.total_percent(&self.key.tenant) + clients > self.budget;
        let Some(victim) = self.victim_mut() else { return };
        if !is_in_use || !victim.may_relax(context.now, context.config, context.timings) {
            return;
        }

        let slowdown_before = victim.slowdown();
        victim.well_since = context.now;
        victim.was_relaxed = true;

        let relaxed = self.budget + context.config.control.relax_step;
        let (step, to) = if relaxed < self.ceiling { (Step::Relax, relaxed) } else { (Step::Release, UNCAPPED) };
        let reason = "the tenant that it was capped for has been running well".to_owned();
        self.begin(step, [self.budget, to], reason, slice, context).slowdown_before = slowdown_before;
        // Raising a cap restarts nothing, even where the rise releases it.
        if let Some(change) = &mut self.change {
            change.restart_due_at = None;
        }
    }
}

/// What was measured of the victim around one change.
struct Verification {
    slowdown_before: f64,
    slowdown_after: f64,
    /// The action's percentages, from and to.
    percents: [u32; 2],
    previous_budget: u32,
    exceeds_target: bool,
}
