//! The ledgers that several of the API's tests are served from.

use std::sync::Arc;

use gpuledger::ledger::{CreditCommand, PreparedBatch};
use gpuledger_model::finding::contention::{Evidence, GpuPlacement, Impact, Resource};
use gpuledger_model::finding::control::Action;
use gpuledger_model::finding::{Finding, FindingLocation, Kind};
use gpuledger_model::usage::record::{Holder, Owner, Sharing, Slice};
use gpuledger_model::usage::span::Span;
use gpuledger_model::wire;
use gpuledger_model::wire::report::NodeReport;
use gpuledger_model::workload::{Attribute, Tag, Workload, WorkloadKind};

use super::*;
use crate::fleet::control::throttle;

pub const PODS_CONFIG: &str = "[billing]\nmax_unknown = '100%'\n[[rate]]\nmodel = 'H100'\nper_gpu_hour = 4
    [[tenant]]\nname = 'vision'\nmatch = [{ namespace = 'v*' }]\n[[tenant]]\nname = 'speech'\nmatch = [{ namespace = 's' }]\n";

/// A pod of the job `fit` that holds a whole device.
pub fn pod(device: &str, namespace: &str, name: &str, start: &str, minutes: i64) -> Span {
    let mut workload = Workload::new(WorkloadKind::Pod, name)
        .with(Attribute::Namespace, namespace)
        .with(Attribute::Pod, name)
        .with(Attribute::Container, "main")
        .with(Attribute::Controller, "Job/fit");
    workload.attributes.extend([(Tag::Label.key("app.kubernetes.io/name"), format!("{name}-app"))]);

    let holder = Holder::Workload(Arc::new(Owner { workload, tenant: None }), Sharing::Exclusive);
    span_on(device, Slice::whole(), holder, at(start), at(start) + minutes * MINUTE)
}

/// Serves three pods. `a` has 4 hours around the midnight that ends October, `b` has 1 hour, and `c` has 3 hours that
/// have no price. An H100 is also idle for 2 hours.
pub fn pods() -> TestServer {
    let spans = [
        active(pod("H100#0", "v1", "a", "2025-10-31 21:00", 240), 0.5),
        pod("H100#1", "v2", "b", "2025-10-31 10:00", 60),
        unheld("H100#1", Holder::Idle, "2025-10-31 11:00", 120),
        pod("T4", "s", "c", "2025-10-30 00:00", 180),
    ];
    TestServer::start(ledger_with(spans), PODS_CONFIG)
}

/// What `vision` must not learn from [`neighbours`]: its neighbour's name, hours and cost, how much that was slowed,
/// its cap and its GPU, and the fleet's idle and billed hours.
pub const SECRETS: [&str; 8] = ["zebra", "12.95", "38.85", "7.77", "to 37%", "#other", "5.55", "14.95"];

pub fn neighbours_config() -> String {
    let tenants = [tenant("research", ""), tenant("vision", "parent = 'research'"), tenant("zebra", "budget = 1")];
    format!("{LENIENT}idle = 'proportional'\n{}{}", flat_rate("3"), tenants.concat())
}

/// Serves the tenants `vision` and `zebra`, with a closed October and a November that has a credit for `zebra`.
pub fn neighbours() -> TestServer {
    neighbours_with("")
}

/// Serves [`neighbours`] with more tables in the configuration.
pub fn neighbours_with(tables: &str) -> TestServer {
    let config = neighbours_config() + tables;
    let ledger = ledger_with([
        active(exclusive("H100#own", "vision", "2025-10-05 10:00", 120), 0.5),
        active(exclusive("H100#other", "zebra", "2025-10-05 10:00", 777), 0.25),
        unheld("H100#spare", Holder::Idle, "2025-10-05 10:00", 333),
    ]);

    let report =
        NodeReport { at: at("2025-10-06 00:00"), findings: shared_findings(), ..crate::fleet::report("n1", 0) };
    let mut batch = encoded_batch(2, 1, []);
    batch.body = wire::encode(&origin(), &[], Some(&report)).unwrap();
    ledger.ingest(&[PreparedBatch::decode(batch, LATER).unwrap()], report.at).unwrap();

    try_close(&ledger, "2025-10", &config, Some("zebra disputes it"));
    let credit = CreditCommand {
        month: "2025-10".parse().unwrap(),
        tenant: "zebra".into(),
        line: None,
        amount: "1".into(),
        reason: "for zebra".into(),
    };
    ledger.credit(&credit, &Config::parse(&config).unwrap(), LATER).unwrap();
    ledger.set_pause(Some("zebra asked"), report.at).unwrap();

    TestServer::start(ledger, &config)
}

/// Returns findings in which each of the two tenants slows the other and is capped for it.
fn shared_findings() -> Vec<Finding> {
    let start = at("2025-10-05 10:30");
    let location = FindingLocation { cluster: Some("east"), node: Some("n1"), gpu_uuid: Some("H100#shared") };
    let of_both = |kind: Kind, summary: String| Finding {
        tenants: ["vision".into(), "zebra".into()].into(),
        ..Finding::new(kind, location, &summary.clone(), summary, start).with("neighbour", "zebra")
    };

    let slowed = |victim: &str, aggressor: &str, slowdown: f64| Finding {
        workload: Some(format!("pod {victim}/a")),
        impact: Some(Impact {
            victim: victim.into(),
            aggressor: Some(aggressor.into()),
            aggressor_workload: Some(format!("pod {aggressor}/b")),
            resource: Resource::Sm,
            evidence: Evidence::Measured,
            slowdown: Some(slowdown),
            lost_gpu_hours: Some(slowdown),
            lost_cost: None,
            currency: None,
            placement: GpuPlacement { model: "H100".into(), slice: Slice::whole(), sharing: Sharing::Mps },
        }),
        ..of_both(Kind::Contention, format!("{aggressor} slows {victim} {slowdown}×"))
    };

    let capped = |tenant: &str, victim: &str, to_percent: u32, slowdown: f64| {
        let template = *throttle(tenant, start, false).action.unwrap();
        let action = Action { victim: Some(victim.into()), to_percent, slowdown_before: Some(slowdown), ..template };
        Finding { action: Some(action.clone().into()), ..of_both(Kind::Throttle, action.summary()) }
    };

    vec![
        slowed("vision", "zebra", 1.5),
        slowed("zebra", "vision", 7.77),
        capped("vision", "zebra", 60, 7.77),
        capped("zebra", "vision", 37, 1.5),
        of_both(Kind::SharedDevice, "vision and zebra share a GPU".into()),
    ]
}

/// Returns the ids of the lines in the October statement of [`neighbours`].
pub fn line_ids(server: &TestServer) -> Vec<String> {
    let statement = statement(&server.ledger, "2025-10", &neighbours_config());
    statement.tenants.into_iter().flat_map(|total| total.lines).map(|line| line.id).collect()
}

/// Returns those of the [`SECRETS`] that a response contains, in its body or its headers.
pub fn secrets_in(response: &Response) -> Vec<&'static str> {
    // The positions on a page's charts are skipped. They come from the caller's own figures, but may match by chance.
    let mut text = format!("{:?} ", response.headers);
    for piece in response.text.split("style=\"") {
        match piece.split_once('"') {
            Some((style, rest)) if style.ends_with('%') => text.push_str(rest),
            _ => text.push_str(piece),
        }
    }
    SECRETS.into_iter().filter(|secret| text.contains(secret)).collect()
}
