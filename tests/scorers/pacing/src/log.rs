//! Describes one scenario window by window: the truth, the findings and the orders.

use gpuledger_model::finding::Finding;
use gpuledger_node::control::PaceOrder;
use gpuledger_simulator::kernels::Scenario;

use crate::inputs::job_of;
use crate::judge::Judgement;
use crate::play::play;
use crate::truth::{Truth, window_start};
use crate::{VICTIM, WINDOW_SECONDS};

const LEGEND: &str = "Each line ends a window. It has job 0's true slowdown without control and in this run, the share \
                      of the window that each job's work would take alone, the open findings, and the orders from now on.";

fn describe_finding(finding: &Finding) -> Option<String> {
    if let Some(action) = &finding.action {
        return Some(format!(
            "{} of tenant {}: {}, {}",
            action.step,
            action.tenant,
            action.describe_change(),
            action.state()
        ));
    }
    let impact = finding.impact.as_ref()?;
    let slowdown = impact.slowdown.map(|slowdown| format!(" {slowdown:.2}x")).unwrap_or_default();
    let aggressor = impact.aggressor.as_deref().unwrap_or("none");
    Some(format!("{} {}{slowdown} of tenant {} by {aggressor}", impact.evidence, finding.kind, impact.victim))
}

fn describe_order(order: &PaceOrder) -> String {
    let mut text = format!("job {}:", job_of(order.process));
    if let Some(probe) = &order.probe_us {
        text += &format!(" probe at {:.2} for {} ms", probe.start as f64 / 1e6, (probe.end - probe.start) / 1_000);
    }
    if let Some(limit) = &order.limit {
        text += &format!(" {:?} {:.3} of {} ms", limit.kind, limit.share, limit.period_ms);
    }
    text
}

fn describe_work(scenario: &Scenario, truth: &Truth, window: usize) -> Vec<String> {
    let end = window_start(window + 1);
    let present = scenario.jobs.iter().enumerate().filter(|(_, job)| job.present.contains(&end));
    let describe = present.map(|(index, job)| {
        let activities: String = job.activities_at(end).map(|activity| format!(" {activity:.2?}")).collect();
        format!("job {index} {:.2}{activities}", truth.work(index, &[window]) / WINDOW_SECONDS)
    });
    describe.collect()
}

/// Plays one scenario, and returns its jobs, a line for each window of one of its runs, and its shortfalls.
pub fn replay(scenario: &Scenario, shows_dry_run: bool) -> String {
    let enforced = play(scenario, false);
    let dry_run = play(scenario, true);
    let shown = if shows_dry_run { &dry_run } else { &enforced };

    let mut lines = vec![if scenario.is_time_sliced { "Time-slicing" } else { "MPS" }.to_owned()];
    for (index, job) in scenario.jobs.iter().enumerate() {
        let mut line = format!("job {index}, tenant {}, {:.0?} s: {}", job.tenant, job.present, job.label);
        if index != VICTIM {
            let slowdowns = &scenario.slowdowns;
            line +=
                &format!("; slows job 0 {:.2}x, is slowed {:.2}x", slowdowns[VICTIM][index], slowdowns[index][VICTIM]);
        }
        lines.push(line);
    }
    lines.push(LEGEND.to_owned());

    for (window, remarks) in shown.remarks.iter().enumerate() {
        let slowdown = |truth: &Truth| {
            truth.tally(VICTIM, window).slowdown().map_or("    -".to_owned(), |slowdown| format!("{slowdown:.3}"))
        };
        let columns = [
            describe_work(scenario, &shown.truth, window),
            remarks.findings.iter().filter_map(describe_finding).collect(),
            remarks.orders.iter().map(describe_order).collect(),
        ];
        let columns = columns.map(|column| column.join("; ")).join(" | ");
        let end = window_start(window + 1);
        lines.push(format!("{end:4.0} {} {} | {columns}", slowdown(&dry_run.truth), slowdown(&shown.truth)));
    }
    let mut judgement = Judgement::new(scenario, &dry_run.truth, &enforced, Some(&dry_run));
    judgement.add_pacing(&enforced.truth);
    lines.extend(judgement.failures);
    lines.join("\n") + "\n"
}
