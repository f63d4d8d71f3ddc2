//! An administrator's orders, and their audit.

use super::*;

#[test]
fn orders_take_effect_and_each_is_audited_with_its_token_and_its_outcome() {
    let store = ledger([exclusive("T4", "a", "2025-10-01 00:00", 120), exclusive("T4#2", "b", "2025-10-01 00:00", 60)]);
    let served = Served::start(store, &format!("[fleet]\nexpected_nodes = ['gone']\n{}", flat_rate("3")));
    let admin = served.token(Grant { name: Some("billing".into()), ..Grant::of(Role::Admin) });
    let order = |method, path: &str, body| served.order(&admin, method, &format!("/api/v1/{path}"), body);
    let costs = || {
        let statement = order("GET", "statements/2025-10", Value::Null).json();
        json!(Vec::from_iter(statement["tenants"].as_array().unwrap().iter().map(|own| &own["cost"])))
    };

    let credit =
        order("POST", "credits", json!({"month": "2025-10", "tenant": "a", "amount": "1.50", "reason": "outage"}))
            .json();
    assert_eq!(costs(), json!(["4.50", "3.00"]));
    order("DELETE", &format!("amendments/{}", credit["entry"]["id"].as_str().unwrap()), Value::Null).json();
    order("POST", "reassignments", json!({"month": "2025-10", "workload": "b", "to": "a", "reason": "mislabelled"}))
        .json();
    assert_eq!(costs(), json!(["9.00"]));
    order("POST", "statements/2025-10/close", Value::Null).refused(409, "objections");
    order("POST", "statements/2025-10/close", json!({"dry_run": true})).refused(409, "cost_change");
    let trial = order("POST", "statements/2025-10/close", json!({"dry_run": true, "override_reason": "x"})).json();
    assert_eq!([&trial["total"], &trial["preview"]["changes"][0]["cost_change"]], ["9.00", "9.00"]);
    assert_eq!(
        order("POST", "statements/2025-10/close", json!({"override_reason": "a trial"})).json()["status"],
        "closed"
    );
    assert_eq!(order("PUT", "control/pause", json!({"reason": "upgrade"})).json(), json!({"changed": true}));
    assert_eq!(order("GET", "control", Value::Null).json()["pause"]["reason"], "upgrade");
    order("DELETE", "control/pause", Value::Null).json();
    let missing = order("GET", "findings?kind=node_missing", Value::Null).json()[0]["id"].take();
    let acceptance = format!("findings/{}/acceptance", missing.as_str().unwrap());
    assert_eq!(
        order("PUT", &acceptance, json!({"reason": "moved", "until": "2099-01-01"})).json()["accepted"]["reason"],
        "moved"
    );
    assert_eq!(order("DELETE", &acceptance, Value::Null).json()["accepted"], Value::Null);
    assert_eq!(order("POST", "retirements", json!({"node": "n1"})).json().as_array().unwrap().len(), 2);
    let made = order("POST", "tokens", json!({"role": "viewer", "expires": "2099-01-01"})).json();
    let viewer = made["secret"].as_str().unwrap();
    let metrics = served.get(viewer, "/metrics").text;
    assert!(metrics.contains(&format!("seconds{{token={},role=\"viewer\"}} 4070908800", made["id"])), "{metrics}");
    order("DELETE", &format!("tokens/{viewer}"), Value::Null).refused(400, "no token has that id");

    let audit = served.get(viewer, "/api/v1/audit");
    assert!(!audit.text.contains(viewer) && !audit.text.contains(&admin));
    let audit = audit.json();
    let told = audit.as_array().unwrap().iter().map(|own| {
        assert!(own["actor"].as_str().unwrap().ends_with("(billing) from 127.0.0.1"), "{own}");
        format!("{} {}", own["action"].as_str().unwrap(), &own["outcome"].as_str().unwrap()[..4])
    });
    assert_eq!(
        Vec::from_iter(told).join(", "),
        "credit done, undo_amendment done, reassign done, close fail, close done, pause done, resume done, accept done, \
         unaccept done, retire done, create_token done, revoke_token fail"
    );
}

#[test]
fn an_expired_secret_is_not_taken_again() {
    let store = Ledger::in_memory().unwrap();
    let order = |end: &str| TokenOrder {
        grant: Grant::of(Role::Node),
        sha256: "a".into(),
        expires: Some(at(end)),
        replace: true,
    };
    store.issue_token(&order("2025-01-02 00:00"), at("2025-01-01 00:00")).unwrap();
    let again = store.issue_token(&order("2026-01-01 00:00"), at("2025-01-03 00:00"));
    assert!(again.is_err_and(|own| own.to_string().contains("has expired")));
}

#[test]
fn a_faulty_order_is_refused_with_its_cause() {
    let served = Served::start(Ledger::in_memory().unwrap(), "");
    let admin = served.token(Grant::of(Role::Admin));
    for (method, path, body, words) in [
        ("POST", "tokens", json!({"role": "tenant"}), "needs its tenant"),
        ("POST", "tokens", json!({"role": "viewer", "expiry": "2099-01-01"}), "unknown field `expiry`"),
        ("POST", "tokens", json!({"role": "viewer", "expires": "2020-01-01"}), "in the future"),
        ("PUT", "control/pause", json!({"reason": " "}), "a reason has"),
        ("PUT", "findings/a/acceptance", json!({"reason": "x", "until": "2020-01-01"}), "has passed"),
        ("POST", "statements/2099-01/close", Value::Null, "before it has ended"),
    ] {
        served.order(&admin, method, &format!("/api/v1/{path}"), body).refused(400, words);
    }
}
