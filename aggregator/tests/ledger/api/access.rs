//! Every route, with no token and with each role's.

use std::collections::BTreeSet;

use gpuledger::ledger::{Arrival, CreditOrder};
use gpuledger::server::api::table::ROUTES;
use gpuledger_model::finding::contention::{Evidence, Harm, Resource, Seat};
use gpuledger_model::finding::control::Action;
use gpuledger_model::finding::{Finding, Kind, Place};
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::{Holder, Sharing, Slice};
use gpuledger_model::wire;
use gpuledger_model::wire::delivery::CONTENT_TYPE;
use gpuledger_model::wire::report::NodeReport;

use super::*;
use crate::fleet::control::throttle;

/// The neighbour's name, hours and cost, how much it was slowed, its cap, its GPU, and the fleet's idle and billed hours.
const SECRETS: [&str; 8] = ["zebra", "12.95", "38.85", "7.77", "to 37%", "#other", "5.55", "14.95"];

fn config() -> String {
    let tenants = [tenant("research", ""), tenant("vision", "parent = 'research'"), tenant("zebra", "budget = 1")];
    format!("{LENIENT}idle = 'proportional'\n{}{}", flat_rate("3"), tenants.concat())
}

fn findings() -> Vec<Finding> {
    let (start, place) =
        (at("2025-10-05 10:30"), Place { cluster: Some("east"), node: Some("n1"), gpu_uuid: Some("H100#shared") });
    let both = |kind: Kind, summary: String| Finding {
        tenants: ["vision".into(), "zebra".into()].into(),
        ..Finding::new(kind, place, &summary.clone(), summary, start).with("neighbour", "zebra")
    };
    let slowed = |victim: &str, aggressor: &str, slowdown: f64| Finding {
        workload: Some(format!("pod {victim}/a")),
        harm: Some(Harm {
            victim: victim.into(),
            aggressor: Some(aggressor.into()),
            aggressor_workload: Some(format!("pod {aggressor}/b")),
            resource: Resource::Sm,
            evidence: Evidence::Measured,
            slowdown: Some(slowdown),
            lost_gpu_hours: Some(slowdown),
            lost_cost: None,
            currency: None,
            seat: Seat { model: "H100".into(), slice: Slice::whole(), sharing: Sharing::Mps },
        }),
        ..both(Kind::Contention, format!("{aggressor} slows {victim} {slowdown}×"))
    };
    let capped = |tenant: &str, victim: &str, to_percent: u32, slowdown: f64| {
        let own = *throttle(tenant, start, false).action.unwrap();
        let action = Action { victim: Some(victim.into()), to_percent, slowdown_before: Some(slowdown), ..own };
        Finding { action: Some(action.clone().into()), ..both(Kind::Throttle, action.summary()) }
    };
    vec![
        slowed("vision", "zebra", 1.5),
        slowed("zebra", "vision", 7.77),
        capped("vision", "zebra", 60, 7.77),
        capped("zebra", "vision", 37, 1.5),
        both(Kind::SharedDevice, "vision and zebra share a GPU".into()),
    ]
}

/// A closed October, and a November with a correction for the neighbour.
pub fn neighbours() -> Served {
    let store = ledger([
        active(exclusive("H100#own", "vision", "2025-10-05 10:00", 120), 0.5),
        active(exclusive("H100#other", "zebra", "2025-10-05 10:00", 777), 0.25),
        unheld("H100#spare", Holder::Idle, "2025-10-05 10:00", 333),
    ]);
    let report = NodeReport { at: at("2025-10-06 00:00"), findings: findings(), ..crate::fleet::report("n1", 0) };
    let mut reported = parcel(2, 1, []);
    reported.body = wire::encode(&origin(), &[], Some(&report)).unwrap();
    store.ingest(&[Arrival::open(reported, LATER).unwrap()], report.at).unwrap();
    try_close(&store, "2025-10", &config(), Some("zebra disputes it"));
    let (month, [tenant, amount, reason]) = ("2025-10".parse().unwrap(), ["zebra", "1", "for zebra"].map(String::from));
    store
        .credit(&CreditOrder { month, tenant, line: None, amount, reason }, &Config::parse(&config()).unwrap(), LATER)
        .unwrap();
    store.set_pause(Some("zebra asked"), report.at).unwrap();
    Served::start(store, &config())
}

