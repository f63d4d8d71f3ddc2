//! What the exporter pushes, decoded with OpenTelemetry's own message types; and its logs.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use gpuledger_simulator::fleet::{ALWAYS, Fault, Links};
use gpuledger_tests::{Daemon, Rig, Server, eventually, run};
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest as Push, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{AggregationTemporality, Metric, metric::Data, number_data_point};
use prost::Message;
use serde_json::Value;

use crate::telemetry::worn;
use crate::{HELD, busy_node};

const EXPORTS: &str = "gpuledger_otlp_exports_total";

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Push>>>);

#[tonic::async_trait]
impl MetricsService for Collector {
    async fn export(&self, push: tonic::Request<Push>) -> tonic::Result<tonic::Response<ExportMetricsServiceResponse>> {
        self.0.lock().unwrap().push(push.into_inner());
        Ok(tonic::Response::new(ExportMetricsServiceResponse::default()))
    }
}

impl Collector {
    /// It answers with `status`, and keeps a push only if that is 200.
    fn over_http(&self, status: Arc<AtomicU16>) -> Server {
        let pushes = self.0.clone();
        Server::start(move |request| {
            let has = |name, value: &str| request.headers().get(name).is_some_and(|own| own == value);
            let (mut body, status) = (request.body().to_vec(), status.load(Ordering::Relaxed));
            if has("content-encoding", "gzip") {
                flate2::read::GzDecoder::new(&std::mem::take(&mut body)[..]).read_to_end(&mut body).unwrap();
            }
            let push = if has("content-type", "application/json") {
                serde_json::from_slice(&body).unwrap()
            } else {
                Push::decode(&body[..]).unwrap()
            };
            let wanted = status == 200 && request.uri().path() == "/v1/metrics" && has("x-key", "a b");
            pushes.lock().unwrap().extend(wanted.then_some(push));
            (status, Vec::new())
        })
    }

    #[track_caller]
    fn wait_for(&self, name: &str) -> Push {
        eventually(name, || self.0.lock().unwrap().iter().rfind(|push| metric(push, name).is_some()).cloned())
    }
}

fn metric<'a>(push: &'a Push, name: &str) -> Option<&'a Metric> {
    push.resource_metrics[0].scope_metrics[0].metrics.iter().find(|metric| metric.name == name)
}

fn has(attributes: &[KeyValue], key: &str, text: &str) -> bool {
    attributes.iter().any(|own| {
        own.key == key && own.value.as_ref().unwrap().value == Some(any_value::Value::StringValue(text.into()))
    })
}

/// The instrument, the unit, and the sum of the points that have the attribute.
fn read<'a>(push: &'a Push, name: &str, (key, text): (&str, &str)) -> (&'static str, &'a str, f64) {
    let metric = metric(push, name).unwrap_or_else(|| panic!("{name} was not pushed"));
    let (kind, points) = match metric.data.as_ref().unwrap() {
        Data::Gauge(gauge) => ("gauge", &gauge.data_points),
        Data::Sum(sum) if sum.aggregation_temporality() == AggregationTemporality::Delta => ("delta", &sum.data_points),
        Data::Sum(sum) => (if sum.is_monotonic { "counter" } else { "up-down" }, &sum.data_points),
        other => panic!("{other:?}"),
    };
    let values =
        points.iter().filter(|point| has(&point.attributes, key, text)).map(|point| match point.value.unwrap() {
            number_data_point::Value::AsDouble(value) => value,
            number_data_point::Value::AsInt(value) => value as f64,
        });
    (kind, &metric.unit, values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("{name} has no point with {key}={text}")))
}

fn pushing(rig: &Rig, state: &str, url: &str, more: &[(&str, &str)]) -> Daemon {
    let mut command = rig.exporter_command(state, None);
    command
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        .env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b")
        .env("OTEL_EXPORTER_OTLP_METRICS_HEADERS", "")
        .env("OTEL_METRIC_EXPORT_INTERVAL", "200\n");
    Daemon::start(command.envs(more.iter().copied()).args(["--node", "n1"]))
}

#[test]
fn every_metric_is_pushed_and_the_hardware_conventions_with_their_instruments_and_units() {
    let ((rig, mut node), collector) = (busy_node(1, "1s"), Collector::default());
    (node.devices[0].health, node.devices[0].links) = (worn(), Some(Links::Switch));
    rig.simulate(&node);
    let server = collector.over_http(Arc::new(200.into()));
    let exporter = pushing(
        &rig,
        "state",
        &server.url,
        &[("OTEL_RESOURCE_ATTRIBUTES", "host.name=rack7,team=a%2Cb"), ("OTEL_SERVICE_NAME", "meter")],
    );
    collector.wait_for("hw.gpu.io");
    exporter.wait_for(EXPORTS, &[("outcome", "sent")], 1.0);
    let scrape = exporter.scrape();
    exporter.stop();
    let push = collector.wait_for(HELD);

    let scraped: BTreeSet<&str> =
        scrape.0.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert_eq!(scraped.iter().find(|name| metric(&push, name).is_none()), None);
    let resource = &push.resource_metrics[0].resource.as_ref().unwrap().attributes;
    let expected = [("service.name", "meter"), ("host.name", "rack7"), ("team", "a,b"), ("service.instance.id", "n1")];
    assert!(expected.iter().all(|(key, text)| has(resource, key, text)), "{resource:?}");
    // The last push comes after the last reading.
    let (kind, _, held) = read(&push, HELD, ("tenant", "vision"));
    assert!(kind == "counter" && Some(held) > scrape.sum(HELD, &[]));
    let (id, mib) = (("hw.id", &*node.devices[0].uuid), 1_048_576.0);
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
        assert_eq!(read(&push, name, attribute), expected, "{name}");
    }
    let [(kind, unit, sent), (_, _, received)] =
        ["transmit", "receive"].map(|way| read(&push, "hw.gpu.io", ("network.io.direction", way)));
    assert!((kind, unit) == ("counter", "By") && (received / sent - 3.0).abs() < 1e-6 && sent <= 1.01e9 * held);
}

