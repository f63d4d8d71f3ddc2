//! The scores as Markdown, and against their targets.

use gpuledger_node::statistics::median;
use gpuledger_simulator::contention::script::{Confounder, Mode};

use super::score::{Method, Row, Scores};
use super::truth::Score;

const METHODS: [(Method, &str); 4] = [
    (Method::WithProgress, "With progress, `measured`"),
    (Method::WithoutProgress, "Without, `suspected`"),
    (Method::ObviousRule, "Over 90% busy and shared"),
    (Method::AlwaysAlarm, "Always, if shared"),
];
const SHARING_ROWS: [(Row, &str); 5] = [
    (Row::Mode(Mode::Mps), "MPS"),
    (Row::Mode(Mode::TimeSlice), "Time-slicing"),
    (Row::Mode(Mode::Mig), "MIG"),
    (Row::AlwaysSharedServing, "Always-shared serving"),
    (Row::All, "All"),
];
const WORK_ROWS: [(Row, &str); 4] = [
    (Row::Training, "Training, steady"),
    (Row::ErraticTraining, "Training, erratic"),
    (Row::Serving, "Serving"),
    (Row::Newcomers, "Newcomers with no target"),
];
const CONFOUNDERS: [(Confounder, &str); 9] = [
    (Confounder::FallingDemand, "Falling demand"),
    (Confounder::OwnBurst, "Its own burst"),
    (Confounder::PhaseChange, "Its own phase change"),
    (Confounder::Checkpoint, "A checkpoint"),
    (Confounder::OwnCap, "Its own cap"),
    (Confounder::CpuStarvation, "CPU starvation"),
    (Confounder::HarmlessFullUse, "Harmless 100% utilisation"),
    (Confounder::CoolingFault, "A cooling fault"),
    (Confounder::SameTraffic, "The same traffic"),
];

fn ratio(part: u32, whole: u32) -> f64 {
    f64::from(part) / f64::from(whole)
}

fn format_number(value: f64, places: usize) -> String {
    if value.is_finite() { format!("{value:.places$}") } else { "-".to_owned() }
}

impl Score {
    fn precision(&self) -> f64 {
        ratio(self.findings - self.false_findings, self.findings)
    }

    fn recall(&self) -> f64 {
        ratio(self.delays.len() as u32, self.episodes)
    }

    fn median_delay_seconds(&self) -> f64 {
        median(self.delays.iter().copied()).unwrap_or(f64::NAN)
    }

    fn false_findings_per_day(&self) -> f64 {
        f64::from(self.false_findings) / self.shared_days
    }

    /// Returns how often the aggressor is right when one is named.
    fn right_aggressor_share(&self) -> f64 {
        ratio(self.right_namings, self.namings)
    }

    /// Returns how often an aggressor is named when the harm has a single cause.
    fn named_share(&self) -> f64 {
        ratio(self.single_causes_named, self.single_causes)
    }
}

/// A figure that the detectors should reach, and what they did reach.
pub struct Target {
    pub name: String,
    pub bound: &'static str,
    pub found: String,
    pub met: bool,
}

pub fn targets(scores: &Scores) -> Vec<Target> {
    let target = |name: &str, bound, found: f64, places, met| Target {
        name: name.into(),
        bound,
        found: format_number(found, places),
        met,
    };
    let all = scores.get(Row::All, Method::WithProgress);
    let precision = all.precision();
    let recall = all.recall();
    let mut targets = vec![
        target("Precision of `measured` findings", "0.95 or more", precision, 4, precision >= 0.95),
        target("Recall of slowdowns over 1.3× that last 2 minutes", "0.90 or more", recall, 3, recall >= 0.9),
    ];

    for tenants in 2..=4 {
        let score = scores.get(Row::Tenants(tenants), Method::WithProgress);
        let right = score.right_aggressor_share();
        let name = format!("The right aggressor, {tenants} tenants");
        targets.push(target(&name, "0.90 or more", right, 3, right >= 0.9));

        let named = score.named_share();
        let name = format!("One is named for a single cause, {tenants} tenants");
        targets.push(target(&name, "0.70 or more", named, 3, named >= 0.7));
    }

    let delay = all.median_delay_seconds();
    let false_rate = all.false_findings_per_day();
    let harmless = ratio(all.harmless_cases, all.cases);
    targets.extend([
        target("Median delay, seconds", "60 or less", delay, 0, delay <= 60.0),
        target("False `measured` findings a shared GPU-day", "under 0.005", false_rate, 4, false_rate < 0.005),
        target("`measured` findings without progress", "none", scores.unfounded.into(), 0, scores.unfounded == 0),
        target("Harmless co-locations", "0.50 or more", harmless, 2, harmless >= 0.5),
    ]);
    targets
}

fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = [header.map(str::to_owned), [(); N].map(|()| "---".to_owned())].into_iter().chain(rows);
    rows.map(|cells| format!("| {} |\n", cells.join(" | "))).collect()
}

fn targets_table(scores: &Scores) -> String {
    let cells =
        |target: Target| [target.name, target.bound.into(), target.found, if target.met { "yes" } else { "NO" }.into()];
    table(["With a progress signal", "Target", "Result", "Met"], targets(scores).into_iter().map(cells))
}

fn methods_table(scores: &Scores) -> String {
    let cells = |(row, row_name): (Row, &str), (method, method_name): (Method, &str)| {
        let score = scores.get(row, method);
        let named = if score.namings > 0 { score.named_share() } else { f64::NAN };
        [
            row_name.into(),
            method_name.into(),
            score.episodes.to_string(),
            format_number(score.precision(), 3),
            format_number(score.recall(), 3),
            format_number(score.median_delay_seconds(), 0),
            format_number(score.false_findings_per_day(), 4),
            format_number(score.right_aggressor_share(), 3),
            format_number(named, 3),
        ]
    };
    let by_sharing = SHARING_ROWS.into_iter().flat_map(|row| METHODS.map(|method| cells(row, method)));
    table(
        ["", "Alarm", "Episodes", "Precision", "Recall", "Delay, s", "False a day", "Right aggressor", "Named"],
        by_sharing.chain(WORK_ROWS.map(|row| cells(row, METHODS[0]))),
    )
}

fn confounders_table(scores: &Scores) -> String {
    let rows = CONFOUNDERS.map(|(confounder, name)| {
        let row = Row::Confounder(confounder);
        let cases = scores.get(row, Method::WithProgress).cases.to_string();
        let [with, without, obvious, always] =
            METHODS.map(|(method, _)| scores.get(row, method).false_findings.to_string());
        [name.to_owned(), cases, with, without, obvious, always]
    });
    let [with, without, obvious, always] = METHODS.map(|(_, name)| name);
    table(["False alarms during", "Cases", with, without, obvious, always], rows)
}

pub fn markdown(scores: &Scores) -> String {
    let all = scores.get(Row::All, Method::WithProgress);
    let summary = format!(
        "Simulated: {:.0} shared GPU-days, {} co-locations, {} `measured` findings, {} of them false.\n",
        all.shared_days, all.cases, all.findings, all.false_findings
    );
    [summary, targets_table(scores), methods_table(scores), confounders_table(scores)].join("\n")
}