/// Who may ask, written apart from the table of routes.
fn allowed(method: &str, path: &str) -> &'static str {
    match (method, path) {
        (_, "/health") => "none wrong revoked expired node tenant viewer admin",
        // Its token is in the form, which is empty here.
        (_, "/login") => "",
        (_, "/metrics" | "/nodes" | "/api/v1/nodes" | "/api/v1/amendments" | "/api/v1/audit") => "viewer admin",
        ("GET", "/api/v1/tokens") => "viewer admin",
        ("GET", _) | (_, "/logout") => "tenant viewer admin",
        _ if path.starts_with("/api/v1/batches/") => "node admin",
        _ => "admin",
    }
}

fn line_ids(served: &Served) -> Vec<String> {
    statement(&served.store, "2025-10", &config())
        .tenants
        .into_iter()
        .flat_map(|own| own.lines)
        .map(|own| own.id)
        .collect()
}

fn filled(path: &str, line: &str) -> String {
    let path = path.replace("{month}", "2025-10").replace("{line}", line).replace("{id}", "none");
    path.replace("{spool}", &uuid::Uuid::nil().to_string()).replace("{sequence}", "1")
}

fn secrets_in(answer: &Answer) -> Vec<&'static str> {
    // Positions on a page's charts are numbers too, of the caller's own figures.
    let text: String = answer
        .text
        .split("style=\"")
        .map(|own| own.split_once('"').filter(|own| own.0.ends_with('%')).map_or(own, |own| own.1))
        .collect();
    let all = format!("{:?} {text}", answer.headers);
    SECRETS.into_iter().filter(|own| all.contains(own)).collect()
}

#[test]
fn every_route_admits_exactly_the_roles_that_it_is_for() {
    let served = neighbours();
    let revoked = served.token(Grant::of(Role::Admin));
    served.store.revoke_token(&served.store.tokens().find(&revoked).unwrap().id, LATER).unwrap();
    let expired = Secret::random().unwrap();
    let order = TokenOrder {
        grant: Grant::of(Role::Admin),
        sha256: expired.sha256(),
        expires: Some(at("2025-01-02 00:00")),
        replace: false,
    };
    served.store.issue_token(&order, at("2025-01-01 00:00")).unwrap();
    let [node, viewer, admin] = [Role::Node, Role::Viewer, Role::Admin].map(|role| served.token(Grant::of(role)));
    let callers = [
        ("none", String::new()),
        ("wrong", "gpl_wrong".into()),
        ("revoked", revoked),
        ("expired", expired.reveal()),
        ("node", node),
        ("tenant", served.tenant_token("vision")),
        ("viewer", viewer),
        ("admin", admin),
    ];
    let line = line_ids(&served).remove(0);
    for route in ROUTES {
        let (method, path) = (route.method.as_str(), filled(route.path, &line));
        for (index, (name, token)) in callers.iter().enumerate() {
            // Strangers share one allowance, which this many routes could use up.
            let ask = || served.order(token, method, &path, Value::Null);
            let answer = std::iter::repeat_with(ask).find(|own| own.status != 429).unwrap();
            let expected = match allowed(method, route.path).split(' ').any(|own| own == *name) {
                true => vec![200, 303, 400, 404, 415],
                false if index < 4 || path == "/login" => vec![401],
                false => vec![403],
            };
            assert!(expected.contains(&answer.status), "{name} {method} {path}: {answer:?}");
            assert!(index > 5 || secrets_in(&answer).is_empty(), "{name} {method} {path}: {answer:?}");
        }
    }
    let [stranger, tenant] = [0, 5].map(|own| &callers[own].1);
    assert_eq!([stranger, tenant].map(|own| served.get(own, "/api/v1/else").status), [401, 404]);
    assert_eq!(served.order(tenant, "PATCH", "/api/v1/usage", json!({})).status, 405);
    let changes = served.store.audit(Timestamp(0)).unwrap();
    assert!(
        !changes.is_empty()
            && changes.iter().all(|own| own.actor.contains(&served.store.tokens().find(&callers[7].1).unwrap().id))
    );
}

