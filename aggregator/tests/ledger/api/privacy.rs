//! What a tenant can and cannot learn from the routes that it may call.

use std::collections::BTreeSet;

use gpuledger::server::routing::route::Method;
use gpuledger::server::routing::table::routes;

use super::access::{allowed_callers, fill_path};
use super::fixtures::{SECRETS, line_ids, neighbours, neighbours_config, secrets_in};
use super::*;

/// Returns the path of every route that reads. The steps of signing in read nothing.
fn read_routes() -> Vec<&'static str> {
    let paths = routes().into_iter().filter(|route| route.spec.method == Method::Get).map(|route| route.spec.path);
    paths.filter(|path| !path.starts_with("/oidc-")).collect()
}

/// Returns queries for a route, including invalid ones and ones that ask about the neighbour.
fn queries_for(route: &str, line_ids: &[String]) -> Vec<String> {
    let formats = [
        "json",
        "csv",
        "html",
        "table",
        "parquet",
        "focus",
        "focus-parquet",
        "journal",
        "csv&by=parent",
        "table&by=cost-centre",
    ];
    let window = "window=2025-10-01T00:00:00Z,2025-11-01T00:00:00Z";

    let mut queries: Vec<String> = match route {
        "/api/v1/statements/{month}" => formats.map(|format| format!("format={format}")).into(),
        "/api/v1/usage" => ["tenant,workload,gpu_uuid,user", "", "charge&filter=tenant=zebra"]
            .map(|by| format!("month=2025-10&by={by}"))
            .into(),
        "/api/v1/goodput" => vec!["month=2025-10".into(), "month=2025-10&by=workload".into()],
        "/api/v1/findings" | "/api/v1/control" => vec!["since=2025-01-01".into()],
        "/line" => line_ids.iter().map(|id| format!("month=2025-10&line={id}")).collect(),
        _ if route.starts_with("/allocation") => {
            ["tenant&includeIdle=true", "cluster&shareIdle=true", "user&filter=tenant:%22zebra%22"]
                .map(|aggregate| format!("{window}&aggregate={aggregate}"))
                .into()
        }
        _ if route.starts_with("/api/") => vec![],
        _ => ["10", "11", "10&day=5", "10&tenant=vision"].map(|month| format!("month=2025-{month}")).into(),
    };
    queries.extend(["", "tenant=zebra", "month=zebra", "zebra=1"].map(String::from));
    queries
}

/// Returns the URLs to try, each with the route that it belongs to.
fn probing_urls(server: &TestServer) -> Vec<(&'static str, String)> {
    let line_ids = line_ids(server);
    let mut urls = Vec::new();
    for route in read_routes() {
        let paths: BTreeSet<String> = line_ids.iter().map(|id| fill_path(route, id)).collect();
        for path in paths {
            for query in queries_for(route, &line_ids) {
                urls.push((route, format!("{path}?{query}")));
            }
        }
    }
    urls.push(("", "/api/v1/statements/2025-11".into()));
    urls
}

#[test]
fn no_answer_or_error_tells_a_tenant_anything_of_a_neighbour_or_of_the_fleets_totals() {
    let server = neighbours();
    let mut seen_by_viewer = BTreeSet::new();
    let mut exercised_routes = BTreeSet::new();

    for (route, url) in probing_urls(&server) {
        // Each request has new tokens, so that none reaches its rate limit.
        let tenant = server.tenant_token("research");
        let viewer = server.role_token(Role::Viewer);

        let response = server.get(&tenant, &url);
        let leaked = secrets_in(&response);
        assert!(response.status < 500 && leaked.is_empty(), "{url} has {leaked:?}: {response:?}");

        let is_rightly_forbidden = response.status == 403 && !allowed_callers("GET", route).contains("tenant");
        if response.status == 200 || is_rightly_forbidden {
            exercised_routes.insert(route);
        }
        if seen_by_viewer.len() < SECRETS.len() {
            seen_by_viewer.extend(secrets_in(&server.get(&viewer, &url)));
        }
    }

    assert_eq!(seen_by_viewer, SECRETS.into(), "a viewer must see every secret, or the test proves nothing");
    let mut missed_routes = read_routes();
    missed_routes.retain(|route| !exercised_routes.contains(route));
    assert!(missed_routes.is_empty(), "{missed_routes:?}");
}

