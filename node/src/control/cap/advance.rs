//! Moves a cap on by one window: pending to applied to verified, and from there to looser or to gone.

use gpuledger_model::finding::control::{Outcome, Stage, Step, UNCAPPED};

use super::{Cap, Purpose};
use crate::control::scene::{Site, tenant};
use crate::control::{Turn, gate, law};

/// A slowdown that has grown by less than this factor has not been seen to grow.
const WORSE: f64 = 1.03;

impl Cap {
    pub fn advance(&mut self, site: &Site, turn: &mut Turn) {
        self.look(site, turn);
        match self.change.as_ref().map(|own| own.record.action.stage) {
            _ if self.dry_run => self.end_dry_run(turn),
            None => self.rest(site, turn),
            Some(Stage::Applied) => self.verify(site, turn),
            Some(_) => self.wait(site, turn),
        }
        let (share, leaving) = (self.share(), self.change.as_ref().map_or(&[][..], |own| &own.held_back));
        let holders = site
            .clients_of(&self.key.tenant)
            .filter(|own| own.percent() <= if self.change.is_some() { share } else { self.budget.into() });
        self.holders = holders.map(|own| own.process).filter(|own| !leaving.contains(own)).collect();
    }

    fn look(&mut self, site: &Site, turn: &Turn) {
        let (name, now) = (&self.key.tenant, turn.now);
        let clients = site.clients_of(name).count() as u32;
        let is_needed = match &mut self.purpose {
            Purpose::Relief(case) => {
                case.note(site, name, now);
                site.members_of(case.victim()).next().is_some()
            }
            Purpose::Admission => {
                site.members.iter().any(|own| gate::permits(turn.config, name, tenant(&own.owner)).is_ok())
            }
            Purpose::Manual { .. } => true,
        };
        for (seen, is_there) in self.seen.iter_mut().zip([clients > 0, is_needed]) {
            *seen = if is_there { now } else { *seen };
        }
        // While its clients restart, fewer are there than will be.
        if clients > 0 && self.change.is_none() && clients != self.sharers {
            self.sharers = clients;
            self.memory_mib = self.memory_for_each(site);
        }
        self.renewed = now;
    }

    fn end_dry_run(&mut self, turn: &mut Turn) {
        if self.case().is_none_or(|case| turn.now - case.well_since >= turn.waits.verify_for) {
            self.finish(Outcome::DryRun, turn);
            self.budget = UNCAPPED;
        }
    }

    fn is_in_force(&self, site: &Site) -> bool {
        let Some(change) = &self.change else { return true };
        let clients = || site.clients_of(&self.key.tenant);
        match change.record.action.step {
            Step::Admit => clients().any(|own| !self.elders.contains(&own.process) && own.percent() <= self.share()),
            // A cap is never less than 1% for a client.
            _ if change.tightens() => {
                clients().next().is_some()
                    && site.spent_by(&self.key.tenant) <= self.budget.max(clients().count() as u32)
            }
            step => {
                clients().all(|own| !change.held_back.contains(&own.process))
                    && (step != Step::Relax || clients().next().is_some())
            }
        }
    }

    fn wait(&mut self, site: &Site, turn: &mut Turn) {
        let (in_force, has_case) = (self.is_in_force(site), self.case().is_some());
        let restartable = turn.config.tenants.consent(&self.key.tenant).is_some_and(|own| own.restartable);
        let Some(change) = &mut self.change else { return };
        let (action, tightens, previous) = (&mut change.record.action, change.previous >= self.budget, change.previous);
        let (step, was_restarted) = (action.step, action.restarts > 0);
        if in_force && action.stage == Stage::Pending {
            (action.stage, change.since) = (Stage::Applied, turn.now);
            if !has_case || !matches!(step, Step::Tighten | Step::Relax) {
                self.finish(Outcome::InForce, turn);
            }
            return;
        }
        if step == Step::Relax && site.complains_of(&self.key.tenant) {
            self.budget = previous;
            return self.finish(Outcome::Withdrawn, turn);
        }
        // A limit that serves nobody is worth lifting even when the restart budget has to fill first.
        let patience =
            if !tightens && restartable && change.restart_from.is_some() { turn.waits.restart_period } else { 0 };
        if turn.now - change.since < turn.waits.lapse_after + patience || matches!(self.purpose, Purpose::Manual { .. })
        {
            return;
        }
        let moved = tightens && self.seen.iter().any(|&seen| seen < turn.now);
        self.finish(if moved { Outcome::MovedAway } else { Outcome::Lapsed }, turn);
        // To have run out of restarts says nothing of the tenant.
        let victim = self.case().map(|case| case.victim());
        let had_restart = !restartable || turn.history.has_restart(&self.key, victim, &turn.config.control).is_ok();
        if step == Step::Tighten && !moved && (had_restart || was_restarted) {
            turn.history.back_off(&self.key, Outcome::Lapsed, turn.now, turn.waits);
        }
        if matches!(step, Step::Tighten | Step::Admit) && previous > self.budget {
            match self.held_back(site).is_empty() || previous < UNCAPPED {
                true => self.budget = previous,
                false => self.undo(previous, "only some of its clients started under the cap", site, turn),
            }
        }
    }