/// Ways to ask each route that reads, the nosy and the faulty among them.
fn questions(served: &Served) -> Vec<(&'static str, String)> {
    let lines = line_ids(served);
    let of_lines: Vec<String> = lines.iter().map(|own| format!("month=2025-10&line={own}")).collect();
    let formats =
        ["json", "csv", "html", "table", "parquet", "focus", "focus-parquet", "csv&by=parent", "table&by=cost-centre"];
    let window = "window=2025-10-01T00:00:00Z,2025-11-01T00:00:00Z";
    let mut all = Vec::new();
    for route in ROUTES.iter().filter(|own| own.method == "GET") {
        let mut queries: Vec<String> = match route.path {
            "/api/v1/statements/{month}" => formats.map(|own| format!("format={own}")).into(),
            "/api/v1/usage" => ["tenant,workload,gpu_uuid,user", "", "charge&filter=tenant=zebra"]
                .map(|own| format!("month=2025-10&by={own}"))
                .into(),
            "/api/v1/goodput" => vec!["month=2025-10".into(), "month=2025-10&by=workload".into()],
            "/api/v1/findings" | "/api/v1/control" => vec!["since=2025-01-01".into()],
            "/line" => of_lines.clone(),
            own if own.starts_with("/allocation") => {
                ["tenant&includeIdle=true", "cluster&shareIdle=true", "user&filter=tenant:%22zebra%22"]
                    .map(|own| format!("{window}&aggregate={own}"))
                    .into()
            }
            own if own.starts_with("/api/") => vec![],
            _ => ["10", "11", "10&day=5", "10&tenant=vision"].map(|own| format!("month=2025-{own}")).into(),
        };
        queries.extend(["", "tenant=zebra", "month=zebra", "zebra=1"].map(String::from));
        let paths: BTreeSet<String> = lines.iter().map(|line| filled(route.path, line)).collect();
        all.extend(
            paths.iter().flat_map(|path| queries.iter().map(move |query| (route.path, format!("{path}?{query}")))),
        );
    }
    all.push(("", "/api/v1/statements/2025-11".into()));
    all
}

#[test]
fn no_answer_or_error_tells_a_tenant_anything_of_a_neighbour_or_of_the_fleets_totals() {
    let served = neighbours();
    let (mut seen_by_viewer, mut answered) = (BTreeSet::new(), BTreeSet::new());
    for (route, question) in questions(&served) {
        // New ones each time keep within the limit on the rate.
        let [tenant, viewer] = [served.tenant_token("research"), served.token(Grant::of(Role::Viewer))];
        let answer = served.get(&tenant, &question);
        assert!(
            answer.status < 500 && secrets_in(&answer).is_empty(),
            "{question} has {:?}: {answer:?}",
            secrets_in(&answer)
        );
        answered.extend(
            (answer.status == 200 || answer.status == 403 && !allowed("GET", route).contains("tenant"))
                .then_some(route),
        );
        if seen_by_viewer.len() < SECRETS.len() {
            seen_by_viewer.extend(secrets_in(&served.get(&viewer, &question)));
        }
    }
    assert_eq!(seen_by_viewer, SECRETS.into(), "each must be there to be found");
    let unanswered: Vec<_> =
        ROUTES.iter().filter(|own| own.method == "GET" && !answered.contains(own.path)).map(|own| own.path).collect();
    assert_eq!(unanswered, [""; 0]);
}

#[test]
fn a_tenant_sees_its_own_and_its_descendants_but_not_its_parent_and_cannot_tell_who_exists() {
    let served = neighbours();
    let [child, parent] = ["vision", "research"].map(|own| served.tenant_token(own));
    for token in [&child, &parent] {
        let statement = served.get(token, "/api/v1/statements/2025-10").json();
        assert_eq!((&statement["gpu_hours"], statement.get("fleet")), (&json!("2.000000"), None));
    }
    let kinds = |path: &str| served.get(&child, path).json();
    let found = kinds("/api/v1/findings");
    let found: Vec<_> =
        found.as_array().unwrap().iter().map(|own| (own["kind"].as_str().unwrap(), own["slowdown"].as_f64())).collect();
    assert!(
        found.len() == 4 && found.contains(&("contention", Some(1.5))) && found.contains(&("contention", None)),
        "{found:?}"
    );
    assert_eq!(kinds("/api/v1/control")["actions"][0]["action"]["to_percent"], 60);
    let refusals =
        ["research", "zebra", "nobody"].map(|own| served.get(&child, &format!("/api/v1/usage?tenant={own}")));
    assert!(refusals.iter().all(|own| own.status == 403 && own.text == refusals[0].text));
    let lines = [line_ids(&served).pop().unwrap(), "L00".into()];
    let refusals = lines.map(|own| served.get(&child, &format!("/api/v1/statements/2025-10/lines/{own}")));
    assert!(refusals.iter().all(|own| own.status == 404 && own.text == refusals[0].text));
}

