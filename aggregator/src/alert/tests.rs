use gpuledger_model::config::Config;
use gpuledger_model::finding::contention::{Evidence, Harm, Resource, Seat};
use gpuledger_model::finding::{Accepted, Kind, Place, Severity};
use gpuledger_model::usage::record::{Sharing, Slice};
use strum::VariantArray;

use super::plan::{Told, plan};
use super::*;

const NONE: [&str; 0] = [];

struct Listener {
    config: Config,
    told: Told,
}

impl Listener {
    fn new(kind: &str, more: &str) -> Listener {
        let tenants = "[[tenant]]\nname = 'vision'\nparent = 'research'\n";
        let config =
            Config::parse(&format!("{tenants}[[receiver]]\nname = 'r'\ntype = '{kind}'\nurl_env = 'U'\n{more}"));
        Listener { config: config.unwrap(), told: Told { since: Timestamp(100), salt: "s".into(), ..Told::default() } }
    }

    fn messages(&mut self, findings: &[Finding]) -> Vec<Finding> {
        let all = plan(&self.config.receivers[0], &self.told, findings, &self.config.tenants, Timestamp(900)).messages;
        self.told.episodes.extend(all.iter().map(|own| ((own.id.clone(), own.start), own.clone())));
        all
    }

    fn hears(&mut self, findings: &[Finding]) -> Vec<String> {
        let words =
            |own: Finding| format!("{} {}", if own.end.is_some() { "resolved" } else { "firing" }, own.severity);
        self.messages(findings).into_iter().map(words).collect()
    }
}

/// `speech` is in every place that can hold a name.
fn finding(kind: Kind) -> Finding {
    let harm = Harm {
        victim: "vision".into(),
        aggressor: Some("speech".into()),
        aggressor_workload: Some("speech-job".into()),
        resource: Resource::Sm,
        evidence: Evidence::Measured,
        slowdown: Some(2.0),
        lost_gpu_hours: Some(0.5),
        lost_cost: None,
        currency: None,
        seat: Seat { model: "H100".into(), slice: Slice::whole(), sharing: Sharing::Mps },
    };
    Finding {
        tenants: ["vision", "speech"].map(str::to_owned).into(),
        workload: Some(if kind == Kind::Contention { "vision-job" } else { "speech-job" }.into()),
        harm: (kind == Kind::Contention).then_some(harm),
        ..Finding::new(kind, Place::default(), "speech", "speech and vision".into(), Timestamp(0))
            .with("suspects", ["speech"])
    }
}

fn ended(at: i64) -> Finding {
    Finding { end: Some(Timestamp(at)), ..finding(Kind::Contention) }
}

#[test]
fn an_episode_is_told_once_as_firing_and_once_as_resolved_however_late_it_is_heard_of() {
    let mut listener = Listener::new("slack", "");
    assert_eq!(listener.hears(&[finding(Kind::Contention)]), ["firing high"]);
    assert_eq!(listener.hears(&[finding(Kind::Contention).with("more", 1)]), NONE);
    assert_eq!(listener.hears(&[ended(500)]), ["resolved high"]);
    assert_eq!(listener.hears(&[ended(500)]), NONE);
    assert_eq!(Listener::new("slack", "").hears(&[ended(500)]), ["firing high", "resolved high"]);
    assert_eq!(Listener::new("slack", "").hears(&[ended(99)]), NONE);
}

#[test]
fn an_acceptance_resolves_an_alert_and_alertmanager_is_rid_of_one_whose_labels_change() {
    let mut listener = Listener::new("alertmanager", "");
    listener.hears(&[Finding { severity: Severity::Medium, ..finding(Kind::Contention) }]);
    assert_eq!(listener.hears(&[finding(Kind::Contention)]), ["resolved medium", "firing high"]);
    let accepted = Some(Accepted { reason: "known".into(), until: Timestamp(1_000) });
    assert_eq!(listener.hears(&[Finding { accepted, ..finding(Kind::Contention) }]), ["resolved high"]);
    assert_eq!(listener.hears(&[finding(Kind::Contention)]), ["firing high"]);
}

#[test]
fn routes_go_by_tenant_kind_and_severity() {
    for (route, heard) in [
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
        assert_eq!(Listener::new("slack", route).hears(&[finding(Kind::Contention)]).len(), heard, "{route}");
    }
}

#[test]
fn a_tenants_own_receiver_learns_of_no_neighbour_in_a_finding_of_any_kind() {
    for whole in Kind::VARIANTS.iter().map(|&kind| finding(kind)) {
        let seen = Listener::new("slack", "owner = 'vision'").messages(std::slice::from_ref(&whole));
        let text = serde_json::json!(seen).to_string();
        assert!(text.contains("vision") && !text.contains("speech") && !text.contains(&whole.id), "{text}");
    }
    let seen = Listener::new("slack", "owner = 'speech'").messages(&[finding(Kind::Contention)]);
    assert!(seen[0].harm.is_none() && !serde_json::json!(seen).to_string().contains("vision"), "{seen:?}");
}
