//! The limit on series, and what a late reading or a lost device does to the metrics.

use std::collections::BTreeMap;
use std::fmt;

use gpuledger_node::Input;
use gpuledger_node::bench::{of_user, with};
use gpuledger_node::fixtures::reading_of;
use gpuledger_node::input::launches::LaunchReport;
use gpuledger_node::input::reading::Reading;
use gpuledger_node::input::telemetry::Xid;
use gpuledger_service::metrics::{Metric, Sink};

use super::fixture::MeteredNode;

/// What a scrape has found.
#[derive(Default)]
struct Scraped {
    /// By metric, the first label and the value of each series.
    series: BTreeMap<&'static str, Vec<(String, f64)>>,
}

impl Sink for Scraped {
    fn write<'a, V: AsRef<[&'a str]>>(
        &mut self,
        metric: &Metric,
        series: impl Iterator<Item = (V, f64)>,
    ) -> fmt::Result {
        let first = |labels: V| labels.as_ref().first().copied().unwrap_or_default().to_owned();
        self.series.insert(metric.name, series.map(|(labels, value)| (first(labels), value)).collect());
        Ok(())
    }
}

impl Scraped {
    fn new(node: &MeteredNode) -> Scraped {
        let mut scraped = Scraped::default();
        node.metrics.write(&mut scraped, node.now_ms).unwrap();
        scraped
    }

    fn sum(&self, metric: &str, tenant: Option<&str>) -> f64 {
        let Some(series) = self.series.get(metric) else { return 0.0 };
        series.iter().filter(|(label, _)| tenant.is_none_or(|tenant| label == tenant)).map(|(_, value)| value).sum()
    }

    /// Returns how many series count towards `meter.max_series`.
    fn limited_series(&self) -> usize {
        let is_limited = |name: &str| name.starts_with("gpuledger_tenant_") || name.starts_with("gpuledger_workload_");
        let series = self.series.iter().filter(|(name, _)| is_limited(name)).flat_map(|(_, series)| series);
        series.filter(|(tenant, _)| tenant != "(other)").count()
    }
}

const HELD: &str = "gpuledger_tenant_held_gpu_seconds_total";
const DROPPED: &str = "gpuledger_series_dropped_total";

fn read(node: &mut MeteredNode, second: i64, users: std::ops::Range<u32>) -> Scraped {
    let processes = users.map(|user| of_user(user + 1, &"u".repeat(user as usize % 400 + 1), 100, 0.001)).collect();
    node.read(reading_of(0, second * 1_000, with(processes)));
    Scraped::new(node)
}

#[test]
fn beyond_the_limit_workloads_go_first_and_new_tenants_are_summed_under_one_name() {
    let mut node = MeteredNode::new("[meter]\nmax_series = 100");
    read(&mut node, 0, 0..5);
    let roomy = read(&mut node, 1, 0..5);
    assert_eq!((roomy.limited_series(), roomy.sum(DROPPED, None)), (35, 0.0));
    let tight = read(&mut node, 2, 0..30);
    assert_eq!(
        (tight.series[HELD].len(), tight.series["gpuledger_workload_info"].len(), tight.sum(DROPPED, None)),
        (30, 2, 112.0)
    );

    let mut last = tight;
    for second in 3..20 {
        let scraped = read(&mut node, second, 0..200);
        assert!(scraped.limited_series() <= 100 && scraped.sum(DROPPED, None) > last.sum(DROPPED, None));
        assert!(
            (scraped.sum(HELD, None) - second as f64).abs() < 1e-9
                && scraped.sum(HELD, Some("u")) > last.sum(HELD, Some("u"))
        );
        assert_eq!(scraped.sum("gpuledger_tenant_memory_bytes", None), 200.0 * 100.0 * 1_048_576.0);
        last = scraped;
    }
    assert!(last.sum(HELD, Some("(other)")) > 13.0);
}

#[test]
fn under_churn_those_that_have_left_make_room_for_those_that_are_there() {
    let mut node = MeteredNode::new("[meter]\nmax_series = 100");
    for second in 0..300 {
        let scraped = read(&mut node, second, second as u32..second as u32 + 3);
        assert!(scraped.limited_series() <= 100 && scraped.sum(HELD, Some("(other)")) == 0.0);
        assert!(second == 0 || scraped.series["gpuledger_workload_memory_bytes"].len() == 3);
    }
}

