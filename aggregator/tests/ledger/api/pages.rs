//! The web page's sign-in, and what its views say. The second suite looks at them in Chromium.

use super::access::neighbours;
use super::*;

#[test]
fn a_browser_signs_in_with_a_token_only_reads_and_is_out_when_it_leaves_or_the_token_ends() {
    let served = neighbours();
    let [admin, node] = [Role::Admin, Role::Node].map(|role| served.token(Grant::of(role)));
    let sign_in = |token: &str, site| {
        served.send("POST", "/login", &[("sec-fetch-site", site)], format!("token={token}").as_bytes())
    };
    served.get("", "/tenants").refused(401, "<form class=\"sign-in\"");
    sign_in(&node, "same-origin").refused(401, "reads nothing");
    sign_in(&admin, "cross-site").refused(401, "another site");
    let [first, second] = [(); 2].map(|()| {
        let cookie = sign_in(&admin, "same-origin").headers["set-cookie"].to_str().unwrap().to_owned();
        assert!(cookie.contains("HttpOnly") && !cookie.contains(&admin), "{cookie}");
        cookie.split(';').next().unwrap().to_owned()
    });
    let ask = |cookie: &str, method, path| served.send(method, path, &[("cookie", cookie)], b"");
    assert!(ask(&first, "GET", "/tenants?month=2025-10").text.contains("zebra"));
    ask(&first, "DELETE", "/api/v1/control/pause").refused(403, "a browser only reads");
    assert_eq!(ask(&first, "POST", "/logout").status, 303);
    assert_eq!([&first, &second].map(|own| ask(own, "GET", "/downloads").status), [401, 200]);
    served.store.revoke_token(&served.store.tokens().find(&admin).unwrap().id, LATER).unwrap();
    ask(&second, "GET", "/").refused(401, "revoked");
}

#[test]
fn a_download_is_the_file_that_the_command_writes() {
    let served = super::usage::pods();
    let answer = served.get("", "/api/v1/statements/2025-10?format=csv");
    assert_eq!(answer.headers["content-disposition"], "attachment; filename=\"statement-2025-10.csv\"");
    assert_eq!(answer.text.into_bytes(), csv_of(&statement(&served.store, "2025-10", super::usage::CONFIG)));
    let focus = served.get("", "/api/v1/statements/2025-10?format=focus");
    assert_eq!(focus.headers["gpuledger-unpriced-lines-left-out"], "1");
}

#[test]
fn the_views_lead_from_a_tenant_to_its_lines_and_their_workloads() {
    let served = super::usage::pods();
    let follow = |page: &str, path: &str| {
        let link = page.split(&format!("href=\"{path}?")).nth(1).unwrap().split('"').next().unwrap();
        served.get("", &format!("/{path}?{}", link.replace("&amp;", "&"))).text
    };
    let overview = served.get("", "/?month=2025-10").text;
    assert!(overview.contains("16.00 USD") && overview.contains("3.00 GPU-hours have no price"), "{overview}");
    let tenant = follow(&overview, "tenant");
    let line = follow(&tenant, "line");
    assert!(
        tenant.contains("<h1>vision</h1>")
            && [&tenant, &line].iter().all(|own| own.contains("v1/a") && own.contains(">12.00<"))
    );
    assert!(line.contains("2025-10-31 21:00 for 3.0 h"), "{line}");
}

#[test]
fn a_closed_months_page_stays_as_it_was_closed_and_links_to_its_corrections() {
    use super::usage::{CONFIG, pod, pods};
    let served = pods();
    let config = format!("{CONFIG}[[rate]]\nper_gpu_hour = 1");
    close(&served.store, "2025-10", &config);
    let page = |tenant: &str| served.get("", &format!("/tenant?month=2025-10&tenant={tenant}")).text;
    let workloads = |page: &str| page.split("<h2>Workloads</h2>").nth(1).unwrap().to_owned();
    let before = ["vision", "speech"].map(page);
    assert!(!before[0].contains("Corrections on later"));

    deliver_late(&served.store, [pod("H100#2", "v1", "late", "2025-10-20 00:00", 30)]);
    let [workload, to, reason] = ["v2/b", "speech", "a mistake"].map(String::from);
    let month = "2025-10".parse().unwrap();
    let order = gpuledger::ledger::ReassignOrder { month, workload, cluster: None, from: None, to, reason };
    served.store.reassign(&order, &Config::parse(&config).unwrap(), LATER).unwrap().unwrap();

    let after = ["vision", "speech"].map(page);
    assert_eq!(after.each_ref().map(|page| workloads(page)), before.each_ref().map(|page| workloads(page)));
    assert!(after[0].contains("late usage, 2.00 USD") && after[0].contains("reassigned, -4.00 USD"), "{}", after[0]);
    assert!(after[1].contains("reassigned, 4.00 USD") && !after[1].contains("vision"), "{}", after[1]);
    let follow = |page: &str, start: &str| {
        let rest = page.split(&format!("href=\"{start}")).nth(1).unwrap().split('"').next().unwrap();
        served.get("", &format!("/{start}{}", rest.replace("&amp;", "&"))).text
    };
    assert!(follow(&after[0], "line?month=2025-11").contains("v1/late"));
    assert!(follow(&after[0], "line?month=2025-10").contains("line?month=2025-11"));
}
