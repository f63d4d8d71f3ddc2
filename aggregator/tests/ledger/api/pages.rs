//! The web page's sign-in, and the text of its views. The second suite also checks the views in Chromium.

use super::fixtures::{PODS_CONFIG, neighbours, pod, pods};
use super::*;

#[test]
fn a_browser_signs_in_with_a_token_only_reads_and_loses_access_on_signing_out_or_revocation() {
    let server = neighbours();
    let admin = server.role_token(Role::Admin);
    let node = server.role_token(Role::Node);
    let sign_in = |token: &str, site| {
        server.send("POST", "/login", &[("sec-fetch-site", site)], format!("token={token}").as_bytes())
    };
    server.get(NO_TOKEN, "/tenants").assert_error(401, "<form class=\"sign-in\"");
    sign_in(&node, "same-origin").assert_error(401, "reads nothing");
    sign_in(&admin, "cross-site").assert_error(401, "another site");

    let start_session = || {
        let cookie = sign_in(&admin, "same-origin").headers["set-cookie"].to_str().unwrap().to_owned();
        assert!(cookie.contains("HttpOnly") && !cookie.contains(&admin), "{cookie}");
        cookie.split(';').next().unwrap().to_owned()
    };
    let first = start_session();
    let second = start_session();

    let send = |cookie: &str, method, path| server.send(method, path, &[("cookie", cookie)], b"");
    assert!(send(&first, "GET", "/tenants?month=2025-10").text.contains("zebra"));
    send(&first, "DELETE", "/api/v1/control/pause").assert_error(403, "a browser only reads");
    assert_eq!(send(&first, "POST", "/logout").status, 303);
    assert_eq!([&first, &second].map(|cookie| send(cookie, "GET", "/downloads").status), [401, 200]);

    server.ledger.revoke_token(&server.token_id(&admin), LATER).unwrap();
    send(&second, "GET", "/").assert_error(401, "revoked");
}

#[test]
fn a_download_is_the_file_that_the_command_writes() {
    let server = pods();
    let response = server.get(NO_TOKEN, "/api/v1/statements/2025-10?format=csv");
    assert_eq!(response.headers["content-disposition"], "attachment; filename=\"statement-2025-10.csv\"");
    assert_eq!(response.text.into_bytes(), csv_of(&statement(&server.ledger, "2025-10", PODS_CONFIG)));
    let focus = server.get(NO_TOKEN, "/api/v1/statements/2025-10?format=focus");
    assert_eq!(focus.headers["gpuledger-unpriced-lines-left-out"], "1");
}

#[test]
fn the_views_lead_from_a_tenant_to_its_lines_and_their_workloads() {
    let server = pods();
    let follow = |page: &str, path: &str| {
        let link = page.split(&format!("href=\"{path}?")).nth(1).unwrap().split('"').next().unwrap();
        server.get(NO_TOKEN, &format!("/{path}?{}", link.replace("&amp;", "&"))).text
    };
    let overview = server.get(NO_TOKEN, "/?month=2025-10").text;
    assert!(overview.contains("16.00 USD") && overview.contains("3.00 GPU-hours have no price"), "{overview}");
    let tenant = follow(&overview, "tenant");
    let line = follow(&tenant, "line");
    assert!(
        tenant.contains("<h1>vision</h1>")
            && [&tenant, &line].iter().all(|page| page.contains("v1/a") && page.contains(">12.00<"))
    );
    assert!(line.contains("2025-10-31 21:00 for 3.0 h"), "{line}");
}

#[test]
fn a_closed_months_page_stays_as_it_was_closed_and_links_to_its_corrections() {
    let server = pods();
    let config = format!("{PODS_CONFIG}[[rate]]\nper_gpu_hour = 1");
    close(&server.ledger, "2025-10", &config);
    let page = |tenant: &str| server.get(NO_TOKEN, &format!("/tenant?month=2025-10&tenant={tenant}")).text;
    let workloads = |page: &str| page.split("<h2>Workloads</h2>").nth(1).unwrap().to_owned();
    let before = ["vision", "speech"].map(page);
    assert!(!before[0].contains("Corrections on later"));

    deliver_late(&server.ledger, [pod("H100#2", "v1", "late", "2025-10-20 00:00", 30)]);
    let reassignment = gpuledger::ledger::ReassignCommand {
        month: "2025-10".parse().unwrap(),
        workload: "v2/b".into(),
        cluster: None,
        from: None,
        to: "speech".into(),
        reason: "a mistake".into(),
    };
    server.ledger.reassign(&reassignment, &Config::parse(&config).unwrap(), LATER).unwrap().unwrap();

    let after = ["vision", "speech"].map(page);
    assert_eq!(after.each_ref().map(|page| workloads(page)), before.each_ref().map(|page| workloads(page)));
    assert!(after[0].contains("late usage, 2.00 USD") && after[0].contains("reassigned, -4.00 USD"), "{}", after[0]);
    assert!(after[1].contains("reassigned, 4.00 USD") && !after[1].contains("vision"), "{}", after[1]);
    let follow = |page: &str, start: &str| {
        let rest = page.split(&format!("href=\"{start}")).nth(1).unwrap().split('"').next().unwrap();
        server.get(NO_TOKEN, &format!("/{start}{}", rest.replace("&amp;", "&"))).text
    };
    assert!(follow(&after[0], "line?month=2025-11").contains("v1/late"));
    assert!(follow(&after[0], "line?month=2025-10").contains("line?month=2025-11"));
}
