//! Tests of what each receiver is notified of.

use gpuledger_model::config::Config;
use gpuledger_model::finding::contention::{Evidence, GpuPlacement, Impact, Resource};
use gpuledger_model::finding::{Accepted, FindingLocation, Kind, Severity};
use gpuledger_model::usage::record::{Sharing, Slice};
use strum::VariantArray;

use super::plan::{Notified, plan};
use super::*;

const NONE: [&str; 0] = [];

/// A receiver that remembers its messages, as the outbox does.
struct TestReceiver {
    config: Config,
    notified: Notified,
}

impl TestReceiver {
    /// `settings` has further lines of TOML for the receiver.
    fn new(protocol: &str, settings: &str) -> TestReceiver {
        let tenants = "[[tenant]]\nname = 'vision'\nparent = 'research'\n";
        let text = format!("{tenants}[[receiver]]\nname = 'r'\ntype = '{protocol}'\nurl_env = 'U'\n{settings}");
        let notified = Notified { since: Timestamp(100), salt: "s".into(), ..Notified::default() };
        TestReceiver { config: Config::parse(&text).unwrap(), notified }
    }

    fn messages(&mut self, findings: &[Finding]) -> Vec<Finding> {
        let receiver = &self.config.receivers[0];
        let messages = plan(receiver, &self.notified, findings, &self.config.tenants, Timestamp(900)).messages;
        for message in &messages {
            self.notified.episodes.insert((message.id.clone(), message.start), message.clone());
        }
        messages
    }

    /// Returns the state and the severity of each new message.
    fn notify(&mut self, findings: &[Finding]) -> Vec<String> {
        let describe = |message: Finding| {
            let state = if message.end.is_some() { "resolved" } else { "firing" };
            format!("{state} {}", message.severity)
        };
        self.messages(findings).into_iter().map(describe).collect()
    }
}

/// Makes a finding that has the neighbour `speech` in every field that can hold a name.
fn finding(kind: Kind) -> Finding {
    let impact = Impact {
        victim: "vision".into(),
        aggressor: Some("speech".into()),
        aggressor_workload: Some("speech-job".into()),
        resource: Resource::Sm,
        evidence: Evidence::Measured,
        slowdown: Some(2.0),
        lost_gpu_hours: Some(0.5),
        lost_cost: None,
        currency: None,
        placement: GpuPlacement { model: "H100".into(), slice: Slice::whole(), sharing: Sharing::Mps },
    };
    Finding {
        tenants: ["vision", "speech"].map(str::to_owned).into(),
        workload: Some(if kind == Kind::Contention { "vision-job" } else { "speech-job" }.into()),
        impact: (kind == Kind::Contention).then_some(impact),
        ..Finding::new(kind, FindingLocation::default(), "speech", "speech and vision".into(), Timestamp(0))
            .with("suspects", ["speech"])
    }
}

fn ended(at: i64) -> Finding {
    Finding { end: Some(Timestamp(at)), ..finding(Kind::Contention) }
}

#[test]
fn an_episode_is_sent_once_as_firing_and_once_as_resolved_however_late_it_is_noticed() {
    let mut receiver = TestReceiver::new("slack", "");
    assert_eq!(receiver.notify(&[finding(Kind::Contention)]), ["firing high"]);
    assert_eq!(receiver.notify(&[finding(Kind::Contention).with("more", 1)]), NONE);
    assert_eq!(receiver.notify(&[ended(500)]), ["resolved high"]);
    assert_eq!(receiver.notify(&[ended(500)]), NONE);
    assert_eq!(TestReceiver::new("slack", "").notify(&[ended(500)]), ["firing high", "resolved high"]);
    assert_eq!(TestReceiver::new("slack", "").notify(&[ended(99)]), NONE);
}

#[test]
fn an_acceptance_resolves_an_alert_and_so_does_a_change_of_its_labels_in_alertmanager() {
    let mut receiver = TestReceiver::new("alertmanager", "");
    receiver.notify(&[Finding { severity: Severity::Medium, ..finding(Kind::Contention) }]);
    assert_eq!(receiver.notify(&[finding(Kind::Contention)]), ["resolved medium", "firing high"]);
    let accepted = Some(Accepted { reason: "known".into(), until: Timestamp(1_000) });
    assert_eq!(receiver.notify(&[Finding { accepted, ..finding(Kind::Contention) }]), ["resolved high"]);
    assert_eq!(receiver.notify(&[finding(Kind::Contention)]), ["firing high"]);
}

