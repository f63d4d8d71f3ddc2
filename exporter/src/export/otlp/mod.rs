//! Pushes the metrics to an OTLP collector, as the `OTEL_*` variables say.
//!
//! Each push is made afresh from the running totals on a thread of its own, and nothing is queued. So a collector
//! that is down costs no memory and no sample, and the next push that arrives has all that it missed.

mod conventions;
mod settings;
mod snapshot;
mod transport;

use std::sync::{Arc, Mutex};

use gpuledger_service::threads::lock;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, MeterProvider};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{Instrument, PeriodicReader, SdkMeterProvider, Stream, Temporality};

use self::conventions::Kind;
use self::settings::Settings;
use self::snapshot::Snapshot;
use self::transport::Transport;
use super::prometheus::{Metrics, catalogue};

/// `meter.max_series` is the bound. The SDK's own would merge series without a word, and it reserves room up to it.
const LEAST_POINTS: usize = 2_000;

#[derive(Debug, thiserror::Error)]
#[error("cannot push metrics by OTLP: {0}")]
pub struct OtlpError(String);

pub struct Otlp(SdkMeterProvider);

/// What the variables say goes before our own names.
fn resource(metrics: &Metrics, node: &str, given: Vec<(String, String)>) -> Resource {
    let own = [
        ("service.name", "gpuledger-exporter".to_owned()),
        ("service.version", env!("CARGO_PKG_VERSION").to_owned()),
        ("service.instance.id", node.to_owned()),
        ("host.name", node.to_owned()),
        ("gpuledger.cluster", metrics.config.get().config.cluster.clone()),
    ];
    let builder = Resource::builder().with_attributes(own.map(|(key, value)| KeyValue::new(key, value)));
    let builder = builder.with_attribute(KeyValue::new("gpuledger.simulated", metrics.driver().simulated));
    builder.with_attributes(given.into_iter().map(|(key, value)| KeyValue::new(key, value))).build()
}

impl Otlp {
    /// `None` unless an endpoint is set, or `OTEL_METRICS_EXPORTER` has `otlp`.
    pub fn from_environment(metrics: &Arc<Metrics>, node: &str) -> Result<Option<Otlp>, OtlpError> {
        let Some(settings) = Settings::from_environment().map_err(OtlpError)? else { return Ok(None) };
        let most_points = metrics.config.get().config.meter.max_series.max(LEAST_POINTS);
        let view = move |instrument: &Instrument| {
            let grows =
                ["gpuledger_tenant_", "gpuledger_workload_"].iter().any(|own| instrument.name().starts_with(own));
            Stream::builder().with_cardinality_limit(if grows { most_points } else { LEAST_POINTS }).build().ok()
        };
        let transport = Transport::new(&settings, metrics.clone()).map_err(OtlpError)?;
        let in_deltas = transport.temporality() == Temporality::Delta;
        let reader = PeriodicReader::builder(transport).with_interval(settings.interval).build();
        let provider = SdkMeterProvider::builder()
            .with_resource(resource(metrics, node, settings.resource))
            .with_reader(reader)
            .with_view(view)
            .build();

        let own = catalogue::ALL
            .iter()
            .map(|metric| (metric, if metric.name.ends_with("_total") { Kind::Counter } else { Kind::Gauge }, ""));
        let all: Vec<_> =
            own.chain(conventions::ALL.iter().map(|(metric, kind, unit)| (metric, *kind, *unit))).collect();
        let counters = all.iter().filter(|own| own.1 == Kind::Counter).map(|own| own.0.name);
        let snapshot = Arc::new(Mutex::new(Snapshot::new(metrics.clone(), counters.collect(), in_deltas)));
        let meter = provider.meter("gpuledger");
        for (metric, kind, unit) in all {
            let snapshot = snapshot.clone();
            let observe = move |observer: &dyn AsyncInstrument<f64>| {
                lock(&snapshot)
                    .take(metric.name)
                    .iter()
                    .for_each(|(attributes, value)| observer.observe(*value, attributes));
            };
            macro_rules! register {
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
                Kind::Counter => register!(f64_observable_counter),
                Kind::UpDownCounter => register!(f64_observable_up_down_counter),
                Kind::Gauge => register!(f64_observable_gauge),
            }
        }
        tracing::info!("pushing metrics by OTLP");
        Ok(Some(Otlp(provider)))
    }

    /// Pushes once more.
    pub fn stop(self) {
        // The transport has logged why, if that fails.
        let _ = self.0.shutdown();
    }
}
