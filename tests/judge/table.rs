//! The scores as Markdown, and against their targets.

use gpuledger_node::statistics::median;
use gpuledger_simulator::contention::script::{Innocent, Mode};

use super::score::{Method, Row, Score, Scores};

const METHODS: [(Method, &str); 4] = [
    (Method::WithProgress, "With progress, `measured`"),
    (Method::WithoutProgress, "Without, `suspected`"),
    (Method::ObviousRule, "Over 90% busy and shared"),
    (Method::AlwaysAlarm, "Always, if shared"),
];
const PLACES: [(Row, &str); 5] = [
    (Row::Mode(Mode::Mps), "MPS"),
    (Row::Mode(Mode::TimeSlice), "Time-slicing"),
    (Row::Mode(Mode::Mig), "MIG"),
    (Row::AlwaysSharedServing, "Always-shared serving"),
    (Row::All, "All"),
];
const PARTS: [(Row, &str); 4] = [
    (Row::Training, "Training, steady"),
    (Row::ErraticTraining, "Training, erratic"),
    (Row::Serving, "Serving"),
    (Row::Newcomers, "Newcomers with no target"),
];
const INNOCENT: [(Innocent, &str); 9] = [
    (Innocent::FallingDemand, "Falling demand"),
    (Innocent::OwnBurst, "Its own burst"),
    (Innocent::PhaseChange, "Its own phase change"),
    (Innocent::Checkpoint, "A checkpoint"),
    (Innocent::OwnCap, "Its own cap"),
    (Innocent::CpuStarvation, "CPU starvation"),
    (Innocent::HarmlessFullUse, "Harmless 100% utilisation"),
    (Innocent::CoolingFault, "A cooling fault"),
    (Innocent::SameTraffic, "The same traffic"),
];

fn ratio(part: u32, whole: u32) -> f64 {
    f64::from(part) / f64::from(whole)
}

fn shown(value: f64, places: usize) -> String {
    if value.is_finite() { format!("{value:.places$}") } else { "-".to_owned() }
}

/// Precision, recall, the median delay, and false findings a day.
fn figures(score: &Score) -> [f64; 4] {
    [
        ratio(score.findings - score.false_findings, score.findings),
        ratio(score.delays.len() as u32, score.episodes),
        median(score.delays.iter().copied()).unwrap_or(f64::NAN),
        f64::from(score.false_findings) / score.shared_days,
    ]
}

/// The right aggressor when one is named, and how often one is where there is a single cause.
fn naming(score: &Score) -> [f64; 2] {
    [ratio(score.right_namings, score.namings), ratio(score.single_causes_named, score.single_causes)]
}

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
        found: shown(found, places),
        met,
    };
    let all = scores.get(Row::All, Method::WithProgress);
    let ([precision, recall, delay, false_rate], harmless) = (figures(&all), ratio(all.harmless_cases, all.cases));
    let mut targets = vec![
        target("Precision of `measured` findings", "0.95 or more", precision, 4, precision >= 0.95),
        target("Recall of slowdowns over 1.3× that last 2 minutes", "0.90 or more", recall, 3, recall >= 0.9),
    ];
    for tenants in 2..=4 {
        let [right, named] = naming(&scores.get(Row::Tenants(tenants), Method::WithProgress));
        targets.push(target(
            &format!("The right aggressor, {tenants} tenants"),
            "0.90 or more",
            right,
            3,
            right >= 0.9,
        ));
        targets.push(target(
            &format!("One is named for a single cause, {tenants} tenants"),
            "0.70 or more",
            named,
            3,
            named >= 0.7,
        ));
    }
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

pub fn markdown(scores: &Scores) -> String {
    let row = |(row, name): (Row, &str), (method, how): (Method, &str)| {
        let score = scores.get(row, method);
        let ([precision, recall, delay, false_rate], [right, named]) = (figures(&score), naming(&score));
        let named = if score.namings > 0 { named } else { f64::NAN };
        let [precision, recall, right, named] = [precision, recall, right, named].map(|own| shown(own, 3));
        [
            name.into(),
            how.into(),
            score.episodes.to_string(),
            precision,
            recall,
            shown(delay, 0),
            shown(false_rate, 4),
            right,
            named,
        ]
    };
    let places = PLACES.into_iter().flat_map(|place| METHODS.map(|method| row(place, method)));
    let innocent = INNOCENT.map(|(what, name)| {
        let [a, b, c, d] = METHODS.map(|method| scores.get(Row::Innocent(what), method.0));
        let [a, b, c, d, cases] = [a.false_findings, b.false_findings, c.false_findings, d.false_findings, a.cases]
            .map(|own| own.to_string());
        [name.to_owned(), cases, a, b, c, d]
    });
    let (all, [a, b, c, d]) = (scores.get(Row::All, Method::WithProgress), METHODS.map(|own| own.1));
    let verdict = |own: Target| [own.name, own.bound.into(), own.found, if own.met { "yes" } else { "NO" }.into()];
    [
        format!(
            "Simulated: {:.0} shared GPU-days, {} co-locations, {} `measured` findings, {} of them false.\n",
            all.shared_days, all.cases, all.findings, all.false_findings
        ),
        table(["With a progress signal", "Target", "Result", "Met"], targets(scores).into_iter().map(verdict)),
        table(
            ["", "Alarm", "Episodes", "Precision", "Recall", "Delay, s", "False a day", "Right aggressor", "Named"],
            places.chain(PARTS.map(|part| row(part, METHODS[0]))),
        ),
        table(["False alarms during", "Cases", a, b, c, d], innocent),
    ]
    .join("\n")
}
