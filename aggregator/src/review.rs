//! The periodic work of `serve`. It reviews the fleet for the findings that the aggregator raises itself, drops old
//! records, and books the batches that were set aside for dates that have since passed.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use gpuledger_model::config::Config;
use gpuledger_service::config::LiveConfig;

use crate::alert::Dispatcher;
use crate::ledger::{FleetReview, Ledger, Rebooked};
use crate::metrics::Metrics;
use crate::store::StoreError;

const MIN_REVIEW_INTERVAL: Duration = Duration::from_millis(500);
const MAX_REVIEW_INTERVAL: Duration = Duration::from_secs(60);

/// Reviews the fleet again and again, until the task is dropped.
pub async fn review_periodically(
    ledger: Arc<Ledger>,
    config: Arc<LiveConfig>,
    metrics: Arc<Metrics>,
    alerts: Dispatcher,
) {
    loop {
        let file = config.get();
        // Nodes report once a flush, so looking more often would show nothing new.
        let interval = file.config.meter.flush.clamp(MIN_REVIEW_INTERVAL, MAX_REVIEW_INTERVAL);
        let began = Instant::now();

        let ledger = ledger.clone();
        match tokio::task::spawn_blocking(move || maintain_and_review(&ledger, &file.config)).await {
            Ok(Ok(review)) => metrics.set_review(review),
            Ok(Err(cause)) => log_failure(cause),
            Err(cause) => log_failure(cause),
        }
        alerts.wake();

        // A review prices the month so far, and must leave most of the time to ingest.
        tokio::time::sleep(interval.max(began.elapsed() * 2)).await;
    }
}

fn maintain_and_review(ledger: &Ledger, config: &Config) -> Result<FleetReview, StoreError> {
    if let Err(cause) = ledger.limit_memory(config) {
        tracing::error!("cannot put ledger.memory in force: {cause}");
    }
    match ledger.rebook_due(SystemTime::now().into()) {
        Ok(Rebooked { batches: 0, .. }) => {}
        Ok(Rebooked { batches, .. }) => {
            tracing::info!("booked {batches} batches that were set aside for their dates")
        }
        Err(cause) => tracing::error!("cannot book the batches that were set aside for their dates: {cause}"),
    }
    if let Err(cause) = ledger.drop_old_records(config, SystemTime::now().into()) {
        tracing::error!("cannot drop the records that are older than ledger.keep_detail: {cause}");
    }
    ledger.review(config, SystemTime::now().into())
}

fn log_failure(cause: impl std::fmt::Display) {
    tracing::error!("cannot review the fleet, so its metrics are those of the last review: {cause}");
}