#[test]
fn a_bound_token_delivers_only_for_its_node_and_cluster() {
    let (served, batch) =
        (Served::start(Ledger::in_memory().unwrap(), ""), parcel(1, 1, [exclusive("T4", "a", "2025-10-01 00:00", 60)]));
    let deliver = |cluster: &str, node: &str| {
        let token =
            served.token(Grant { cluster: Some(cluster.into()), node: Some(node.into()), ..Grant::of(Role::Node) });
        let headers = [("authorization", &*format!("Bearer {token}")), ("content-type", CONTENT_TYPE)];
        (
            served.send("POST", &batch.path_and_query(), &headers, &batch.body).status,
            lines(&served.store, "2025-10", "").len(),
        )
    };
    assert_eq!([deliver("east", "n2"), deliver("west", "n1"), deliver("east", "n1")], [(403, 0), (403, 0), (200, 1)]);
}

#[test]
fn with_no_token_the_servers_user_reads_but_changes_nothing_and_revoking_the_last_does_not_reopen_it() {
    let served = neighbours();
    assert_eq!(served.get("", "/api/v1/statements/2025-10").json()["gpu_hours"], "14.950000");
    served.order("", "POST", "/api/v1/tokens", json!({"role": "admin"})).refused(403, "token create");
    served.send("GET", "/", &[("host", "rebound.example")], b"").refused(403, "localhost");
    let admin = served.token(Grant::of(Role::Admin));
    let id = served.get(&admin, "/api/v1/tokens").json()[0]["id"].take();
    served.order(&admin, "DELETE", &format!("/api/v1/tokens/{}", id.as_str().unwrap()), Value::Null).json();
    served.get(&admin, "/metrics").refused(401, "revoked");
    served.get("", "/metrics").refused(401, "Bearer");
}

#[test]
fn a_tenant_counts_the_measured_episodes_that_it_caused_as_well_as_those_that_slowed_it() {
    let served = neighbours();
    let page = served.get(&served.tenant_token("vision"), "/contention?month=2025-10").text;
    assert!(page.contains("<strong>2</strong><small>2 with harm that was measured"), "{page}");
}

#[test]
fn a_statement_that_is_narrowed_to_a_tenant_holds_nothing_else_for_a_page_to_draw() {
    let served = neighbours();
    let mut statement = statement(&served.store, "2025-10", &config());
    let secrets_of = |statement: &gpuledger_billing::Statement| {
        let text = json!(statement).to_string();
        ["zebra", "5.55", "14.95"].map(|secret| text.contains(secret))
    };
    assert_eq!(secrets_of(&statement), [true; 3]);
    statement.narrow_to("research");
    assert_eq!(secrets_of(&statement), [false; 3]);
    assert_eq!((statement.fleet.all.gpus, statement.gpu_hours.to_string()), (0, "2.000000".to_owned()));
}

#[test]
fn a_parent_sees_a_child_only_in_the_months_in_which_it_was_billed_for_it() {
    let store = ledger(["2025-10-05 10:00", "2025-11-05 10:00"].map(|start| exclusive("H100#1", "vision", start, 60)));
    close(&store, "2025-10", &config());
    let served = Served::start(store, &config().replace("parent = 'research'", "parent = 'zebra'"));
    let months_seen_by = |parent: &str| {
        let token = served.tenant_token(parent);
        ["2025-10", "2025-11"].map(|month| {
            let paths = [format!("/api/v1/statements/{month}"), format!("/api/v1/usage?month={month}")];
            paths.map(|path| served.get(&token, &path).json().to_string().contains("vision"))
        })
    };
    assert_eq!(months_seen_by("research"), [[true; 2], [false; 2]]);
    assert_eq!(months_seen_by("zebra"), [[false; 2], [true; 2]]);
}
