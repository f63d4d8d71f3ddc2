//! Tests TLS and basic authentication, which both programs take from a web config file.

use std::fs;
use std::process::Command;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use gpuledger_service::http::client::{Client, Credentials};
use gpuledger_tests::{Daemon, Rig, decimal_value, run};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::busy_node;

const TLS: &str = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n";

/// Writes a new certificate authority to `AUTHORITY.ca`. For each of `holders` it then writes `NAME.key`, and
/// `NAME.crt` signed by that authority for 127.0.0.1 and `NAME.example`.
fn issue_certificates(rig: &Rig, authority: &str, holders: &[&str]) {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(rcgen::DnType::CommonName, authority);
    let issuer = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
    fs::write(rig.path(&format!("{authority}.ca")), issuer.pem()).unwrap();
    for name in holders {
        let key = KeyPair::generate().unwrap();
        let parameters = CertificateParams::new(["127.0.0.1".into(), format!("{name}.example")]).unwrap();
        fs::write(rig.path(&format!("{name}.crt")), parameters.signed_by(&key, &issuer).unwrap().pem()).unwrap();
        fs::write(rig.path(&format!("{name}.key")), key.serialize_pem()).unwrap();
    }
}

fn with_web_config<'a>(rig: &Rig, command: &'a mut Command, text: &str) -> &'a mut Command {
    fs::write(rig.path("web.yml"), text).unwrap();
    command.arg("--web-config-file").arg(rig.path("web.yml"))
}

/// Returns the commands that start the exporter and the aggregator.
fn both_servers(rig: &Rig) -> [Command; 2] {
    [rig.exporter_command("state", None), rig.gpuledger(&["serve", "--listen", "127.0.0.1:0"])]
}

fn start_with_tls(command: &mut Command) -> Daemon {
    Daemon::start_announced(command, "listening on https://")
}

/// Requests `/metrics`, trusting `authority` and presenting the certificate of `holder`. Returns the status, or `None`
/// if no TLS connection could be made.
fn metrics_status(rig: &Rig, server: &Daemon, authority: &str, holder: Option<&str>, user: &str) -> Option<u16> {
    let identity = holder.map(|name| (rig.path(&format!("{name}.crt")), rig.path(&format!("{name}.key"))));
    let credentials =
        Credentials { ca_file: Some(rig.path(&format!("{authority}.ca"))), identity, ..Credentials::default() };
    let client = Client::new(credentials, true, Duration::from_secs(60)).unwrap();
    let request = client.session().agent.get(format!("https://{}/metrics", server.address));
    let request = request.header("authorization", format!("Basic {}", BASE64_STANDARD.encode(user)));
    request.call().ok().map(|response| response.status().as_u16())
}

#[test]
fn both_programs_speak_tls_check_passwords_and_pick_up_a_renewed_certificate() {
    let (rig, _) = busy_node(1, "1h");
    let text = format!("{TLS}basic_auth_users:\n  prometheus: {}\n", bcrypt::hash("open:sesame", 4).unwrap());
    for mut command in both_servers(&rig) {
        issue_certificates(&rig, "old", &["server"]);
        let server = start_with_tls(with_web_config(&rig, &mut command, &text));
        let statuses = ["prometheus:open:sesame", "prometheus:wrong", "other:open:sesame", ""]
            .map(|user| metrics_status(&rig, &server, "old", None, user));
        assert_eq!(statuses, [200, 401, 401, 401].map(Some));
        assert_eq!(server.get("/metrics"), (400, "this port speaks HTTPS, not HTTP\n".into()));

        let trusting = |authority| metrics_status(&rig, &server, authority, None, "prometheus:open:sesame");
        fs::write(rig.path("server.key"), "half written").unwrap();
        fs::write(rig.path("web.yml"), TLS).unwrap();
        assert_eq!([trusting("old"), metrics_status(&rig, &server, "old", None, "")], [Some(200), Some(401)]);
        fs::write(rig.path("web.yml"), &text).unwrap();
        issue_certificates(&rig, "new", &["server"]);
        assert_eq!([trusting("old"), trusting("new")], [None, Some(200)]);
        let log = server.stop();
        assert!(log.contains("stays in force") && !log.contains("sesame") && !log.contains("$2b$"), "{log}");
    }
}

#[test]
fn both_programs_take_only_the_client_certificates_that_are_allowed() {
    let (rig, _) = busy_node(1, "1h");
    issue_certificates(&rig, "ours", &["server", "prometheus", "tenant"]);
    issue_certificates(&rig, "theirs", &["forged"]);
    let text = format!(
        "{TLS}  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ours.ca\n  client_allowed_sans: [prometheus.example, forged.example]"
    );
    for mut command in both_servers(&rig) {
        let server = start_with_tls(with_web_config(&rig, &mut command, &text));
        let statuses = [Some("prometheus"), Some("tenant"), Some("forged"), None]
            .map(|holder| metrics_status(&rig, &server, "ours", holder, ""));
        assert_eq!(statuses, [Some(200), None, None, None]);
    }
}

#[test]
fn a_node_delivers_over_mutual_tls_with_a_token_from_its_environment() {
    let (rig, _) = busy_node(1, "300ms");
    issue_certificates(&rig, "ours", &["server", "node"]);
    let token = run(&mut rig.gpuledger(&["token", "create", "--role", "node"])).succeeded();
    let text = format!("{TLS}  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ours.ca");
    let [_, mut serve] = both_servers(&rig);
    let aggregator = start_with_tls(with_web_config(&rig, &mut serve, &text));
    let mut node = rig.exporter_command("state", Some(&format!("https://{}", aggregator.address)));
    for (flag, file) in [("ca", "ours.ca"), ("cert", "node.crt"), ("key", "node.key")] {
        node.arg(format!("--aggregator-{flag}-file")).arg(rig.path(file));
    }
    let node = Daemon::start(node.env("GPULEDGER_TOKEN", token));
    node.wait_for_metric("gpuledger_push_attempts_total", &[("outcome", "stored")], 1.0);
    assert!(decimal_value(&rig.statement()["gpu_seconds"]) > 0.0);
}

#[test]
fn an_invalid_web_config_fails_at_startup_says_where_and_quotes_no_secret() {
    let (rig, _) = busy_node(1, "1h");
    issue_certificates(&rig, "ours", &["server", "other"]);
    for (text, words) in [
        (format!("{TLS}  client_ca: x\n  sesame: 1"), "line 5: an unknown key"),
        (TLS.replace("server.key", "other.key"), "other.key"),
        (TLS.replace("server.crt", "none.crt"), "none.crt: cannot read it"),
        (format!("{TLS}  client_ca_file: ours.ca"), "client_auth_type"),
        (format!("{TLS}  max_version: TLS11"), "neither TLS12 nor TLS13"),
        ("basic_auth_users:\n  prometheus: sesame".into(), "not a bcrypt hash"),
        ("basic_auth_users: sesame".into(), "line 1"),
    ] {
        for mut command in both_servers(&rig).into_iter().chain([rig.gpuledger(&["check-config"])]) {
            let outcome = run(with_web_config(&rig, &mut command, &text));
            assert!(
                !outcome.success && outcome.stderr.contains(words) && !outcome.stderr.contains("sesame"),
                "{text}: {outcome:?}"
            );
        }
    }
}
