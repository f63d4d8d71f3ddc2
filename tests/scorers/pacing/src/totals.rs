//! The counts that the table's figures are made from.

/// A part of a whole. Both are sums.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fraction {
    pub part: f64,
    pub whole: f64,
}

impl Fraction {
    pub fn add(&mut self, part: f64, whole: f64) {
        self.part += part;
        self.whole += whole;
    }

    pub fn count(&mut self, is_part: bool) {
        self.add(is_part.into(), 1.0);
    }

    pub fn value(self) -> Option<f64> {
        (self.whole > 0.0).then(|| self.part / self.whole)
    }
}

/// How the findings of one kind of run compare with the truth.
#[derive(Clone, Debug, Default)]
pub struct Detection {
    pub false_findings: Fraction,
    /// The false findings whose victim was not even slowed by a tenth.
    pub baseless: f64,
    /// The false findings that name an innocent tenant for real harm.
    pub wrong_aggressors: f64,
    pub false_confirmations: Fraction,
    pub found: Fraction,
    pub delays: Vec<f64>,
}

/// The results of any number of scenarios.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub shared_seconds: f64,
    pub enforced: Detection,
    pub dry_run: Detection,
    pub mended: Fraction,
    /// Of the episodes that the floor allows to be mended, those that were.
    pub mended_of_mendable: Fraction,
    pub seconds_to_mend: Vec<f64>,
    pub tail_ratios: Vec<f64>,
    pub tail_ratios_at_floor: Vec<f64>,
    /// The neighbour's work in mended episodes, out of what the best fixed pace leaves it.
    pub neighbours_work: Fraction,
    /// The neighbours' work while they do no harm, out of their work without control.
    pub harmless_work: Fraction,
    /// The time for which probes have held the neighbours, out of the time in which they worked.
    pub probed: Fraction,
    /// That share for each job that has worked for ten minutes.
    pub probed_by_job: Vec<f64>,
    pub actions: f64,
    pub restarts: f64,
}

fn add_fractions<const N: usize>(sums: [&mut Fraction; N], others: [Fraction; N]) {
    for (sum, other) in sums.into_iter().zip(others) {
        sum.add(other.part, other.whole);
    }
}

impl Detection {
    fn add(&mut self, other: &Detection) {
        add_fractions(
            [&mut self.false_findings, &mut self.false_confirmations, &mut self.found],
            [other.false_findings, other.false_confirmations, other.found],
        );
        self.baseless += other.baseless;
        self.wrong_aggressors += other.wrong_aggressors;
        self.delays.extend(&other.delays);
    }
}

impl Totals {
    pub fn add(&mut self, other: &Totals) {
        self.shared_seconds += other.shared_seconds;
        self.enforced.add(&other.enforced);
        self.dry_run.add(&other.dry_run);
        add_fractions(
            [
                &mut self.mended,
                &mut self.mended_of_mendable,
                &mut self.neighbours_work,
                &mut self.harmless_work,
                &mut self.probed,
            ],
            [other.mended, other.mended_of_mendable, other.neighbours_work, other.harmless_work, other.probed],
        );
        self.seconds_to_mend.extend(&other.seconds_to_mend);
        self.tail_ratios.extend(&other.tail_ratios);
        self.tail_ratios_at_floor.extend(&other.tail_ratios_at_floor);
        self.probed_by_job.extend(&other.probed_by_job);
        self.actions += other.actions;
        self.restarts += other.restarts;
    }

    pub fn shared_days(&self) -> f64 {
        self.shared_seconds / 86_400.0
    }

    /// Returns a count for each shared GPU-day.
    pub fn per_day(&self, count: f64) -> Option<f64> {
        (self.shared_seconds > 0.0).then(|| count / self.shared_days())
    }
}