    fn verify(&mut self, site: &Site, turn: &mut Turn) {
        let (Some(change), Purpose::Relief(case)) = (&mut self.change, &mut self.purpose) else { return };
        let (age_ms, waits, action) = (turn.now - change.since, turn.waits, &mut change.record.action);
        if age_ms <= waits.warm_up {
            return case.forget_samples();
        }
        let Some(after) = case.slowdown().filter(|_| age_ms >= waits.warm_up + waits.verify_for) else {
            if age_ms >= waits.warm_up + waits.verify_for + waits.lapse_after {
                let moved = self.seen.iter().any(|&seen| seen < turn.now);
                self.finish(if moved { Outcome::MovedAway } else { Outcome::Unverified }, turn);
            }
            return;
        };
        (action.stage, action.slowdown_after, case.well_since) = (Stage::Verified, Some(after), turn.now);
        let (before, previous, is_over) =
            (action.slowdown_before.unwrap_or(1.0), change.previous, case.is_over(turn.config));
        if action.step == Step::Relax {
            if is_over && after > WORSE * before {
                (case.relapses, case.relaxed) = (case.relapses + 1, false);
                self.finish(Outcome::DidNotHelp, turn);
                return self.undo(previous, "the harm came back when the cap was relaxed", site, turn);
            }
            return self.finish(Outcome::InForce, turn);
        }
        let (floor, percents) = (turn.config.floor(&self.key.tenant), [action.from_percent, action.to_percent]);
        let helped = law::helped([before, after], percents, floor);
        let outcome = match (is_over, helped) {
            (false, _) => Outcome::Mended,
            (true, true) => Outcome::Helped,
            (true, false) => Outcome::DidNotHelp,
        };
        case.unfinished = outcome != Outcome::DidNotHelp;
        // The steps before it were kept only in the hope of this one, unless they were worth it by themselves.
        let earlier_paid = law::helped([case.uncapped, before], [UNCAPPED, floor], floor);
        self.finish(outcome, turn);
        match outcome {
            Outcome::Mended => turn.history.forgive(&self.key),
            Outcome::DidNotHelp => {
                turn.history.back_off(&self.key, outcome, turn.now, waits);
                let to = if earlier_paid && previous > self.budget { previous } else { UNCAPPED };
                self.undo(to, "the cap did not help", site, turn);
            }
            _ => {}
        }
    }

    fn undo(&mut self, to: u32, reason: &str, site: &Site, turn: &mut Turn) {
        self.begin(Step::Undo, [self.budget, to], reason.to_owned(), site, turn);
    }

    fn rest(&mut self, site: &Site, turn: &mut Turn) {
        let [tenant_left, victim_left] = self.seen.map(|seen| turn.now - seen >= turn.waits.lapse_after);
        let release = [self.budget, UNCAPPED];
        if matches!(self.purpose, Purpose::Manual { .. }) {
            return;
        } else if tenant_left {
            self.begin(Step::Release, release, "it has left the slice".to_owned(), site, turn);
            return self.finish(Outcome::MovedAway, turn);
        } else if victim_left {
            self.begin(Step::Release, release, "the tenant that it was capped for has left".to_owned(), site, turn);
            return;
        }
        // What nobody has started under has not been tried, so a cap is never more than one step ahead of its clients.
        let (spent, clients) = (site.spent_by(&self.key.tenant), site.clients_of(&self.key.tenant).count() as u32);
        let (in_use, to) = (spent + clients > self.budget, self.budget + turn.config.control.relax_step);
        let Some(case) = self.case_mut().filter(|case| in_use && case.may_relax(turn.now, turn.config, turn.waits))
        else {
            return;
        };
        let before = case.slowdown();
        (case.well_since, case.relaxed, case.unfinished) = (turn.now, true, false);
        let (step, to) = if to < self.ceiling { (Step::Relax, to) } else { (Step::Release, UNCAPPED) };
        let reason = "the tenant that it was capped for has been well".to_owned();
        self.begin(step, [self.budget, to], reason, site, turn).slowdown_before = before;
        self.change.iter_mut().for_each(|own| own.restart_from = None);
    }
}
