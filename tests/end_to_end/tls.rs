//! The web config, in both programs.

use std::fs;
use std::process::Command;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use gpuledger_service::http::client::{Client, Credentials};
use gpuledger_tests::{Daemon, Rig, number, run};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::busy_node;

const TLS: &str = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n";

/// Writes a new authority as `AUTHORITY.ca`, and for each of `holders` a certificate of its, with its name in it.
fn issue(rig: &Rig, authority: &str, holders: &[&str]) {
    let mut own = CertificateParams::default();
    own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    own.distinguished_name.push(rcgen::DnType::CommonName, authority);
    let issuer = CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap();
    fs::write(rig.path(&format!("{authority}.ca")), issuer.pem()).unwrap();
    for name in holders {
        let (key, own) =
            (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".into(), format!("{name}.example")]));
        fs::write(rig.path(&format!("{name}.crt")), own.unwrap().signed_by(&key, &issuer).unwrap().pem()).unwrap();
        fs::write(rig.path(&format!("{name}.key")), key.serialize_pem()).unwrap();
    }
}

fn with_web_config<'a>(rig: &Rig, command: &'a mut Command, text: &str) -> &'a mut Command {
    fs::write(rig.path("web.yml"), text).unwrap();
    command.arg("--web-config-file").arg(rig.path("web.yml"))
}

fn both(rig: &Rig) -> [Command; 2] {
    [rig.exporter_command("state", None), rig.gpuledger(&["serve", "--listen", "127.0.0.1:0"])]
}

fn start(command: &mut Command) -> Daemon {
    Daemon::start_announced(command, "listening on https://")
}

/// The status of `/metrics`, or `None` if there is no TLS.
fn ask(rig: &Rig, server: &Daemon, authority: &str, holder: Option<&str>, user: &str) -> Option<u16> {
    let identity = holder.map(|name| (rig.path(&format!("{name}.crt")), rig.path(&format!("{name}.key"))));
    let credentials =
        Credentials { ca_file: Some(rig.path(&format!("{authority}.ca"))), identity, ..Credentials::default() };
    let client = Client::new(credentials, true, Duration::from_secs(60)).unwrap();
    let request = client.session().agent.get(format!("https://{}/metrics", server.address));
    let request = request.header("authorization", format!("Basic {}", BASE64_STANDARD.encode(user)));
    request.call().ok().map(|own| own.status().as_u16())
}

#[test]
fn both_programs_speak_tls_check_passwords_and_pick_up_a_renewed_certificate() {
    let (rig, _) = busy_node(1, "1h");
    let text = format!("{TLS}basic_auth_users:\n  prometheus: {}\n", bcrypt::hash("open:sesame", 4).unwrap());
    for mut command in both(&rig) {
        issue(&rig, "old", &["server"]);
        let server = start(with_web_config(&rig, &mut command, &text));
        let statuses = ["prometheus:open:sesame", "prometheus:wrong", "other:open:sesame", ""]
            .map(|own| ask(&rig, &server, "old", None, own));
        assert_eq!(statuses, [200, 401, 401, 401].map(Some));
        assert_eq!(server.get("/metrics"), (400, "this port speaks HTTPS, not HTTP\n".into()));

        let trusting = |authority| ask(&rig, &server, authority, None, "prometheus:open:sesame");
        fs::write(rig.path("server.key"), "half written").unwrap();
        fs::write(rig.path("web.yml"), TLS).unwrap();
        assert_eq!([trusting("old"), ask(&rig, &server, "old", None, "")], [Some(200), Some(401)]);
        fs::write(rig.path("web.yml"), &text).unwrap();
        issue(&rig, "new", &["server"]);
        assert_eq!([trusting("old"), trusting("new")], [None, Some(200)]);
        let log = server.stop();
        assert!(log.contains("stays in force") && !log.contains("sesame") && !log.contains("$2b$"), "{log}");
    }
}

#[test]
fn both_programs_take_only_the_client_certificates_that_are_allowed() {
    let (rig, _) = busy_node(1, "1h");
    issue(&rig, "ours", &["server", "prometheus", "tenant"]);
    issue(&rig, "theirs", &["forged"]);
    let text = format!(
        "{TLS}  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ours.ca\n  client_allowed_sans: [prometheus.example, forged.example]"
    );
    for mut command in both(&rig) {
        let server = start(with_web_config(&rig, &mut command, &text));
        let statuses =
            [Some("prometheus"), Some("tenant"), Some("forged"), None].map(|own| ask(&rig, &server, "ours", own, ""));
        assert_eq!(statuses, [Some(200), None, None, None]);
    }
}

#[test]
fn a_node_delivers_over_mutual_tls_with_a_token_from_its_environment() {
    let (rig, _) = busy_node(1, "300ms");
    issue(&rig, "ours", &["server", "node"]);
    let token = run(&mut rig.gpuledger(&["token", "create", "--role", "node"])).succeeded();
    let text = format!("{TLS}  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ours.ca");
    let [_, mut serve] = both(&rig);
    let aggregator = start(with_web_config(&rig, &mut serve, &text));
    let mut node = rig.exporter_command("state", Some(&format!("https://{}", aggregator.address)));
    for (flag, file) in [("ca", "ours.ca"), ("cert", "node.crt"), ("key", "node.key")] {
        node.arg(format!("--aggregator-{flag}-file")).arg(rig.path(file));
    }
    let node = Daemon::start(node.env("GPULEDGER_TOKEN", token));
    node.wait_for("gpuledger_push_attempts_total", &[("outcome", "stored")], 1.0);
    assert!(number(&rig.statement()["gpu_seconds"]) > 0.0);
}

#[test]
fn a_faulty_web_config_stops_the_start_with_its_place_and_quotes_no_secret() {
    let (rig, _) = busy_node(1, "1h");
    issue(&rig, "ours", &["server", "other"]);
    for (text, words) in [
        (format!("{TLS}  client_ca: x\n  sesame: 1"), "line 5: an unknown key"),
        (TLS.replace("server.key", "other.key"), "other.key"),
        (TLS.replace("server.crt", "none.crt"), "none.crt: cannot read it"),
        (format!("{TLS}  client_ca_file: ours.ca"), "client_auth_type"),
        (format!("{TLS}  max_version: TLS11"), "neither TLS12 nor TLS13"),
        ("basic_auth_users:\n  prometheus: sesame".into(), "not a bcrypt hash"),
        ("basic_auth_users: sesame".into(), "line 1"),
    ] {
        for mut command in both(&rig).into_iter().chain([rig.gpuledger(&["check-config"])]) {
            let outcome = run(with_web_config(&rig, &mut command, &text));
            assert!(
                !outcome.success && outcome.stderr.contains(words) && !outcome.stderr.contains("sesame"),
                "{text}: {outcome:?}"
            );
        }
    }
}