#[test]
fn routes_go_by_tenant_kind_and_severity() {
    for (route, expected_messages) in [
        ("tenants = ['res*']", 1),
        ("tenants = ['search']", 0),
        ("kinds = ['idle_claim', 'contention']", 1),
        ("kinds = ['idle_claim']", 0),
        ("severity = 'high'", 1),
        ("severity = 'critical'", 0),
        ("owner = 'research'", 1),
        ("owner = 'search'", 0),
        ("owner = 'vision'\ntenants = ['speech']", 0),
    ] {
        assert_eq!(
            TestReceiver::new("slack", route).notify(&[finding(Kind::Contention)]).len(),
            expected_messages,
            "{route}"
        );
    }
}

fn with_evidence(kind: Kind, evidence: Evidence) -> Finding {
    let impact = finding(Kind::Contention).impact.map(|impact| Impact { evidence, ..impact });
    Finding { severity: evidence.severity(), impact, ..finding(kind) }
}

#[test]
fn a_finding_that_nothing_has_measured_reaches_only_a_receiver_that_asks_for_its_evidence() {
    let levels = [Evidence::Pressure, Evidence::Suspected, Evidence::Measured, Evidence::Confirmed];
    for (settings, expected_messages) in [
        ("", [0, 0, 2, 2]),
        ("severity = 'low'", [0, 0, 2, 2]),
        ("kinds = ['contention', 'cooling_fault', 'starved_input']", [0, 0, 2, 2]),
        ("owner = 'speech'", [0, 0, 2, 2]),
        ("evidence = 'pressure'", [2, 2, 2, 2]),
        ("evidence = 'suspected'", [0, 2, 2, 2]),
        ("evidence = 'confirmed'", [0, 0, 0, 2]),
    ] {
        for kind in [Kind::Contention, Kind::CoolingFault, Kind::StarvedInput] {
            let count_messages = |evidence| {
                let mut receiver = TestReceiver::new("slack", settings);
                let open = with_evidence(kind, evidence);
                let ended = Finding { end: Some(Timestamp(500)), ..open.clone() };
                receiver.messages(&[open]).len() + receiver.messages(&[ended]).len()
            };
            assert_eq!(levels.map(count_messages), expected_messages, "{settings} {kind:?}");
        }
    }
    let without_evidence = finding(Kind::IdleClaim);
    assert_eq!(TestReceiver::new("slack", "evidence = 'confirmed'").notify(&[without_evidence]), ["firing low"]);
}

#[test]
fn a_suspicion_that_was_sent_is_resolved_once_the_receiver_no_longer_asks_for_it() {
    let suspected = [with_evidence(Kind::Contention, Evidence::Suspected)];
    let mut asking = TestReceiver::new("slack", "evidence = 'suspected'");
    assert_eq!(asking.notify(&suspected), ["firing medium"]);
    let mut receiver = TestReceiver { notified: asking.notified, ..TestReceiver::new("slack", "") };
    assert_eq!(receiver.notify(&suspected), ["resolved medium"]);
    assert_eq!(receiver.notify(&suspected), NONE);
}

#[test]
fn a_kind_that_pages_does_so_only_for_a_measured_slowdown() {
    let config = Config::parse("[findings]\npage = ['contention']").unwrap();
    let pages = |evidence| {
        let mut finding = with_evidence(Kind::Contention, evidence);
        finding.apply_config(&config, Timestamp(0));
        finding.page
    };
    assert_eq!([Evidence::Pressure, Evidence::Suspected, Evidence::Measured].map(pages), [false, false, true]);
}

#[test]
fn a_tenants_own_receiver_learns_of_no_neighbour_in_a_finding_of_any_kind() {
    for original in Kind::VARIANTS.iter().map(|&kind| finding(kind)) {
        let seen = TestReceiver::new("slack", "owner = 'vision'").messages(std::slice::from_ref(&original));
        let text = serde_json::json!(seen).to_string();
        assert!(text.contains("vision") && !text.contains("speech") && !text.contains(&original.id), "{text}");
    }
    let seen = TestReceiver::new("slack", "owner = 'speech'").messages(&[finding(Kind::Contention)]);
    assert!(seen[0].impact.is_none() && !serde_json::json!(seen).to_string().contains("vision"), "{seen:?}");
}
