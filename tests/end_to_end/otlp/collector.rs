//! A stand-in OpenTelemetry collector that keeps what it is pushed, and helpers that read a push.

use std::io::Read;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use gpuledger_tests::{MockServer, eventually};
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::MetricsService;
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest as Push, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{AggregationTemporality, Metric, metric::Data, number_data_point};
use prost::Message;

/// Keeps every push that it accepts, over gRPC or HTTP. Its clones share one list.
#[derive(Clone, Default)]
pub struct Collector {
    pushes: Arc<Mutex<Vec<Push>>>,
}

#[tonic::async_trait]
impl MetricsService for Collector {
    async fn export(&self, push: tonic::Request<Push>) -> tonic::Result<tonic::Response<ExportMetricsServiceResponse>> {
        self.pushes().push(push.into_inner());
        Ok(tonic::Response::new(ExportMetricsServiceResponse::default()))
    }
}

impl Collector {
    /// Locks and returns the pushes so far, oldest first.
    pub fn pushes(&self) -> MutexGuard<'_, Vec<Push>> {
        self.pushes.lock().unwrap()
    }

    /// Serves OTLP over HTTP. The server answers with `status`. It keeps a push only if that is 200, and if the path
    /// and the header `x-key` are as expected.
    pub fn over_http(&self, status: Arc<AtomicU16>) -> MockServer {
        let collector = self.clone();
        MockServer::start(move |request| {
            let has_header = |name, expected: &str| request.headers().get(name).is_some_and(|value| value == expected);
            let mut body = request.body().to_vec();
            let status = status.load(Ordering::Relaxed);

            if has_header("content-encoding", "gzip") {
                let compressed = std::mem::take(&mut body);
                flate2::read::GzDecoder::new(&compressed[..]).read_to_end(&mut body).unwrap();
            }
            let push = if has_header("content-type", "application/json") {
                serde_json::from_slice(&body).unwrap()
            } else {
                Push::decode(&body[..]).unwrap()
            };

            if status == 200 && request.uri().path() == "/v1/metrics" && has_header("x-key", "a b") {
                collector.pushes().push(push);
            }
            (status, Vec::new())
        })
    }

    /// Waits for a push that has the metric, and returns the latest such push.
    #[track_caller]
    pub fn wait_for(&self, name: &str) -> Push {
        eventually(name, || self.pushes().iter().rfind(|push| metric(push, name).is_some()).cloned())
    }
}

/// Finds a metric in a push by its name.
pub fn metric<'a>(push: &'a Push, name: &str) -> Option<&'a Metric> {
    push.resource_metrics[0].scope_metrics[0].metrics.iter().find(|metric| metric.name == name)
}

/// Returns whether the attribute `key` has the string value `text`.
pub fn has_attribute(attributes: &[KeyValue], key: &str, text: &str) -> bool {
    let expected = Some(any_value::Value::StringValue(text.into()));
    attributes.iter().any(|attribute| attribute.key == key && attribute.value.as_ref().unwrap().value == expected)
}

/// What the tests check of one pushed metric.
pub struct MetricSummary<'a> {
    /// The instrument is "gauge", "delta", "counter" or "up-down".
    pub instrument: &'static str,
    pub unit: &'a str,
    pub sum: f64,
}

/// Summarizes the points of a metric that have the given attribute. Panics if there are none.
pub fn summarize<'a>(push: &'a Push, name: &str, (key, text): (&str, &str)) -> MetricSummary<'a> {
    let metric = metric(push, name).unwrap_or_else(|| panic!("{name} was not pushed"));
    let (instrument, points) = match metric.data.as_ref().unwrap() {
        Data::Gauge(gauge) => ("gauge", &gauge.data_points),
        Data::Sum(sum) if sum.aggregation_temporality() == AggregationTemporality::Delta => ("delta", &sum.data_points),
        Data::Sum(sum) => (if sum.is_monotonic { "counter" } else { "up-down" }, &sum.data_points),
        other => panic!("{other:?}"),
    };

    let matching = points.iter().filter(|point| has_attribute(&point.attributes, key, text));
    let values = matching.map(|point| match point.value.unwrap() {
        number_data_point::Value::AsDouble(value) => value,
        number_data_point::Value::AsInt(value) => value as f64,
    });
    let sum =
        values.reduce(|sum, value| sum + value).unwrap_or_else(|| panic!("{name} has no point with {key}={text}"));
    MetricSummary { instrument, unit: &metric.unit, sum }
}
