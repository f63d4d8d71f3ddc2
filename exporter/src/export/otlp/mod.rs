//! Pushes the metrics to an OTLP collector, as the `OTEL_*` variables say.
//!
//! Each push is made afresh from the running totals on a thread of its own, and nothing is queued. So a collector
//! that is down costs no memory and no sample, and the next push that arrives has all that it missed.

mod conventions;
mod settings;
mod snapshot;
mod transport;

use std::sync::{Arc, Mutex};

use gpuledger_service::metrics::Metric;
use gpuledger_service::threads::lock;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Meter, MeterProvider};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{Instrument, PeriodicReader, SdkMeterProvider, Stream, Temporality};

use self::conventions::Kind;
use self::settings::Settings;
use self::snapshot::Snapshot;
use self::transport::Transport;
use super::prometheus::{Metrics, catalogue};

/// The SDK has a limit of its own on each instrument's series, beyond which it merges them without a word. It also
/// reserves room up to that limit, so only the instruments that `meter.max_series` governs get more than this.
const MIN_CARDINALITY_LIMIT: usize = 2_000;

/// Why the `OTEL_*` variables cannot be followed.
#[derive(Debug, thiserror::Error)]
#[error("cannot push metrics by OTLP: {0}")]
pub struct OtlpError(String);

/// The SDK's thread, which pushes at an interval.
pub struct Otlp {
    provider: SdkMeterProvider,
}

/// One of our metrics, as an OpenTelemetry instrument.
struct Declaration {
    metric: &'static Metric,
    kind: Kind,
    unit: &'static str,
}

/// Returns every metric that is pushed: ours, and then those of OpenTelemetry's conventions for hardware.
fn declarations() -> Vec<Declaration> {
    let mut declarations = Vec::new();
    for metric in catalogue::ALL {
        let kind = if metric.name.ends_with("_total") { Kind::Counter } else { Kind::Gauge };
        declarations.push(Declaration { metric, kind, unit: "" });
    }
    for (metric, kind, unit) in conventions::ALL {
        declarations.push(Declaration { metric, kind: *kind, unit });
    }
    declarations
}

/// Describes this exporter. The attributes that the variables give win over ours.
fn resource(metrics: &Metrics, node: &str, given: Vec<(String, String)>) -> Resource {
    let defaults = [
        KeyValue::new("service.name", "gpuledger-exporter"),
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("service.instance.id", node.to_owned()),
        KeyValue::new("host.name", node.to_owned()),
        KeyValue::new("gpuledger.cluster", metrics.config.get().config.cluster.clone()),
        KeyValue::new("gpuledger.simulated", metrics.driver().simulated),
    ];
    let given = given.into_iter().map(|(key, value)| KeyValue::new(key, value));
    Resource::builder().with_attributes(defaults).with_attributes(given).build()
}

fn register(meter: &Meter, Declaration { metric, kind, unit }: Declaration, snapshot: Arc<Mutex<Snapshot>>) {
    let observe = move |observer: &dyn AsyncInstrument<f64>| {
        let points = lock(&snapshot).take(metric.name);
        for (attributes, value) in points {
            observer.observe(value, &attributes);
        }
    };
    // The three builders have the same methods, and no trait in common.
    macro_rules! build {
        ($instrument:ident) => {
            _ = meter
                .$instrument(metric.name)
                .with_description(metric.help)
                .with_unit(unit)
                .with_callback(observe)
                .build()
        };
    }
    match kind {
        Kind::Counter => build!(f64_observable_counter),
        Kind::UpDownCounter => build!(f64_observable_up_down_counter),
        Kind::Gauge => build!(f64_observable_gauge),
    }
}

impl Otlp {
    /// Starts pushing. Returns `None` unless an endpoint is set, or `OTEL_METRICS_EXPORTER` has `otlp`.
    pub fn from_environment(metrics: &Arc<Metrics>, node: &str) -> Result<Option<Otlp>, OtlpError> {
        let Some(settings) = Settings::from_environment().map_err(OtlpError)? else { return Ok(None) };
        let max_series = metrics.config.get().config.meter.max_series.max(MIN_CARDINALITY_LIMIT);
        let view = move |instrument: &Instrument| {
            let name = instrument.name();
            let can_grow = name.starts_with("gpuledger_tenant_") || name.starts_with("gpuledger_workload_");
            let limit = if can_grow { max_series } else { MIN_CARDINALITY_LIMIT };
            Stream::builder().with_cardinality_limit(limit).build().ok()
        };

        let statuses = &metrics.statuses;
        let transport =
            Transport::new(&settings, statuses.otlp.clone(), statuses.export_health.clone()).map_err(OtlpError)?;
        let in_deltas = transport.temporality() == Temporality::Delta;
        let reader = PeriodicReader::builder(transport).with_interval(settings.interval).build();
        let provider = SdkMeterProvider::builder()
            .with_resource(resource(metrics, node, settings.resource))
            .with_reader(reader)
            .with_view(view)
            .build();

        let declarations = declarations();
        let counters = declarations.iter().filter(|declaration| declaration.kind == Kind::Counter);
        let counter_names = counters.map(|declaration| declaration.metric.name).collect();
        let snapshot = Arc::new(Mutex::new(Snapshot::new(metrics.clone(), counter_names, in_deltas)));
        let meter = provider.meter("gpuledger");
        for declaration in declarations {
            register(&meter, declaration, snapshot.clone());
        }
        tracing::info!("pushing metrics by OTLP");
        Ok(Some(Otlp { provider }))
    }

    /// Pushes once more.
    pub fn stop(self) {
        // The transport has logged why, if that fails.
        let _ = self.provider.shutdown();
    }
}
