//! The actions of nodes' control loops, and the command that pauses them.

use gpuledger_model::finding::control::{Action, Outcome, Stage, Step};

use super::*;

/// Returns a finding that `tenant` was capped from 100% to 30% for the sake of the tenant `neighbour`.
pub fn throttle(tenant: &str, start: Timestamp, dry_run: bool) -> Finding {
    let action = Action {
        step: Step::Tighten,
        tenant: tenant.into(),
        slice: String::new(),
        from_percent: 100,
        to_percent: 30,
        memory_mib: None,
        mechanism: None,
        stage: Stage::Verified,
        outcome: Some(Outcome::Recovered),
        reason: r#"<b>"dry_run":false</b>"#.into(),
        restarts: 1,
        remark: Some("pod neighbour/x".into()),
        victim: Some("neighbour".into()),
        slowdown_before: Some(2.75),
        slowdown_after: Some(1.0),
        dry_run,
        job: None,
    };
    let finding = Finding::new(
        Kind::Throttle,
        FindingLocation::default(),
        &format!("{tenant} {dry_run}"),
        action.summary(),
        start,
    );
    Finding { tenants: [tenant.into()].into(), action: Some(action.into()), end: Some(minute(1)), ..finding }
}

fn with_throttles() -> Ledger {
    let ledger = Ledger::in_memory().unwrap();
    let findings = vec![
        throttle("a", minute(0), false),
        throttle("a", minute(0), true),
        throttle("a", at("2026-10-31 23:59"), false),
        throttle("b", minute(0), false),
    ];
    ledger.queue_alerts(&Config::parse(RECEIVER).unwrap(), minute(0)).unwrap();
    deliver(&ledger, "n1", &NodeReport { findings, control: Some("enforce".into()), ..report("n1", 1) });
    ledger
}

const RECEIVER: &str = "[[receiver]]\nname = 'r'\ntype = 'slack'\nurl_env = 'U'\nowner = 'a'";

#[test]
fn a_statement_has_the_tenants_own_real_caps_of_its_month_and_keeps_them_when_closed() {
    let ledger = with_throttles();
    let config = format!("{}{LENIENT}", flat_rate("1"));
    let throttles = statement(&ledger, "2026-11", &config).tenants.remove(0).throttles;
    assert_eq!(
        throttles.iter().map(|cap| (cap.start, cap.to_percent, &*cap.outcome)).collect::<Vec<_>>(),
        [(minute(0), 30, "mended")]
    );
    close(&ledger, "2026-11", &config);
    deliver(&ledger, "n1", &NodeReport { findings: vec![throttle("a", minute(2), false)], ..report("n1", 3) });
    assert_eq!(statement(&ledger, "2026-11", &config).tenants[0].throttles, throttles);
}

#[test]
fn a_tenants_receiver_is_told_of_its_caps_but_not_whom_they_protect() {
    let ledger = with_throttles();
    ledger.queue_alerts(&Config::parse(RECEIVER).unwrap(), minute(2)).unwrap();
    let messages = ledger.due_alerts("r", 99).unwrap().messages;
    let findings: Vec<_> = messages.iter().map(|message| &message.finding).collect();
    let sent = serde_json::json!(findings).to_string();
    assert!(
        sent.contains("from 100% to 30%")
            && !["neighbour", "2.75", "Tenant b"].iter().any(|secret| sent.contains(secret)),
        "{sent}"
    );
}

#[test]
fn every_receipt_carries_the_pause_until_it_is_lifted() {
    let ledger = with_throttles();
    let batch = [encoded_batch(1, 1, [exclusive("T4", "a", "2026-11-01 00:00", 1)])];
    let paused = || send(&ledger, &batch).remove(0).pause.map(|pause| pause.reason);
    assert_eq!(paused(), None);
    assert_eq!(
        [Some("first"), Some("second")].map(|reason| ledger.set_pause(reason, minute(2)).unwrap()),
        [true, false]
    );
    assert_eq!(paused().as_deref(), Some("first"));
    assert_eq!([(); 2].map(|()| ledger.set_pause(None, minute(3)).unwrap()), [true, false]);
    assert_eq!(paused(), None);
}
