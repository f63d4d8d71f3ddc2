//! What the server accepts from a provider and from a browser that comes back, and where it sends that browser.

use std::net::TcpListener;

use super::provider::Signature;
use super::*;
use crate::loopback::fields;

fn parameters(url: &str) -> std::collections::HashMap<String, String> {
    fields(url.split_once('?').unwrap().1.as_bytes())
}

#[test]
fn a_sign_in_returns_to_the_link_that_was_opened_and_lasts_until_signing_out() {
    let site = Site::start("scopes = ['openid', 'groups']");
    let mut browser = site.browser();
    let page = browser.get("tenant?month=2025-10&tenant=vision");
    assert_eq!(page.status, 401);
    let link = page.text.split("<a class=\"button\" href=\"").nth(1).unwrap().split('"').next().unwrap();
    assert!(link.starts_with(PUBLIC_URL), "{link}");

    let start = browser.get(link);
    let request = parameters(&location(&start));
    assert_eq!(request["redirect_uri"], "https://gpuledger.example.org/gpus/oidc-callback");
    assert_eq!((request["scope"].as_str(), request.get("prompt")), ("openid groups", None));
    assert_eq!(parameters(&location(&browser.get("oidc-login?another=true")))["prompt"], "login");
    assert_eq!(browser.visible_tenants(), None);

    let callback = location(&browser.get(&location(&start)));
    let end = browser.get(&callback);
    assert_eq!(location(&end), "https://gpuledger.example.org/gpus/tenant?month=2025-10&tenant=vision");
    let cookie = end.headers["set-cookie"].to_str().unwrap();
    assert!(cookie.ends_with("; Max-Age=43200; HttpOnly; SameSite=Lax; Secure"), "{cookie}");
    let page = browser.get(&location(&end)).text;
    assert!(page.contains("<h1>vision</h1>") && page.contains("Signed in as lead@example.org"), "{page}");

    let mut copy = browser.clone();
    assert_eq!(browser.send("POST", "logout", &[]).status, 303);
    assert_eq!(copy.visible_tenants(), None);
}

#[test]
fn the_return_address_is_always_one_of_the_views() {
    let site = Site::start("");
    let token = site.server.role_token(Role::Viewer);
    for (next, expected) in [
        ("nodes", "nodes"),
        ("?month=2025-10", "?month=2025-10"),
        ("tenants?q=a\r\nb: c#d", "tenants?q=a%0D%0Ab%3A+c%23d"),
        (&format!("tenants?q={}", "a".repeat(2_000)), "tenants"),
        ("https://other.example/", ""),
        ("//other.example", ""),
        ("/\\other.example", ""),
        ("../other", ""),
        ("tenant/../../other", ""),
        ("logout", ""),
        ("oidc-login", ""),
        ("api/v1/tokens", ""),
    ] {
        let query = form_urlencoded::Serializer::new(String::new()).append_pair("next", next).finish();
        let mut browser = site.browser();
        let callback = browser.visit_provider(&format!("oidc-login?{query}"));
        assert_eq!(location(&browser.get(&callback)), format!("{PUBLIC_URL}{expected}"), "{next}");

        let with_token = site.server.send("POST", &format!("/login?{query}"), &[], format!("token={token}").as_bytes());
        assert_eq!(location(&with_token), format!("./{expected}"), "{next}");
    }
}

#[test]
fn an_id_token_that_fails_any_check_signs_nobody_in() {
    let site = Site::start("");
    let outcome = |changes: &Value, signature| {
        let mut id_token = changes.clone();
        id_token["groups"] = json!(["gpu-vision"]);
        let (mut browser, response) = site.sign_in(Behaviour { id_token, signature, ..Behaviour::default() });
        (response.status, browser.visible_tenants())
    };

    for changes in [json!({}), json!({"aud": [CLIENT_ID, "other"], "azp": CLIENT_ID})] {
        assert_eq!(outcome(&changes, Signature::Valid), (303, Some("vision".into())), "{changes}");
    }
    for changes in [
        json!({"nonce": "other"}),
        json!({"nonce": null}),
        json!({"aud": "other"}),
        json!({"aud": "other", "azp": CLIENT_ID}),
        json!({"aud": [CLIENT_ID, "other"]}),
        json!({"azp": "other"}),
        json!({"iss": format!("{}/other", site.provider.issuer)}),
        json!({"exp": 1_700_000_000}),
    ] {
        assert_eq!(outcome(&changes, Signature::Valid), (401, None), "{changes}");
    }
    for signature in [Signature::OtherKey, Signature::Absent, Signature::PublicKeyAsSecret] {
        assert_eq!(outcome(&json!({}), signature), (401, None), "{signature:?}");
    }
}

#[test]
fn a_code_works_once_and_only_with_its_own_state_in_the_browser_that_asked_for_it() {
    let site = Site::start("");
    let mut browser = site.browser();
    let mut other = site.browser();
    let [first_tab, second_tab, third_tab] = [(); 3].map(|()| browser.visit_provider("oidc-login"));
    let others_callback = other.visit_provider("oidc-login");
    let code_of = |callback: &str| parameters(callback)["code"].clone();

    site.browser().get(&first_tab).assert_error(401, "another browser");
    other.get(&first_tab).assert_error(401, "another browser");
    browser.get(&first_tab.replace("state=", "state=AAAA")).assert_error(401, "another browser");
    browser.get(&first_tab.replace("state=", "other=")).assert_error(401, "another browser");
    browser.get(&format!("{first_tab}&iss=other")).assert_error(401, "did not confirm");
    browser.get(&first_tab.replace("code=", "error=access_denied&other=")).assert_error(401, "did not confirm");
    assert!(!site.provider.state().requests.contains(&"/token".to_owned()));

    // PKCE stops a stolen code that comes with the thief's own state.
    let stolen = others_callback.replace(&code_of(&others_callback), &code_of(&third_tab));
    other.get(&stolen).assert_error(401, "did not confirm");
    assert_eq!([other.visible_tenants(), browser.visible_tenants()], [None, None]);

    let mut replaying = browser.clone();
    assert_eq!([&first_tab, &second_tab].map(|callback| browser.get(callback).status), [303, 303]);
    replaying.get(&first_tab).assert_error(401, "did not confirm");
    assert_eq!([replaying.visible_tenants(), browser.visible_tenants()], [None, Some("vision".into())]);
}

