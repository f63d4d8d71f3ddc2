//! Actions of nodes' control loops, and the order to pause them.

use gpuledger_model::finding::control::{Action, Outcome, Stage, Step};

use super::*;

pub fn throttle(tenant: &str, start: Timestamp, dry_run: bool) -> Finding {
    let action = Action {
        step: Step::Tighten,
        tenant: tenant.into(),
        slice: String::new(),
        from_percent: 100,
        to_percent: 30,
        memory_mib: None,
        way: None,
        stage: Stage::Verified,
        outcome: Some(Outcome::Mended),
        reason: r#"<b>"dry_run":false</b>"#.into(),
        restarts: 1,
        remark: Some("pod neighbour/x".into()),
        victim: Some("neighbour".into()),
        slowdown_before: Some(2.75),
        slowdown_after: Some(1.0),
        dry_run,
    };
    let finding =
        Finding::new(Kind::Throttle, Place::default(), &format!("{tenant} {dry_run}"), action.summary(), start);
    Finding { tenants: [tenant.into()].into(), action: Some(action.into()), end: Some(minute(1)), ..finding }
}

fn with_throttles() -> Ledger {
    let findings = [(minute(0), false), (minute(0), true), (at("2026-10-31 23:59"), false)];
    let (store, mut findings) =
        (Ledger::in_memory().unwrap(), findings.map(|own| throttle("a", own.0, own.1)).to_vec());
    findings.push(throttle("b", minute(0), false));
    store.queue_alerts(&Config::parse(RECEIVER).unwrap(), minute(0)).unwrap();
    deliver(&store, "n1", &NodeReport { findings, control: Some("enforce".into()), ..report("n1", 1) });
    store
}

const RECEIVER: &str = "[[receiver]]\nname = 'r'\ntype = 'slack'\nurl_env = 'U'\nowner = 'a'";

#[test]
fn a_statement_has_the_tenants_own_real_caps_of_its_month_and_keeps_them_when_closed() {
    let store = with_throttles();
    let config = format!("{}{LENIENT}", flat_rate("1"));
    let throttles = statement(&store, "2026-11", &config).tenants.remove(0).throttles;
    assert_eq!(
        Vec::from_iter(throttles.iter().map(|own| (own.start, own.to_percent, &*own.outcome))),
        [(minute(0), 30, "mended")]
    );
    close(&store, "2026-11", &config);
    deliver(&store, "n1", &NodeReport { findings: vec![throttle("a", minute(2), false)], ..report("n1", 3) });
    assert_eq!(statement(&store, "2026-11", &config).tenants[0].throttles, throttles);
}

#[test]
fn a_tenants_receiver_hears_of_its_caps_and_nothing_of_whom_they_are_for() {
    let store = with_throttles();
    store.queue_alerts(&Config::parse(RECEIVER).unwrap(), minute(2)).unwrap();
    let heard =
        serde_json::json!(Vec::from_iter(store.due_alerts("r", 99).unwrap().messages.iter().map(|own| &own.finding)))
            .to_string();
    assert!(
        heard.contains("from 100% to 30%") && !["neighbour", "2.75", "Tenant b"].iter().any(|own| heard.contains(own)),
        "{heard}"
    );
}

#[test]
fn every_receipt_carries_the_pause_while_it_stands() {
    let (store, batch) = (with_throttles(), [parcel(1, 1, [exclusive("T4", "a", "2026-11-01 00:00", 1)])]);
    let paused = || send(&store, &batch).remove(0).pause.map(|own| own.reason);
    assert_eq!(paused(), None);
    assert_eq!(
        [Some("first"), Some("second")].map(|reason| store.set_pause(reason, minute(2)).unwrap()),
        [true, false]
    );
    assert_eq!(paused().as_deref(), Some("first"));
    assert_eq!([(); 2].map(|()| store.set_pause(None, minute(3)).unwrap()), [true, false]);
    assert_eq!(paused(), None);
}
