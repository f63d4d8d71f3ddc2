//! The list of grants, and the balance that a scheduler asks for.

use std::time::SystemTime;

use super::*;
use crate::grants::{days, grant, lab};

/// Starts a server on which `a` has used 240 of its own 100 and of its department's 1000, and `zebra` all of its hours.
fn server() -> (TestServer, String) {
    let config = lab()
        + "[[tenant]]\nname = 'zebra'\nmatch = [{ user = 'zebra' }, { slurm_account = 'z*', cluster = 'default' }]\n"
        + &tenant("free", "")
        + &grant("own", "a", "amount = 100")
        + &grant("shared", "lab", "amount = 1000")
        + &grant("hours", "zebra", "gpu_hours = 24")
        + &grant("money", "zebra", "amount = 1000")
        + &grant("old", "free", "amount = 1, until = 2025-01-01");
    let ledger = ledger_with([days("a", "2025-10-01", 10), days("zebra", "2025-10-01", 1)]);
    (TestServer::start(ledger, &config), config)
}

#[test]
fn a_tenant_sees_only_its_own_and_its_descendants_grants() {
    let (server, _) = server();
    let names = |token: &str, query: &str| {
        let grants = server.get(token, &format!("/api/v1/grants{query}")).json();
        grants.as_array().unwrap().iter().map(|grant| grant["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    let viewer = server.role_token(Role::Viewer);
    assert_eq!(names(&viewer, ""), "own shared hours money old");
    assert_eq!(names(&viewer, "?tenant=zebra"), "hours money");
    assert_eq!(names(&server.tenant_token("lab"), ""), "own shared");
    assert_eq!(names(&server.tenant_token("a"), ""), "own");
    server.get(&server.tenant_token("a"), "/api/v1/grants?tenant=lab").assert_error(403, "only its own");

    assert_eq!(server.get(&viewer, "/api/v1/grants?at=2025-10-03").json()[0]["used"], "48.00");
    server.get(&viewer, "/api/v1/grants?at=2999-01-01").assert_error(400, "future");
}

#[test]
fn a_balance_is_found_by_name_or_through_the_tenant_rules() {
    let (server, _) = server();
    let token = server.role_token(Role::Balance);
    let ask = |query: &str| server.get(&token, &format!("/api/v1/balance?{query}"));
    for (query, expected) in [
        ("tenant=a", json!(["a", "available", "860.00", null])),
        ("user=b&slurm_account=other", json!(["b", "available", "860.00", null])),
        ("slurm_account=zoo&user=", json!(["zebra", "spent", "976.00", "0.000000"])),
        ("slurm_account=zoo&cluster=west", json!(["zoo", "no_grant", null, null])),
        ("slurm_account=a", json!(["slurm_account:a", "no_grant", null, null])),
        ("tenant=free", json!(["free", "no_grant", null, null])),
    ] {
        let balance = ask(query).json();
        let found = ["tenant", "state", "remaining", "remaining_gpu_hours"].map(|key| &balance[key]);
        assert_eq!(json!(found), expected, "{query}");
    }
    ask("").assert_error(400, "give `tenant`");
    ask("tenant=a&user=b").assert_error(400, "not both");
    server.send("POST", "/login", &[], format!("token={token}").as_bytes()).assert_error(401, "reads nothing");
}

#[test]
fn a_balance_comes_from_the_last_review_unless_that_is_old_or_had_other_terms() {
    let (server, text) = server();
    let config = Config::parse(&text).unwrap();
    let token = server.role_token(Role::Balance);
    let remaining = || server.get(&token, "/api/v1/balance?tenant=a").json()["remaining"].take();
    assert_eq!(remaining(), "860.00");
    deliver_late(&server.ledger, [days("b", "2025-10-01", 1)]);
    assert_eq!(remaining(), "860.00");

    let now = SystemTime::now().into();
    server.ledger.review(&config, now).unwrap();
    assert_eq!(remaining(), "836.00");
    let raised = Config::parse(&text.replace("amount = 100\n", "amount = 101\n")).unwrap();
    assert!(server.ledger.recent_grant_balance("a", &raised, now).is_none());
    assert!(server.ledger.recent_grant_balance("a", &config, now + 6 * MINUTE).is_none());
}