#[test]
fn a_rotated_key_and_a_renewed_secret_work_at_once() {
    let site = Site::start("");
    assert_eq!(site.browser().sign_in().status, 303);
    site.provider.rotate_key();
    assert_eq!(site.browser().sign_in().status, 303);

    std::fs::write(&site.secret_file, "another").unwrap();
    site.browser().sign_in().assert_error(502, "cannot be used now");
    std::fs::write(&site.secret_file, CLIENT_SECRET).unwrap();
    assert_eq!(site.browser().sign_in().status, 303);
}

#[test]
fn the_client_authenticates_in_the_way_that_the_provider_lists() {
    let taking = |method: &str| Behaviour {
        metadata: json!({"token_endpoint_auth_methods_supported": [method]}),
        ..in_groups(&["cv"])
    };
    assert_eq!(Site::start("").sign_in(taking("client_secret_post")).1.status, 303);

    let provider = Provider::start();
    provider.behave(taking("none"));
    let public_client = TestServer::start(Ledger::in_memory().unwrap(), &oidc_table(&provider.issuer, ACCESS));
    assert_eq!(Browser::new(&public_client.address).sign_in().status, 303);
}

#[test]
fn a_provider_that_fails_redirects_or_says_too_much_is_not_used_and_is_tried_again() {
    const DISCOVERY: &str = "/.well-known/openid-configuration";
    let site = Site::start("");
    let broken = |path, status| Behaviour { broken: Some((path, status, "{}".into())), ..Behaviour::default() };
    let with_metadata = |metadata| Behaviour { metadata, ..Behaviour::default() };
    // This is the stand-in's own address, in a spelling that does not count as loopback.
    let insecure = site.provider.issuer.replace("127.0.0.1", "user@127.0.0.1");

    for behaviour in [
        broken(DISCOVERY, 503),
        broken(DISCOVERY, 307),
        broken(DISCOVERY, 200),
        with_metadata(json!({"issuer": format!("{}/other", site.provider.issuer)})),
        with_metadata(json!({"padding": "x".repeat(1 << 20)})),
        with_metadata(json!({"jwks_uri": format!("{insecure}/keys")})),
        with_metadata(json!({"authorization_endpoint": format!("{insecure}/authorize")})),
    ] {
        site.provider.behave(behaviour);
        site.browser().get("oidc-login").assert_error(502, "Sign in with a token");
    }
    site.provider.behave(Behaviour::default());
    assert_eq!(site.browser().get("oidc-login").status, 303);

    for (path, status) in [("/token", 500), ("/token", 307), ("/keys", 302), ("/userinfo", 302), ("/userinfo", 401)] {
        let (mut browser, response) = site.sign_in(broken(path, status));
        assert_eq!((response.status, browser.visible_tenants()), (502, None), "{path} {status}");
    }
    assert!(!site.provider.state().requests.contains(&"/elsewhere".to_owned()));
    assert_eq!(site.sign_in(in_groups(&["cv"])).1.status, 303);
}

#[test]
fn tokens_work_while_the_provider_hangs_and_after_it_has_hung_up() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = neighbours_with(&oidc_table(&format!("http://{}", silent.local_addr().unwrap()), ACCESS));
    let token = server.tenant_token("vision");
    let assert_token_works = || {
        assert_eq!(server.get(&token, "/api/v1/statements/2025-10").json()["gpu_hours"], "2.000000");
        assert_eq!(server.send("POST", "/login", &[], format!("token={token}").as_bytes()).status, 303);
    };

    let mut browser = Browser::new(&server.address);
    let waiting = std::thread::spawn(move || browser.get("oidc-login"));
    let connection = silent.accept().unwrap();
    assert_token_works();
    drop(connection);
    waiting.join().unwrap().assert_error(502, "tokens still work");
    assert_token_works();
}

#[test]
fn a_visitor_who_floods_the_proxy_neither_ends_nor_blocks_the_sign_in_of_another() {
    let site = Site::start("");
    let mut browser = site.browser();
    let callback = browser.visit_provider("oidc-login");

    // The flood claims the other visitor's address, and the proxy appends the true one.
    let mut flooder = site.browser();
    let mut flood = || flooder.send("GET", "oidc-login", &[("x-forwarded-for", "192.0.2.1, 192.0.2.2")]).status;
    let statuses: Vec<u16> = (0..300).map(|_| flood()).collect();
    assert!(statuses.iter().all(|status| [303, 429].contains(status)), "{statuses:?}");

    let forwarded = [("x-forwarded-for", "192.0.2.1")];
    assert!((0..100).all(|_| browser.send("GET", "tenants", &forwarded).status == 401));
    assert_eq!(browser.send("GET", &callback, &forwarded).status, 303);
    let discoveries = site.provider.state().requests.iter().filter(|path| path.contains("well-known")).count();
    assert_eq!(discoveries, 1);
}
