//! Where a person's groups are read from, and what they let that person see.

use super::super::fixtures::secrets_in;
use super::*;

#[test]
fn groups_give_what_the_configuration_maps_them_to_and_nothing_else() {
    let site = Site::start("");
    for (groups, expected) in [
        (&["staff", "gpu-zebra"][..], Some("zebra")),
        (&["cv"], Some("vision")),
        (&["gpu-research"], Some("vision")),
        (&["gpu-zebra", "Finance, Central"], Some("vision zebra")),
        (&["gpu-nobody", "gpu-", "gpu-{tenant}", "GPU-ZEBRA", "gpu-zebra-alumni", "zebra", "Finance", "admin"], None),
        (&[], None),
    ] {
        let (mut browser, response) = site.sign_in(in_groups(groups));
        assert_eq!(browser.visible_tenants().as_deref(), expected, "{groups:?}");
        if expected.is_none() {
            response.assert_error(403, "Your organisation knows you as lead@example.org");
        }
    }

    let hostile = json!({"email": "<img src=x>", "groups": ["<script>"]});
    let (_, page) = site.sign_in(Behaviour { id_token: hostile, ..Behaviour::default() });
    assert!(page.text.contains("&lt;img src=x&gt;") && page.text.contains("&lt;script&gt;"), "{page:?}");
    site.sign_in(Behaviour::default()).1.assert_error(403, "named no group");
}

#[test]
fn groups_are_found_in_the_id_token_or_userinfo_as_a_list_a_string_or_a_nested_claim() {
    let outcome = |site: &Site, id_token: Value, user_info: Value| {
        let (mut browser, response) = site.sign_in(Behaviour { id_token, user_info, ..Behaviour::default() });
        browser.visible_tenants().unwrap_or_else(|| response.status.to_string())
    };

    let site = Site::start("");
    assert_eq!(outcome(&site, json!({"groups": "Finance, Central"}), json!({})), "vision zebra");
    assert_eq!(outcome(&site, json!({"groups": ["cv"]}), json!({"groups": ["gpu-zebra"]})), "vision");
    assert!(!site.provider.state().requests.contains(&"/userinfo".to_owned()));
    assert_eq!(outcome(&site, json!({}), json!({"groups": ["gpu-zebra"]})), "zebra");
    assert_eq!(outcome(&site, json!({}), json!({"sub": "u-2", "groups": ["gpu-zebra"]})), "401");
    assert_eq!(outcome(&site, json!({"groups": {"cv": true}}), json!({})), "502");

    let site = Site::start("groups_claim = 'resource_access.ledger.example.org.roles'");
    let roles = json!({"ledger": {"roles": ["gpu-zebra"]}, "ledger.example.org": {"roles": ["cv"]}});
    assert_eq!(outcome(&site, json!({"resource_access": roles, "groups": ["gpu-zebra"]}), json!({})), "vision");

    let site = Site::start("groups_claim = 'email'");
    assert_eq!(outcome(&site, json!({"email": "cv", "email_verified": true}), json!({})), "vision");
    assert_eq!(outcome(&site, json!({"email": "cv", "email_verified": false}), json!({"email": "cv"})), "403");
}

#[test]
fn a_standard_claim_may_come_as_text() {
    let site = Site::start("groups_claim = 'email'");
    for (is_verified, expected) in [("true", 303), ("false", 403)] {
        let id_token = json!({"email": "cv", "email_verified": is_verified, "updated_at": "2025-10-05T10:00:00.000Z"});
        let (_, response) = site.sign_in(Behaviour { id_token, ..Behaviour::default() });
        assert_eq!(response.status, expected, "{is_verified}");
    }
}

#[test]
fn a_person_whose_groups_are_left_out_is_told_why() {
    let overage = json!({"_claim_names": {"groups": "src1"}});
    let (_, page) = Site::start("").sign_in(Behaviour { id_token: overage, ..Behaviour::default() });
    page.assert_error(403, "you are in too many groups");

    let (_, page) = Site::start("groups_claim = 'email'").sign_in(Behaviour::default());
    page.assert_error(403, "does not say that your address is verified");
}

#[test]
fn a_person_sees_what_their_tenants_token_sees_and_no_person_changes_anything() {
    let site = Site::start("");
    let (mut member, _) = site.sign_in(in_groups(&["gpu-vision"]));
    let (mut viewer, _) = site.sign_in(in_groups(&["Finance, Central"]));

    let views = ["", "tenants", "contention", "findings", "nodes", "api/v1/usage"];
    let others = ["api/v1/statements/2025-10", "api/v1/findings", "api/v1/control?since=2025-01-01"];
    for url in views.map(|view| format!("{view}?month=2025-10")).into_iter().chain(others.map(String::from)) {
        let response = member.get(&url);
        assert_eq!(response.status, if url.starts_with("nodes") { 403 } else { 200 }, "{url}");
        assert_eq!(secrets_in(&response), [""; 0], "{url}");
    }
    assert_eq!(member.get("api/v1/findings").json().as_array().unwrap().len(), 4);
    assert!(secrets_in(&viewer.get("api/v1/findings")).contains(&"zebra"));
    assert_eq!(member.get("tenant?tenant=zebra").status, 403);
    assert_eq!(member.get("?as=zebra").status, 200);
    assert_eq!(member.visible_tenants().unwrap(), "vision");

    for (method, path) in
        [("DELETE", "api/v1/control/pause"), ("POST", "api/v1/tokens"), ("GET", "api/v1/control/pause")]
    {
        assert_eq!([&mut member, &mut viewer].map(|browser| browser.send(method, path, &[]).status), [403, 403]);
    }
}

