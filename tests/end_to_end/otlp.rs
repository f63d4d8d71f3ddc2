//! Tests what the exporter pushes over OTLP, decoded with OpenTelemetry's own message types, and the JSON logs.

mod collector;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use gpuledger_simulator::fleet::{ALWAYS, Fault, Links};
use gpuledger_tests::{Daemon, MockServer, Rig, eventually, run};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest as Push;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::MetricsServiceServer;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use serde_json::Value;

use self::collector::{Collector, has_attribute, metric, summarize};
use crate::telemetry::worn_health;
use crate::{HELD, busy_node};

const EXPORTS: &str = "gpuledger_otlp_exports_total";

/// Starts an exporter that pushes to `url` every 200 ms, with `variables` added to its environment.
fn start_pushing_exporter(rig: &Rig, state: &str, url: &str, variables: &[(&str, &str)]) -> Daemon {
    let mut command = rig.exporter_command(state, None);
    command
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        .env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b")
        .env("OTEL_EXPORTER_OTLP_METRICS_HEADERS", "")
        .env("OTEL_METRIC_EXPORT_INTERVAL", "200\n");
    Daemon::start(command.envs(variables.iter().copied()).args(["--node", "n1"]))
}

#[test]
fn every_metric_is_pushed_and_the_hardware_conventions_have_their_instruments_and_units() {
    let (rig, mut node) = busy_node(1, "1s");
    let collector = Collector::default();
    node.devices[0].health = worn_health();
    node.devices[0].links = Some(Links::Switch);
    rig.simulate(&node);
    let server = collector.over_http(Arc::new(200.into()));
    let exporter = start_pushing_exporter(
        &rig,
        "state",
        &server.url,
        &[("OTEL_RESOURCE_ATTRIBUTES", "host.name=rack7,team=a%2Cb"), ("OTEL_SERVICE_NAME", "meter")],
    );
    collector.wait_for("hw.gpu.io");
    exporter.wait_for_metric(EXPORTS, &[("outcome", "sent")], 1.0);
    let scrape = exporter.scrape();
    exporter.stop();
    let push = collector.wait_for(HELD);

    let scraped: BTreeSet<&str> =
        scrape.text().lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert_eq!(scraped.iter().find(|name| metric(&push, name).is_none()), None);
    let resource = &push.resource_metrics[0].resource.as_ref().unwrap().attributes;
    let expected = [("service.name", "meter"), ("host.name", "rack7"), ("team", "a,b"), ("service.instance.id", "n1")];
    assert!(expected.iter().all(|(key, text)| has_attribute(resource, key, text)), "{resource:?}");

    // The last push comes after the last reading.
    let held = summarize(&push, HELD, ("tenant", "vision"));
    assert!(held.instrument == "counter" && Some(held.sum) > scrape.sum(HELD, &[]));

    let id = ("hw.id", &*node.devices[0].uuid);
    let mib = 1_048_576.0;
    for (name, attribute, expected) in [
        ("hw.gpu.utilization", ("hw.gpu.task", "general"), ("gauge", "1", 0.5)),
        ("hw.gpu.utilization", ("hw.gpu.task", "decoder"), ("gauge", "1", 0.29)),
        ("hw.gpu.memory.usage", id, ("up-down", "By", 1_000.0 * mib)),
        ("hw.gpu.memory.limit", ("hw.model", "NVIDIA H100 80GB HBM3"), ("up-down", "By", 81_559.0 * mib)),
        ("hw.gpu.memory.utilization", id, ("gauge", "1", 1_000.0 / 81_559.0)),
        ("hw.errors", ("error.type", "corrected"), ("counter", "{error}", 12.0)),
        ("hw.status", ("hw.state", "predicted_failure"), ("up-down", "1", 1.0)),
        ("hw.status", ("hw.state", "ok"), ("up-down", "1", 0.0)),
        ("hw.power", id, ("gauge", "W", 349.5)),
    ] {
        let found = summarize(&push, name, attribute);
        assert_eq!((found.instrument, found.unit, found.sum), expected, "{name}");
    }

    let sent = summarize(&push, "hw.gpu.io", ("network.io.direction", "transmit"));
    let received = summarize(&push, "hw.gpu.io", ("network.io.direction", "receive"));
    assert_eq!((sent.instrument, sent.unit), ("counter", "By"));
    assert!((received.sum / sent.sum - 3.0).abs() < 1e-6 && sent.sum <= 1.01e9 * held.sum);
}