#[test]
fn a_reading_that_was_stuck_while_later_ones_came_changes_nothing() {
    let mut node = MeteredNode::new("");
    read(&mut node, 10, 0..1);
    let before = read(&mut node, 11, 0..1);
    assert_eq!(read(&mut node, 5, 1..2).series, before.series);
}

#[test]
fn at_the_limit_a_gap_or_an_xid_takes_nothing_from_the_tenants_that_are_there() {
    let mut node = MeteredNode::new("[meter]\nmax_series = 100");
    let before = [0, 1, 2].map(|second| read(&mut node, second, 0..33));
    let gpu = gpuledger_model::ids::GpuUuid::new("GPU-0");
    node.take(Input::Xid(Xid {
        gpu,
        code: 43,
        gpu_instance: None,
        compute_instance: None,
        since_ms: 2_000,
        uptime_ms: 2_500,
    }));
    for scraped in [Scraped::new(&node), read(&mut node, 9, 0..33), read(&mut node, 10, 0..33)] {
        assert!(scraped.limited_series() <= 100 && scraped.sum("gpuledger_tenant_xid_errors_total", None) == 33.0);
        assert!(before[2].series[HELD].iter().all(|(name, held)| scraped.sum(HELD, Some(name)) >= *held));
    }
    assert!((Scraped::new(&node).sum(HELD, None) - 10.0).abs() < 1e-9);
}

#[test]
fn a_lost_gpus_sample_grows_old() {
    let mut node = MeteredNode::new("");
    read(&mut node, 1, 0..1);
    for second in 2..10 {
        node.read(Reading { board: None, ..reading_of(0, second * 1_000, with(vec![])) });
    }
    assert_eq!(Scraped::new(&node).sum("gpuledger_device_sample_age_seconds", None), 8.0);
}

const LAUNCHES: &str = "gpuledger_tenant_kernel_launches_total";

/// Reports seven launches from a process that the driver does not list, and whose shim has no ticks.
fn launch(node: &mut MeteredNode, user: u32) {
    let process = of_user(user + 1_000, &"l".repeat(user as usize + 1), 100, 0.0);
    node.take(Input::Launches(Box::new(LaunchReport {
        process: process.id,
        sender: process.owner,
        device: "0".into(),
        uptime_ms: node.now_ms,
        launches: 7,
        mix: Vec::new(),
        ticks: Vec::new(),
        holds: Vec::new(),
        is_paceable: true,
        is_last: false,
    })));
}

#[test]
fn launches_count_from_the_first_reading_and_expire_like_other_series() {
    let mut node = MeteredNode::new("[meter]\nseries_expiry = '5s'");
    read(&mut node, 0, 0..1);
    launch(&mut node, 0);
    launch(&mut node, 0);
    let scraped = read(&mut node, 1, 0..1);
    assert_eq!(scraped.series[LAUNCHES], [("l".to_owned(), 14.0)]);
    assert_eq!(scraped.sum("gpuledger_workload_kernel_launches_total", None), 14.0);
    for unknown in ["gpuledger_tenant_reported_busy_gpu_seconds_total", "gpuledger_tenant_reported_paced_seconds_total"]
    {
        assert!(scraped.series.get(unknown).is_none_or(Vec::is_empty), "{unknown}");
    }
    assert_eq!(read(&mut node, 6, 0..1).sum(LAUNCHES, None), 0.0);
}

#[test]
fn beyond_the_limit_launches_are_summed_under_one_name_and_none_is_lost() {
    let mut node = MeteredNode::new("[meter]\nmax_series = 100");
    read(&mut node, 0, 0..0);
    for second in 1..=5 {
        for user in 0..150 {
            launch(&mut node, user);
        }
        assert!(Scraped::new(&node).limited_series() <= 100);
        let scraped = read(&mut node, second, 0..0);
        assert_eq!(scraped.sum(LAUNCHES, None), 150.0 * 7.0 * second as f64);
        assert_eq!(scraped.sum(LAUNCHES, Some("(other)")), 50.0 * 7.0 * second as f64);
    }
}