#[test]
fn a_tenant_sees_its_own_and_its_descendants_but_not_its_parent_and_cannot_tell_who_exists() {
    let server = neighbours();
    let child = server.tenant_token("vision");
    let parent = server.tenant_token("research");
    for token in [&child, &parent] {
        let statement = server.get(token, "/api/v1/statements/2025-10").json();
        assert_eq!(statement["gpu_hours"], "2.000000");
        assert_eq!(statement.get("fleet"), None);
    }

    let findings = server.get(&child, "/api/v1/findings").json();
    let slowdowns: Vec<_> = findings
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| (finding["kind"].as_str().unwrap(), finding["slowdown"].as_f64()))
        .collect();
    assert_eq!(slowdowns.len(), 4, "{slowdowns:?}");
    assert!(slowdowns.contains(&("contention", Some(1.5))), "{slowdowns:?}");
    assert!(slowdowns.contains(&("contention", None)), "{slowdowns:?}");
    assert_eq!(server.get(&child, "/api/v1/control").json()["actions"][0]["action"]["to_percent"], 60);

    let errors =
        ["research", "zebra", "nobody"].map(|tenant| server.get(&child, &format!("/api/v1/usage?tenant={tenant}")));
    assert!(errors.iter().all(|error| error.status == 403 && error.text == errors[0].text));

    let neighbours_line = line_ids(&server).pop().unwrap();
    let errors =
        [&neighbours_line, "L00"].map(|id| server.get(&child, &format!("/api/v1/statements/2025-10/lines/{id}")));
    assert!(errors.iter().all(|error| error.status == 404 && error.text == errors[0].text));
}

#[test]
fn a_tenant_counts_the_measured_episodes_that_it_caused_as_well_as_those_that_slowed_it() {
    let server = neighbours();
    let page = server.get(&server.tenant_token("vision"), "/contention?month=2025-10").text;
    assert!(page.contains("<strong>2</strong><small>2 with harm that was measured"), "{page}");
}

#[test]
fn a_statement_that_is_narrowed_to_a_tenant_holds_nothing_else_for_a_page_to_draw() {
    let server = neighbours();
    let mut statement = statement(&server.ledger, "2025-10", &neighbours_config());
    let has_secrets = |statement: &gpuledger_billing::Statement| {
        let text = json!(statement).to_string();
        ["zebra", "5.55", "14.95"].map(|secret| text.contains(secret))
    };
    assert_eq!(has_secrets(&statement), [true; 3]);

    statement.narrow_to("research");
    assert_eq!(has_secrets(&statement), [false; 3]);
    assert_eq!(statement.fleet.all.gpus, 0);
    assert_eq!(statement.gpu_hours.to_string(), "2.000000");
}

#[test]
fn a_parent_sees_a_child_only_in_the_months_in_which_it_was_billed_for_it() {
    let ledger =
        ledger_with(["2025-10-05 10:00", "2025-11-05 10:00"].map(|start| exclusive("H100#1", "vision", start, 60)));
    close(&ledger, "2025-10", &neighbours_config());
    let server = TestServer::start(ledger, &neighbours_config().replace("parent = 'research'", "parent = 'zebra'"));

    let months_seen_by = |parent: &str| {
        let token = server.tenant_token(parent);
        ["2025-10", "2025-11"].map(|month| {
            let paths = [format!("/api/v1/statements/{month}"), format!("/api/v1/usage?month={month}")];
            paths.map(|path| server.get(&token, &path).json().to_string().contains("vision"))
        })
    };
    assert_eq!(months_seen_by("research"), [[true; 2], [false; 2]]);
    assert_eq!(months_seen_by("zebra"), [[false; 2], [true; 2]]);
}
