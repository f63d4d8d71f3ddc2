//! Signing in with OpenID Connect, against a stand-in provider. The second suite uses Chromium and a real provider.

mod groups;
mod protocol;
mod provider;
mod serving;

use std::collections::BTreeMap;
use std::time::Duration;

use tempfile::NamedTempFile;
use ureq::http::Request;

use self::provider::{Behaviour, CLIENT_ID, CLIENT_SECRET, Provider};
use super::fixtures::neighbours_with;
use super::*;

/// The address of the proxy that the server is said to be behind. [`Browser`] plays that proxy, and never connects to it.
const PUBLIC_URL: &str = "https://gpuledger.example.org/gpus/";
const ACCESS: &str = "access = [
    { group = 'gpu-{tenant}' }, { group = 'Finance, Central', role = 'viewer' }, { group = 'cv', tenant = 'vision' },
]";

/// Returns an `[oidc]` table that ends with `more`.
fn oidc_table(issuer: &str, more: &str) -> String {
    format!("\n[oidc]\nissuer = '{issuer}'\nclient_id = '{CLIENT_ID}'\npublic_url = '{PUBLIC_URL}'\n{more}\n")
}

fn in_groups(groups: &[&str]) -> Behaviour {
    Behaviour { id_token: json!({"groups": groups}), ..Behaviour::default() }
}

/// A provider, and a server of the tenants `research`, its child `vision`, and `zebra`.
struct Site {
    provider: Provider,
    server: TestServer,
    secret_file: NamedTempFile,
}

impl Site {
    fn start(settings: &str) -> Site {
        let provider = Provider::start();
        provider.behave(in_groups(&["gpu-vision"]));
        let secret_file = NamedTempFile::new().unwrap();
        std::fs::write(&secret_file, format!("{CLIENT_SECRET}\n")).unwrap();
        let more = format!("client_secret_file = {:?}\n{settings}\n{ACCESS}", secret_file.path());
        Site { server: neighbours_with(&oidc_table(&provider.issuer, &more)), provider, secret_file }
    }

    fn browser(&self) -> Browser {
        Browser::new(&self.server.address)
    }

    /// Returns a browser that has been through a sign-in, and the last answer that it got.
    fn sign_in(&self, behaviour: Behaviour) -> (Browser, Response) {
        self.provider.behave(behaviour);
        let mut browser = self.browser();
        let response = browser.sign_in();
        (browser, response)
    }
}

/// Keeps the server's cookies, for longer than they ask to be kept, and follows a redirect only when told to.
#[derive(Clone)]
struct Browser {
    server_address: String,
    cookies: BTreeMap<String, String>,
}

fn location(response: &Response) -> String {
    assert!([302, 303].contains(&response.status), "{response:?}");
    response.headers["location"].to_str().unwrap().to_owned()
}

impl Browser {
    fn new(server_address: &str) -> Browser {
        Browser { server_address: server_address.to_owned(), cookies: BTreeMap::new() }
    }

    /// Requests the provider's `url`, or else one that is below or relative to the public URL.
    fn send(&mut self, method: &str, url: &str, headers: &[(&str, &str)]) -> Response {
        let mut request = Request::builder().method(method);
        if url.starts_with("http://127.0.0.1:") {
            request = request.uri(url);
        } else {
            let cookies: Vec<String> = self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
            let path = url.trim_start_matches(PUBLIC_URL);
            request =
                request.uri(format!("http://{}/{path}", self.server_address)).header("cookie", cookies.join("; "));
        }
        for &(name, value) in headers {
            request = request.header(name, value);
        }

        let agent = gpuledger_service::http::client::agent(false, Duration::from_secs(120));
        let (head, mut body) = agent.run(request.body(()).unwrap()).unwrap().into_parts();
        for line in head.headers.get_all("set-cookie") {
            let (name, value) = line.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
            self.cookies.insert(name.to_owned(), value.to_owned());
        }
        Response { status: head.status.as_u16(), headers: head.headers, text: body.read_to_string().unwrap() }
    }

    fn get(&mut self, url: &str) -> Response {
        self.send("GET", url, &[])
    }

    /// Follows `link` to the provider, and returns the URL to which that sends the browser back.
    fn visit_provider(&mut self, link: &str) -> String {
        let authorization_url = location(&self.get(link));
        location(&self.get(&authorization_url))
    }

    fn sign_in(&mut self) -> Response {
        let callback = self.visit_provider("oidc-login");
        self.get(&callback)
    }

    /// Returns the tenants in October's statement, or `None` if the browser is not signed in.
    fn visible_tenants(&mut self) -> Option<String> {
        let response = self.get("api/v1/statements/2025-10");
        if response.status == 401 {
            return None;
        }
        let statement = response.json();
        let names = statement["tenants"].as_array().unwrap().iter().map(|total| total["tenant"].as_str().unwrap());
        Some(names.collect::<Vec<_>>().join(" "))
    }
}