#[test]
fn grpc_json_and_gzip_all_arrive() {
    let (rig, _) = busy_node(1, "1s");
    for protocol in ["grpc", "http/json", "http/protobuf"] {
        let collector = Collector::default();
        let server = match protocol {
            "grpc" => Server::grpc(
                MetricsServiceServer::new(collector.clone()).accept_compressed(tonic::codec::CompressionEncoding::Gzip),
            ),
            _ => collector.over_http(Arc::new(200.into())),
        };
        let _exporter = pushing(
            &rig,
            protocol,
            &server.url,
            &[("OTEL_EXPORTER_OTLP_PROTOCOL", protocol), ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")],
        );
        assert!(read(&collector.wait_for(HELD), HELD, ("tenant", "vision")).2 > 0.0);
    }
}

#[test]
fn a_collector_that_is_dead_or_hangs_costs_no_sample_and_then_gets_all_that_it_missed() {
    let ((rig, _), collector, status) = (busy_node(1, "1s"), Collector::default(), Arc::new(AtomicU16::new(500)));
    let (server, mute) = (collector.over_http(status.clone()), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let waiting = pushing(
        &rig,
        "a",
        &format!("http://{}", mute.local_addr().unwrap()),
        &[("OTEL_EXPORTER_OTLP_TIMEOUT", "600000")],
    );
    let refused = pushing(&rig, "b", &server.url, &[]);
    refused.wait_for(EXPORTS, &[("outcome", "failed")], 2.0);
    let missed = refused.wait_for(HELD, &[("basis", "measured")], 1.0).sum(HELD, &[]).unwrap();
    assert!(refused.get("/health").1.contains("the source otlp_collector fails"));
    assert_eq!(waiting.wait_for(HELD, &[("basis", "measured")], 1.0).sum(EXPORTS, &[("outcome", "sent")]), None);
    waiting.stop();

    status.store(200, Ordering::Relaxed);
    eventually("a push with all of it", || {
        (read(&collector.wait_for(HELD), HELD, ("tenant", "vision")).2 >= missed).then_some(())
    });
}

#[test]
fn a_delta_is_never_a_counters_whole_past_and_never_negative() {
    let ((rig, mut node), collector) = (busy_node(1, "1s"), Collector::default());
    node.devices[0].health.ecc_errors[0] = 1_000;
    rig.simulate(&node);
    rig.set("meter", "health_interval = '150ms'");
    let server = collector.over_http(Arc::new(200.into()));
    let exporter =
        pushing(&rig, "state", &server.url, &[("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta")]);
    let errors = |push: &Push| {
        let Data::Sum(sum) = metric(push, "hw.errors")?.data.as_ref()? else { return None };
        sum.data_points
            .iter()
            .any(|own| has(&own.attributes, "error.type", "corrected"))
            .then(|| read(push, "hw.errors", ("error.type", "corrected")).2)
    };
    let deltas = || Vec::from_iter(collector.0.lock().unwrap().iter().filter_map(errors).filter(|&delta| delta != 0.0));
    collector.wait_for("hw.errors");
    for (count, pushes) in [(1_050, 1), (1_057, 2), (3, 3)] {
        // Before the second, the counter cannot be read for a while.
        node.devices[0].faults = Vec::from_iter((pushes == 2).then_some((Fault::Lost, ALWAYS)));
        rig.simulate(&node);
        eventually("a push", || (pushes != 2 || errors(collector.0.lock().unwrap().last()?).is_none()).then_some(()));
        node.devices[0].faults.clear();
        node.devices[0].health.ecc_errors[0] = count;
        rig.simulate(&node);
        eventually("the errors to be pushed", || (deltas().len() >= pushes).then_some(()));
    }
    exporter.stop();
    assert_eq!(deltas(), [50.0, 7.0, 3.0]);
}

#[test]
fn a_bad_variable_is_an_error_that_names_it_and_nothing_is_pushed_unasked() {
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
        assert!(!pushing(&rig, "state", "http://127.0.0.1:1", &[off]).stop().contains("OTLP"));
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
        let told = |line: &Value| {
            line["level"] == level && line["timestamp"].is_string() && line["message"].as_str().unwrap().contains(words)
        };
        assert!(lines.iter().any(told), "{log}");
    }
}
