//! Pushes over TLS with a client certificate, to a receiver in Python that is built on OpenTelemetry's own messages.

use std::process::Command;

use gpuledger_simulator::fleet::Device;
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_tests::{Daemon, Identity, Rig, eventually, node_with, run};

#[test]
fn a_receiver_in_python_decodes_what_is_pushed_over_tls_and_gets_nothing_while_it_is_not_trusted() {
    let mut rig = Rig::new(Identity::Real, "1s");
    let jobs = vec![rig.job(Rig::AWKWARD_TENANT, 1_000, 0.5)];
    rig.simulate(&node_with(vec![Device { jobs, ..Device::new(Model::H100, 0) }]));
    let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    for (name, more) in [("ca", ""), ("stranger", ""), ("server", leaf), ("client", leaf)] {
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
        );
        run(Command::new("openssl").args(request.split_whitespace()).current_dir(rig.path(""))).succeeded();
    }
    for protocol in ["http/protobuf", "grpc"] {
        let mut python = Command::new("python3");
        let receiver = Daemon::start(
            python
                .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/real/otlp_receiver.py"))
                .arg(protocol)
                .current_dir(rig.path("")),
        );
        let exporter = |authority: &str| {
            let mut command = rig.exporter_command("state", None);
            let url = format!("https://{}", receiver.address);
            let settings = [
                ("ENDPOINT", &*url),
                ("PROTOCOL", protocol),
                ("CERTIFICATE", authority),
                ("CLIENT_CERTIFICATE", "client.pem"),
                ("CLIENT_KEY", "client.key"),
            ];
            command.envs(settings.map(|(name, value)| (format!("OTEL_EXPORTER_OTLP_{name}"), value)));
            Daemon::start(command.env("OTEL_METRIC_EXPORT_INTERVAL", "200").current_dir(rig.path("")))
        };
        let distrusting = exporter("stranger.pem");
        distrusting.wait_for_metric("gpuledger_otlp_exports_total", &[("outcome", "failed")], 0.0);
        assert!(distrusting.stop().contains("certificate"), "{protocol}");
        assert!(!receiver.log().contains("gpuledger"), "{protocol}");
        let _trusting = exporter("ca.pem");
        let lines = [
            format!("gpuledger_tenant_memory_bytes {} 1048576000.0", Rig::AWKWARD_TENANT),
            "hw.power  349.5".to_owned(),
        ];
        eventually("the push to be decoded", || lines.iter().all(|line| receiver.log().contains(line)).then_some(()));
    }
}
