//! Who may call each route.

use gpuledger::server::routing::table::routes;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::delivery::CONTENT_TYPE;

use super::fixtures::{line_ids, neighbours, secrets_in};
use super::*;

/// Names the callers that may use a route. This is written independently of the table of routes.
pub fn allowed_callers(method: &str, path: &str) -> &'static str {
    match (method, path) {
        (_, "/health" | "/oidc-login" | "/oidc-callback") => {
            "none wrong revoked expired node balance tenant viewer admin"
        }
        // This route takes its token from the form, which is empty in these tests.
        (_, "/login") => "",
        (_, "/metrics" | "/nodes" | "/api/v1/nodes" | "/api/v1/amendments" | "/api/v1/audit") => "viewer admin",
        (_, "/api/v1/balance") => "balance viewer admin",
        ("GET", "/api/v1/tokens") => "viewer admin",
        ("GET", "/api/v1/control/pause") => "node admin",
        ("GET", _) | (_, "/logout") => "tenant viewer admin",
        _ if path.starts_with("/api/v1/batches/") => "node admin",
        _ => "admin",
    }
}

/// Puts values in place of the parameters in a route's path.
pub fn fill_path(template: &str, line_id: &str) -> String {
    template
        .replace("{month}", "2025-10")
        .replace("{line}", line_id)
        .replace("{id}", "none")
        .replace("{spool}", &uuid::Uuid::nil().to_string())
        .replace("{sequence}", "1")
}

fn expired_admin_token(server: &TestServer) -> String {
    let secret = Secret::random().unwrap();
    let command = IssueTokenCommand {
        grant: Grant::new(Role::Admin),
        sha256: secret.sha256(),
        expires: Some(at("2025-01-02 00:00")),
        replace: false,
    };
    server.ledger.issue_token(&command, at("2025-01-01 00:00")).unwrap();
    secret.reveal()
}

#[test]
fn every_route_admits_exactly_the_roles_that_it_is_for() {
    let server = neighbours();
    let revoked = server.role_token(Role::Admin);
    server.ledger.revoke_token(&server.token_id(&revoked), LATER).unwrap();
    let tenant = server.tenant_token("vision");
    let admin = server.role_token(Role::Admin);
    let callers = [
        ("none", NO_TOKEN.to_owned()),
        ("wrong", "gpl_wrong".to_owned()),
        ("revoked", revoked),
        ("expired", expired_admin_token(&server)),
        ("node", server.role_token(Role::Node)),
        ("balance", server.role_token(Role::Balance)),
        ("tenant", tenant.clone()),
        ("viewer", server.role_token(Role::Viewer)),
        ("admin", admin.clone()),
    ];

    let line_id = line_ids(&server).remove(0);
    for route in routes() {
        let method = route.spec.method.as_ref();
        let path = fill_path(route.spec.path, &line_id);
        for (name, token) in &callers {
            // Anonymous callers share one rate limit, which this many routes could use up.
            let send = || server.send_json(token, method, &path, Value::Null);
            let response = std::iter::repeat_with(send).find(|response| response.status != 429).unwrap();

            let is_allowed = allowed_callers(method, route.spec.path).split(' ').any(|caller| caller == *name);
            let is_anonymous = ["none", "wrong", "revoked", "expired"].contains(name);
            let expected: &[u16] = if is_allowed {
                &[200, 303, 400, 404, 415]
            } else if is_anonymous || path == "/login" {
                &[401]
            } else {
                &[403]
            };
            assert!(expected.contains(&response.status), "{name} {method} {path}: {response:?}");

            let sees_fleet = ["viewer", "admin"].contains(name);
            // A node is told the reason of the pause, as it is in every receipt.
            let is_nodes_own = is_allowed && path == "/api/v1/control/pause";
            assert!(
                sees_fleet || is_nodes_own || secrets_in(&response).is_empty(),
                "{name} {method} {path}: {response:?}"
            );
        }
    }

    assert_eq!(server.get(NO_TOKEN, "/api/v1/else").status, 401);
    assert_eq!(server.get(&tenant, "/api/v1/else").status, 404);
    assert_eq!(server.send_json(&tenant, "PATCH", "/api/v1/usage", json!({})).status, 405);

    let changes = server.ledger.audit(Timestamp(0)).unwrap();
    let admin_id = server.token_id(&admin);
    assert!(!changes.is_empty());
    assert!(changes.iter().all(|change| change.actor.contains(&admin_id)));
}

#[test]
fn a_caller_is_authenticated_and_authorised_before_its_request_is_parsed() {
    let server = TestServer::start(Ledger::in_memory().unwrap(), "");
    let viewer = server.role_token(Role::Viewer);
    let admin = server.role_token(Role::Admin);

    for (path, body) in [
        ("/api/v1/statements/never/close", Value::Null),
        ("/api/v1/statements/2025-10/close?unknown=1", Value::Null),
        ("/api/v1/statements/2025-10/close", json!("not an object")),
    ] {
        let statuses =
            ["wrong", &viewer, &admin].map(|token| server.send_json(token, "POST", path, body.clone()).status);
        assert_eq!(statuses, [401, 403, 400], "{path} {body}");
    }
    assert_eq!(server.send_json("wrong", "PATCH", "/api/v1/usage", json!({})).status, 401);
}

#[test]
fn a_bound_token_delivers_only_for_its_node_and_cluster() {
    let server = TestServer::start(Ledger::in_memory().unwrap(), "");
    let batch = encoded_batch(1, 1, [exclusive("T4", "a", "2025-10-01 00:00", 60)]);
    let status_and_line_count = |cluster: &str, node: &str| {
        let token =
            server.token(Grant { cluster: Some(cluster.into()), node: Some(node.into()), ..Grant::new(Role::Node) });
        let headers = [("authorization", &*format!("Bearer {token}")), ("content-type", CONTENT_TYPE)];
        let status = server.send("POST", &batch.path_and_query(), &headers, &batch.body).status;
        (status, lines(&server.ledger, "2025-10", "").len())
    };

    assert_eq!(status_and_line_count("east", "n2"), (403, 0));
    assert_eq!(status_and_line_count("west", "n1"), (403, 0));
    assert_eq!(status_and_line_count("east", "n1"), (200, 1));
}

#[test]
fn with_no_token_the_servers_user_reads_but_changes_nothing_and_revoking_the_last_does_not_reopen_it() {
    let server = neighbours();
    assert_eq!(server.get(NO_TOKEN, "/api/v1/statements/2025-10").json()["gpu_hours"], "14.950000");
    server.send_json(NO_TOKEN, "POST", "/api/v1/tokens", json!({"role": "admin"})).assert_error(403, "token create");
    server.send("GET", "/", &[("host", "rebound.example")], b"").assert_error(403, "localhost");

    let admin = server.role_token(Role::Admin);
    let id = server.get(&admin, "/api/v1/tokens").json()[0]["id"].take();
    server.send_json(&admin, "DELETE", &format!("/api/v1/tokens/{}", id.as_str().unwrap()), Value::Null).json();
    server.get(&admin, "/metrics").assert_error(401, "revoked");
    server.get(NO_TOKEN, "/metrics").assert_error(401, "Bearer");
}
