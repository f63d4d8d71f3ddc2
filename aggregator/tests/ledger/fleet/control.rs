//! The actions of nodes' control loops, and the command that pauses them.

use gpuledger_model::finding::control::{Action, CapMechanism, LimitedJob, Outcome, Stage, Step};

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

/// Returns a change of a cap on the tenant `a`, with an id of its own.
fn changed(start: Timestamp, edit: impl FnOnce(&mut Action)) -> Finding {
    let mut finding = throttle("a", start, false);
    let action = finding.action.as_mut().unwrap();
    edit(action);
    Finding { id: format!("{:016x}", start.0), ..finding }
}

/// Returns a time in which a job of the tenant `a` ran under an MPS limit of 30%.
fn limited(workload: &str, start: Timestamp, end: Option<Timestamp>) -> Finding {
    let job = Some(LimitedJob { workload: workload.into(), restartable: true });
    let finding = changed(start, |action| *action = Action { step: Step::Limited, job, ..action.clone() });
    Finding { workload: Some(workload.into()), end, ..finding }
}

#[test]
fn a_statement_says_which_changes_reached_a_job_and_which_were_paces() {
    let ledger = Ledger::in_memory().unwrap();
    let findings = vec![
        changed(minute(-3), |action| action.mechanism = Some(CapMechanism::Launcher)),
        changed(minute(-2), |action| (action.stage, action.outcome) = (Stage::Pending, Some(Outcome::TimedOut))),
        changed(minute(-1), |action| action.mechanism = Some(CapMechanism::Pacing)),
    ];
    deliver(&ledger, "n1", &NodeReport { findings, ..report("n1", 1) });
    let statement = statement(&ledger, "2026-11", &flat_rate("1"));
    let changes: Vec<_> = statement.tenants[0].throttles.iter().map(|change| change.table_cells()[2].clone()).collect();
    assert_eq!(changes, ["100% to 30%", "100% to 30%, for new jobs only", "100% to 30% of the time"]);
}

#[test]
fn a_jobs_limit_is_in_each_month_in_which_the_job_had_it_and_is_no_alert() {
    let ledger = Ledger::in_memory().unwrap();
    let receiver = Config::parse(RECEIVER).unwrap();
    ledger.queue_alerts(&receiver, minute(0)).unwrap();
    let other_months = ["2026-10-01 00:00", "2026-12-01 00:00"].map(|start| exclusive("T4", "a", start, 1));
    send(&ledger, &[encoded_batch(9, 1, other_months)]);
    let findings = vec![limited("job 1", at("2026-10-31 12:00"), Some(minute(0))), limited("job 2", minute(0), None)];
    deliver(&ledger, "n1", &NodeReport { findings, ..report("n1", 1) });

    let limits = |month| -> Vec<_> {
        let tenant = statement(&ledger, month, &flat_rate("1")).tenants.remove(0);
        assert!(tenant.throttles.is_empty());
        tenant.limits.into_iter().map(|limit| (limit.workload.unwrap(), limit.start, limit.end)).collect()
    };
    let november = at("2026-11-01 00:00");
    assert_eq!(limits("2026-10"), [("job 1".into(), at("2026-10-31 12:00"), Some(november))]);
    assert_eq!(limits("2026-11"), [("job 1".into(), november, Some(minute(0))), ("job 2".into(), minute(0), None)]);
    // The node has not been heard since November.
    assert_eq!(limits("2026-12"), []);

    ledger.queue_alerts(&receiver, minute(2)).unwrap();
    assert!(ledger.due_alerts("r", 99).unwrap().messages.is_empty());
}

#[test]
fn an_order_to_restart_needs_a_server_and_a_pause_and_ends_with_either() {
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(folder.path()).unwrap();
    let refusal = |ledger: &Ledger| ledger.order_restarts(minute(1)).unwrap_err().to_string();
    assert!(refusal(&ledger).contains("no `gpuledger serve` is running"));
    ledger.start_listening(minute(0));
    assert!(refusal(&ledger).contains("only while enforcement is paused"));

    let order = |ledger: &Ledger| ledger.pause().unwrap().restart_ordered;
    for at in [minute(1), minute(2)] {
        ledger.set_pause(None, at).unwrap();
        ledger.set_pause(Some("x"), at).unwrap();
        assert_eq!(order(&ledger), None);
        ledger.order_restarts(at).unwrap();
        assert_eq!(order(&ledger), Some(at));
    }
    drop(ledger);
    assert_eq!(order(&Ledger::open(folder.path()).unwrap()), None);
}