#[test]
fn gzipped_pushes_arrive_over_grpc_json_and_protobuf() {
    let (rig, _) = busy_node(1, "1s");
    for protocol in ["grpc", "http/json", "http/protobuf"] {
        let collector = Collector::default();
        let server = match protocol {
            "grpc" => MockServer::grpc(
                MetricsServiceServer::new(collector.clone()).accept_compressed(tonic::codec::CompressionEncoding::Gzip),
            ),
            _ => collector.over_http(Arc::new(200.into())),
        };
        let _exporter = start_pushing_exporter(
            &rig,
            protocol,
            &server.url,
            &[("OTEL_EXPORTER_OTLP_PROTOCOL", protocol), ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")],
        );
        assert!(summarize(&collector.wait_for(HELD), HELD, ("tenant", "vision")).sum > 0.0);
    }
}

#[test]
fn a_collector_that_fails_or_hangs_costs_no_sample_and_later_gets_all_that_it_missed() {
    let (rig, _) = busy_node(1, "1s");
    let collector = Collector::default();
    let status = Arc::new(AtomicU16::new(500));
    let server = collector.over_http(status.clone());
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let waiting = start_pushing_exporter(
        &rig,
        "a",
        &format!("http://{}", silent.local_addr().unwrap()),
        &[("OTEL_EXPORTER_OTLP_TIMEOUT", "600000")],
    );
    let refused = start_pushing_exporter(&rig, "b", &server.url, &[]);
    refused.wait_for_metric(EXPORTS, &[("outcome", "failed")], 2.0);
    let missed = refused.wait_for_metric(HELD, &[("basis", "measured")], 1.0).sum(HELD, &[]).unwrap();
    assert!(refused.body("/health").contains("the source otlp_collector fails"));
    assert_eq!(waiting.wait_for_metric(HELD, &[("basis", "measured")], 1.0).sum(EXPORTS, &[("outcome", "sent")]), None);
    waiting.stop();

    status.store(200, Ordering::Relaxed);
    eventually("a push with all of it", || {
        (summarize(&collector.wait_for(HELD), HELD, ("tenant", "vision")).sum >= missed).then_some(())
    });
}

#[test]
fn a_delta_is_never_a_counters_whole_total_and_never_negative() {
    let (rig, mut node) = busy_node(1, "1s");
    let collector = Collector::default();
    node.devices[0].health.ecc_errors[0] = 1_000;
    rig.simulate(&node);
    rig.set_config("meter", "health_interval = '150ms'");
    let server = collector.over_http(Arc::new(200.into()));
    let exporter = start_pushing_exporter(
        &rig,
        "state",
        &server.url,
        &[("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta")],
    );
    let errors = |push: &Push| {
        let Data::Sum(sum) = metric(push, "hw.errors")?.data.as_ref()? else { return None };
        let has_corrected =
            sum.data_points.iter().any(|point| has_attribute(&point.attributes, "error.type", "corrected"));
        has_corrected.then(|| summarize(push, "hw.errors", ("error.type", "corrected")).sum)
    };
    let deltas =
        || -> Vec<f64> { collector.pushes().iter().filter_map(errors).filter(|&delta| delta != 0.0).collect() };

    collector.wait_for("hw.errors");
    for (count, pushes) in [(1_050, 1), (1_057, 2), (3, 3)] {
        // Before the second change, the counter cannot be read for a while.
        let is_lost_first = pushes == 2;
        if is_lost_first {
            node.devices[0].faults.push((Fault::Lost, ALWAYS));
        }
        rig.simulate(&node);
        if is_lost_first {
            eventually("a push", || errors(collector.pushes().last()?).is_none().then_some(()));
        }
        node.devices[0].faults.clear();
        node.devices[0].health.ecc_errors[0] = count;
        rig.simulate(&node);
        eventually("the errors to be pushed", || (deltas().len() >= pushes).then_some(()));
    }
    exporter.stop();
    assert_eq!(deltas(), [50.0, 7.0, 3.0]);
}

#[test]
fn an_invalid_variable_is_an_error_that_names_it_and_nothing_is_pushed_when_otlp_is_off() {
    let (rig, _) = busy_node(1, "1s");
    for (name, value) in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "udp"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "127.0.0.1:1"),
        ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "http://user:secret@127.0.0.1:1"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Bearer secret"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "5s"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "/none.pem"),
    ] {
        let mut command = rig.exporter_command("state", None);
        let outcome = run(command.env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1").env(name, value));
        assert!(!outcome.stderr.contains("secret"));
        outcome.failed_with(&[name]);
    }
    for off in [("OTEL_SDK_DISABLED", "true"), ("OTEL_METRICS_EXPORTER", "none"), ("OTEL_EXPORTER_OTLP_ENDPOINT", "")] {
        assert!(!start_pushing_exporter(&rig, "state", "http://127.0.0.1:1", &[off]).stop().contains("OTLP"));
    }
}

#[test]
fn with_json_logs_every_line_of_both_programs_is_an_object() {
    let (rig, _) = busy_node(1, "1s");
    let exporter = Daemon::start(rig.exporter_command("state", None).env("DCGM_EXPORTER_LOG_FORMAT", "json"));
    let aggregator = Daemon::start(&mut rig.gpuledger(&["serve", "--listen", "127.0.0.1:0", "--log-format", "json"]));
    let failed = run(rig.exporter_command("state", None).args(["--log-format", "json"])).stderr;
    for (log, level, words) in
        [(exporter.stop(), "WARN", "stand-in"), (aggregator.stop(), "INFO", "listening"), (failed, "ERROR", "another")]
    {
        let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let is_expected = |line: &Value| {
            line["level"] == level && line["timestamp"].is_string() && line["message"].as_str().unwrap().contains(words)
        };
        assert!(lines.iter().any(is_expected), "{log}");
    }
}
