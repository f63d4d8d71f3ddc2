//! The conditions that must hold at the end of every seed.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Answer, Gap, Holder, Journal, LedgerContents, PARTS, PRICE_PER_GPU_SECOND, Row, Tick, WATTS, parse_tick, tick_name,
};

/// Sums the part-milliseconds that `workload` held, over its records with one of `bases`.
fn held(contents: &LedgerContents, workload: &str, bases: &[&str]) -> i64 {
    let rows = contents.rows.iter().filter(|row| row.workload == workload && bases.contains(&&*row.basis));
    rows.map(|row| row.part_ms).sum()
}

/// Groups the records that share a GPU and an interval.
fn spans(contents: &LedgerContents) -> impl Iterator<Item = &[Row]> {
    contents.rows.chunk_by(|row, next| (row.gpu, row.start_ms, row.end_ms) == (next.gpu, next.start_ms, next.end_ms))
}

impl Journal {
    /// Runs every check, and describes each violation that it finds.
    pub fn audit(&self, contents: &LedgerContents) -> Vec<String> {
        let mut violations = contents.faults.clone();
        self.check_balance(contents, &mut violations);
        self.check_owners(contents, &mut violations);
        self.check_nothing_is_doubled(contents, &mut violations);
        self.check_nothing_is_lost(contents, &mut violations);
        self.check_restarts_are_bridged(contents, &mut violations);
        self.check_bills(contents, &mut violations);
        self.check_unobserved_time(contents, &mut violations);
        violations
    }

    /// Returns the part-milliseconds in a quarter of a GPU for one tick.
    fn quarter_tick(&self) -> i64 {
        PARTS / 4 * self.truth.tick_ms
    }

    /// Checks that each span adds up to one GPU, has no more energy than the board drew, and overlaps no other span.
    fn check_balance(&self, contents: &LedgerContents, violations: &mut Vec<String>) {
        let mut booked_until = BTreeMap::new();
        for span in spans(contents) {
            let Row { gpu, start_ms, end_ms, .. } = span[0];
            // A cut through a span may move a millijoule.
            let too_much_energy =
                span.iter().filter_map(|row| row.energy_mj).sum::<i64>() > WATTS * (end_ms - start_ms) + 2;
            if span.iter().map(|row| row.part_ms).sum::<i64>() != PARTS * (end_ms - start_ms) || too_much_energy {
                violations.push(format!("GPU {gpu} does not balance from {start_ms}"));
            }
            if booked_until.insert(gpu, end_ms) > Some(start_ms) {
                violations.push(format!("GPU {gpu} is booked twice at {start_ms}"));
            }
        }
    }

    /// Checks that each record has a real workload, with that workload's GPU and tenant.
    /// If the clocks were right, the record must also lie within the workload's life.
    fn check_owners(&self, contents: &LedgerContents, violations: &mut Vec<String>) {
        for row in contents.rows.iter().filter(|row| !["idle", "unobserved"].contains(&&*row.state)) {
            let first_tick = row.workload.split_once('/').and_then(|(_, rest)| parse_tick(rest));
            let first = first_tick.map_or(-1, |(_, number)| number);
            let holders = self.truth.holders(row.gpu, first);
            let Some(Holder { quarters, .. }) =
                holders.iter().find(|holder| holder.workload == row.workload && holder.tenant == row.tenant)
            else {
                violations.push(format!("{row:?} belongs to nobody"));
                continue;
            };

            let end = match self.truth.job(row.gpu, first) {
                Some(job) if *quarters == 2 => job.ticks.end,
                _ => first + 1,
            };
            let alive_ms =
                row.end_ms.min(self.truth.time_ms(end - 1)) - row.start_ms.max(self.truth.time_ms(first - 1));
            // What is left of a span that overlaps has a share of all its records.
            let is_dated = self.has_true_clocks() && (row.basis == "measured" || !self.metered_twice);
            if is_dated && row.part_ms > PARTS / 4 * quarters * alive_ms {
                violations.push(format!("{row:?} is outside its workload's life"));
            }
        }
    }

    /// Checks that no tick, job or GPU has more time than its node was powered for.
    fn check_nothing_is_doubled(&self, contents: &LedgerContents, violations: &mut Vec<String>) {
        // What is left of a span that overlaps is an estimate, and only the GPU's total bounds it.
        let bases: &[&str] =
            if self.dates_may_collide() { &["measured"] } else { &["measured", "estimated", "bridged"] };
        let names: BTreeSet<_> = contents.rows.iter().map(|row| &row.workload).collect();
        for (name, tick) in names.iter().filter_map(|name| Some((name, parse_tick(name.strip_prefix("tick/")?)?))) {
            if held(contents, name, bases) > self.quarter_tick() * i64::from(self.powered.contains(&tick)) {
                violations.push(format!("{name} is counted twice"));
            }
        }

        for job in &self.truth.jobs {
            let ticks = self.powered.range((job.gpu, job.ticks.start)..(job.gpu, job.ticks.end)).count() as i64;
            let mut bases = bases.to_vec();
            if !self.metered_twice {
                bases.push("bridged");
            }
            if held(contents, &job.name(), &bases) > 2 * self.quarter_tick() * ticks {
                violations.push(format!("{} is counted twice, or over a reboot", job.name()));
            }
        }

        let gpus: BTreeSet<_> = contents.rows.iter().map(|row| row.gpu).collect();
        for gpu in gpus {
            let booked: i64 = contents.rows.iter().filter(|row| row.gpu == gpu).map(|row| row.part_ms).sum();
            let powered_ticks = self.powered.iter().filter(|&&(powered_gpu, _)| powered_gpu == gpu).count() as i64;
            if booked > 4 * self.quarter_tick() * powered_ticks {
                violations.push(format!("GPU {gpu} has more time than it was powered for"));
            }
        }
    }

