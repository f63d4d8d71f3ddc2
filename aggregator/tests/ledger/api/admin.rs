//! The routes with which an administrator changes the ledger, and the audit log of those changes.

use super::*;

#[test]
fn changes_take_effect_and_each_is_audited_with_its_token_and_its_outcome() {
    let ledger =
        ledger_with([exclusive("T4", "a", "2025-10-01 00:00", 120), exclusive("T4#2", "b", "2025-10-01 00:00", 60)]);
    let server = TestServer::start(ledger, &format!("[fleet]\nexpected_nodes = ['gone']\n{}", flat_rate("3")));
    let admin = server.token(Grant { name: Some("billing".into()), ..Grant::new(Role::Admin) });
    let send = |method, path: &str, body| server.send_json(&admin, method, &format!("/api/v1/{path}"), body);
    let costs = || {
        let statement = send("GET", "statements/2025-10", Value::Null).json();
        statement["tenants"].as_array().unwrap().iter().map(|tenant| tenant["cost"].clone()).collect::<Value>()
    };

    let credit =
        send("POST", "credits", json!({"month": "2025-10", "tenant": "a", "amount": "1.50", "reason": "outage"}))
            .json();
    assert_eq!(costs(), json!(["4.50", "3.00"]));
    send("DELETE", &format!("amendments/{}", credit["entry"]["id"].as_str().unwrap()), Value::Null).json();

    send("POST", "reassignments", json!({"month": "2025-10", "workload": "b", "to": "a", "reason": "mislabelled"}))
        .json();
    assert_eq!(costs(), json!(["9.00"]));

    send("POST", "statements/2025-10/close", Value::Null).assert_error(409, "objections");
    send("POST", "statements/2025-10/close", json!({"dry_run": true})).assert_error(409, "cost_change");
    let dry_run = send("POST", "statements/2025-10/close", json!({"dry_run": true, "override_reason": "x"})).json();
    assert_eq!([&dry_run["total"], &dry_run["preview"]["changes"][0]["cost_change"]], ["9.00", "9.00"]);
    assert_eq!(
        send("POST", "statements/2025-10/close", json!({"override_reason": "a trial"})).json()["status"],
        "closed"
    );

    let cost_move = json!({"month": "2025-10", "tenant": "a", "to": "0417", "reason": "a grant pays"});
    assert_eq!(send("POST", "cost-moves", cost_move).json()["entry"]["amount"], "9.00");
    assert_eq!(send("GET", "amendments", Value::Null).json()["cost_moves"][0]["to"], "0417");
    let journal = send("GET", "statements/2025-11?format=journal", Value::Null);
    assert!(journal.text.contains(",draft,,GPU expense,0417,9.00,0.00,USD,2025-11,a,"), "{}", journal.text);
    assert_eq!(journal.headers["content-disposition"], "attachment; filename=\"journal-2025-11.csv\"");

    assert_eq!(send("PUT", "control/pause", json!({"reason": "upgrade"})).json(), json!({"changed": true}));
    assert_eq!(send("GET", "control", Value::Null).json()["pause"]["reason"], "upgrade");
    send("DELETE", "control/pause", Value::Null).json();

    let finding_id = send("GET", "findings?kind=node_missing", Value::Null).json()[0]["id"].take();
    let acceptance = format!("findings/{}/acceptance", finding_id.as_str().unwrap());
    assert_eq!(
        send("PUT", &acceptance, json!({"reason": "moved", "until": "2099-01-01"})).json()["accepted"]["reason"],
        "moved"
    );
    assert_eq!(send("DELETE", &acceptance, Value::Null).json()["accepted"], Value::Null);

    assert_eq!(send("POST", "retirements", json!({"node": "n1"})).json().as_array().unwrap().len(), 2);

    let created = send("POST", "tokens", json!({"role": "viewer", "expires": "2099-01-01"})).json();
    let viewer = created["secret"].as_str().unwrap();
    let metrics = server.get(viewer, "/metrics").text;
    assert!(metrics.contains(&format!("seconds{{token={},role=\"viewer\"}} 4070908800", created["id"])), "{metrics}");
    send("DELETE", &format!("tokens/{viewer}"), Value::Null).assert_error(400, "no token has that id");

    let audit = server.get(viewer, "/api/v1/audit");
    assert!(!audit.text.contains(viewer) && !audit.text.contains(&admin));
    let audit = audit.json();
    let mut outcomes = Vec::new();
    for change in audit.as_array().unwrap() {
        assert!(change["actor"].as_str().unwrap().ends_with("(billing) from 127.0.0.1"), "{change}");
        outcomes.push(format!("{} {}", change["action"].as_str().unwrap(), &change["outcome"].as_str().unwrap()[..4]));
    }
    assert_eq!(
        outcomes.join(", "),
        "credit done, undo_amendment done, reassign done, close fail, close done, move_cost done, pause done, resume done, \
         accept done, unaccept done, retire done, create_token done, revoke_token fail"
    );
}

#[test]
fn an_expired_secret_cannot_be_issued_again() {
    let ledger = Ledger::in_memory().unwrap();
    let command = |end: &str| IssueTokenCommand {
        grant: Grant::new(Role::Node),
        sha256: "a".into(),
        expires: Some(at(end)),
        replace: true,
    };
    ledger.issue_token(&command("2025-01-02 00:00"), at("2025-01-01 00:00")).unwrap();
    let again = ledger.issue_token(&command("2026-01-01 00:00"), at("2025-01-03 00:00"));
    assert!(again.is_err_and(|error| error.to_string().contains("has expired")));
}

#[test]
fn an_invalid_change_is_refused_with_its_cause() {
    let server = TestServer::start(Ledger::in_memory().unwrap(), "");
    let admin = server.role_token(Role::Admin);
    for (method, path, body, words) in [
        ("POST", "tokens", json!({"role": "tenant"}), "needs its tenant"),
        ("POST", "tokens", json!({"role": "viewer", "expiry": "2099-01-01"}), "unknown field `expiry`"),
        ("POST", "tokens", json!({"role": "viewer", "expires": "2020-01-01"}), "in the future"),
        ("PUT", "control/pause", json!({"reason": " "}), "a reason has"),
        ("PUT", "findings/a/acceptance", json!({"reason": "x", "until": "2020-01-01"}), "has passed"),
        ("POST", "statements/2099-01/close", Value::Null, "before it has ended"),
    ] {
        server.send_json(&admin, method, &format!("/api/v1/{path}"), body).assert_error(400, words);
    }
}