#[test]
fn a_person_in_several_teams_switches_between_them_by_the_menu_or_by_a_link() {
    let site = Site::start("");
    let (mut browser, _) = site.sign_in(in_groups(&["gpu-zebra", "gpu-vision", "gpu-research"]));
    let page = browser.get("?month=2025-10").text;
    assert!(page.contains("<span>research</span>") && page.contains("month=2025-10&amp;as=zebra"), "{page}");

    for (url, current, visible) in [
        ("tenant?month=2025-10&tenant=vision", "research", "vision"),
        ("?month=2025-10&as=zebra", "zebra", "zebra"),
        ("tenants?month=2025-10", "zebra", "zebra"),
        ("tenant?month=2025-10&tenant=vision", "vision", "vision"),
        ("?month=2025-10&as=nobody", "vision", "vision"),
    ] {
        let page = browser.get(url);
        assert!(page.status == 200 && page.text.contains(&format!("<span>{current}</span>")), "{url}: {page:?}");
        assert_eq!(browser.visible_tenants().unwrap(), visible, "{url}");
    }
}

#[test]
fn a_link_to_a_team_that_has_moved_switches_to_the_department_that_it_was_in_that_month() {
    let Site { provider, secret_file, .. } = Site::start("");
    provider.behave(in_groups(&["gpu-product", "gpu-research"]));
    let moved = "[[parent]]\ntenant = 'speech'\nparent = 'product'\nfrom = 2025-10-16\n";
    let settings = format!("client_secret_file = {:?}\n{ACCESS}", secret_file.path());
    let config = tenant("speech", "parent = 'research'") + moved + &oidc_table(&provider.issuer, &settings);
    let server = TestServer::start(Ledger::in_memory().unwrap(), &config);
    let mut browser = Browser::new(&server.address);
    browser.sign_in();

    for (month, current) in
        [("2025-09", "research"), ("2025-10", "research"), ("2025-11", "product"), ("2025-10", "product")]
    {
        let page = browser.get(&format!("tenants?month={month}&tenant=speech"));
        assert!(page.text.contains(&format!("<span>{current}</span>")), "{month}: {page:?}");
    }
}

#[test]
fn a_mistake_in_the_table_is_named_with_its_line() {
    let table = |more: &str| oidc_table("https://login.example.org", more);
    let entry = |keys: &str| table(&format!("[[oidc.access]]\n{keys}"));
    for (text, line, cause) in [
        (oidc_table("http://login.example.org", ""), 3, "needs https://"),
        (oidc_table("http://localhost.example.org", ""), 3, "needs https://"),
        (oidc_table("http://127.0.0.1:80@example.org", ""), 3, "no password"),
        (oidc_table("https://example.org/.well-known/openid-configuration", ""), 3, "without /.well-known"),
        (table("").replace("https://gpu", "http://gpu"), 5, "needs https://"),
        ("[oidc]\nclient_id = 'a'".into(), 1, "`issuer`"),
        (table("client_secret = 'hunter2'"), 6, "client_secret_file"),
        (table("client_secret_file = 'a'\nclient_secret_env = 'A'"), 7, "not both"),
        (table("scopes = ['profile groups']"), 6, "one word"),
        (table("session = '60days'"), 6, "not between"),
        (entry("group = 'staff'"), 6, "needs a tenant"),
        (entry("group = 'ops'\nrole = 'admin'"), 6, "only reads"),
        (entry("group = 'ops'\nrole = 'node'"), 6, "\"tenant\" or \"viewer\""),
        (entry("group = 'gpu-{tenant}'\nrole = 'viewer'"), 6, "sees every tenant"),
        (entry("group = 'gpu-{tenant}'\ntenant = 'a'"), 6, "takes the place"),
        (entry("group = 'gpu-{team}'"), 6, "{tenant} once"),
        (entry("group = '*'\nrole = 'viewer'"), 6, "exact name"),
    ] {
        let error = Config::parse(&text).unwrap_err();
        let message = error.to_string();
        assert!(error.line == line && message.contains(cause) && !message.contains("hunter2"), "{text}: {message}");
    }

    let allows = |issuer, url| Config::parse(&oidc_table(issuer, "")).unwrap().oidc.unwrap().allows_endpoint(url);
    assert!(allows("http://[::1]:8080", "http://localhost:8080/token"));
    assert!(!allows("http://[::1]:8080", "http://example.org/token"));
    assert!(!allows("https://example.org", "http://localhost:8080/token"));
}