    fn is_fully_booked(&self, contents: &LedgerContents, tick: Tick) -> bool {
        held(contents, &tick_name(tick), &["measured", "estimated"]) >= self.quarter_tick()
    }

    /// Checks that each tick that was flushed or acknowledged is in the ledger, unless the journal explains its loss.
    fn check_nothing_is_lost(&self, contents: &LedgerContents, violations: &mut Vec<String>) {
        let mut dropped = Vec::new();
        let reported = |reason: &str| contents.set_aside.iter().any(|found| found == reason);
        let promised: BTreeSet<Tick> = self.flushed.iter().chain(self.answers.keys()).copied().collect();
        for tick @ (gpu, number) in promised.into_iter().filter(|&tick| !self.is_fully_booked(contents, tick)) {
            let overlaps = || {
                let start_ms = self.truth.time_ms(number - 1);
                let end_ms = self.truth.time_ms(number);
                let on_gpu = spans(contents).map(|span| &span[0]).filter(|row| row.gpu == gpu);
                let booked_ms: i64 =
                    on_gpu.map(|row| (row.end_ms.min(end_ms) - row.start_ms.max(start_ms)).max(0)).sum();
                self.dates_may_collide()
                    && reported("overlap")
                    && (booked_ms == self.truth.tick_ms || !self.has_true_clocks())
            };
            let is_excused = match self.answers.get(&tick) {
                Some(Answer::Overlaps) => overlaps(),
                // A batch that was set aside and is booked later may overlap like any other.
                Some(Answer::Invalid) => (reported("invalid") && self.far_future.contains(&tick)) || overlaps(),
                Some(_) => false,
                None => {
                    if !self.gone_from_node.contains(&tick) {
                        dropped.push(tick_name(tick));
                    }
                    true
                }
            };
            if !is_excused {
                violations.push(format!("{} was acknowledged, and is lost", tick_name(tick)));
            }
        }
        if dropped.len() as i64 * 4 * self.quarter_tick() > self.reported_lost_part_ms {
            violations.push(format!("of {dropped:?}, more is lost than the spools have counted"));
        }
    }

    /// Checks that a job has every tick of its life that the ledger has, and the restarts that it outlived.
    fn check_restarts_are_bridged(&self, contents: &LedgerContents, violations: &mut Vec<String>) {
        if self.dates_may_collide() {
            return;
        }
        for job in &self.truth.jobs {
            let watched =
                job.ticks.clone().filter(|&tick| self.is_fully_booked(contents, (job.gpu, tick))).count() as i64;
            let outlived = self.gaps.iter().filter(|&&Gap { gpu, before, after }| {
                gpu == job.gpu
                    && [before, after].iter().all(|tick| job.ticks.contains(tick))
                    && self.is_fully_booked(contents, (gpu, after + 1))
            });
            let bridged: i64 = outlived.map(|gap| gap.after - gap.before).sum();

            let found = |bases| held(contents, &job.name(), bases) as f64 / (2 * self.quarter_tick()) as f64;
            let measured = found(&["measured"]);
            let all = found(&["measured", "estimated", "bridged"]);
            if measured > watched as f64 || all < (watched + bridged) as f64 {
                let name = job.name();
                violations.push(format!(
                    "{name} has {measured} of {watched} watched ticks, and {all} with {bridged} bridged"
                ));
            }
        }
    }

    /// Checks that the closed month, its corrections and the open month add up to the records, but for rounding.
    fn check_bills(&self, contents: &LedgerContents, violations: &mut Vec<String>) {
        let names = contents.rows.iter().map(|row| &row.tenant).chain(contents.billed.keys());
        let tenants: BTreeSet<_> = names.filter(|name| !name.is_empty()).collect();
        for tenant in tenants {
            let part_ms: i64 = contents.rows.iter().filter(|row| row.tenant == *tenant).map(|row| row.part_ms).sum();
            let seconds = part_ms as f64 / PARTS as f64 / 1e3;
            let bill = contents.billed.get(tenant).cloned().unwrap_or_default();
            if (bill.gpu_seconds - seconds).abs() > 0.002 || (bill.cost - seconds * PRICE_PER_GPU_SECOND).abs() > 0.0101
            {
                violations
                    .push(format!("{tenant} held {seconds} s, and is billed {} for {} s", bill.cost, bill.gpu_seconds));
            }
        }
    }

    /// Checks that, from a GPU's first record on, the statement counts all time that nobody observed as unobserved.
    fn check_unobserved_time(&self, contents: &LedgerContents, violations: &mut Vec<String>) {
        let by_gpu = contents.rows.chunk_by(|row, next| row.gpu == next.gpu);
        let firsts = by_gpu.map(|rows| rows[0].start_ms.max(contents.open.start));
        let capacity = firsts.map(|first| contents.open.end - first).sum::<i64>() as f64 / 3.6e6;
        let seen =
            contents.rows.iter().filter(|row| row.state != "unobserved" && contents.open.contains(&row.start_ms));
        let unobserved = capacity - seen.map(|row| row.part_ms).sum::<i64>() as f64 / PARTS as f64 / 3.6e6;
        if (contents.capacity_hours - capacity).abs().max((contents.unobserved_hours - unobserved).abs()) > 1e-5 {
            let shown = (contents.unobserved_hours, contents.capacity_hours);
            violations
                .push(format!("{unobserved} of {capacity} GPU-hours were unobserved, and the statement has {shown:?}"));
        }
    }
}
