//! Looks the fleet over while `serve` runs, for the findings that the aggregator raises itself. It also ages the ledger, and books
//! what was set aside for dates that have now passed.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use gpuledger_service::config::LiveConfig;

use crate::alert::Dispatcher;
use crate::metrics::Metrics;
use crate::store::{Rebooked, Store};

/// Nodes report once a flush, so looking more often would show nothing new.
pub async fn keep_reviewing(store: Arc<Store>, config: Arc<LiveConfig>, metrics: Arc<Metrics>, alerts: Dispatcher) {
    loop {
        let (store, file) = (store.clone(), config.get());
        let pause = file.config.meter.flush.clamp(Duration::from_millis(500), Duration::from_secs(60));
        let began = Instant::now();
        let review = tokio::task::spawn_blocking(move || {
            if let Err(cause) = store.limit_memory(&file.config) {
                tracing::error!("cannot put ledger.memory in force: {cause}");
            }
            match store.rebook_due(SystemTime::now().into()) {
                Ok(Rebooked { batches: 0, .. }) => {}
                Ok(Rebooked { batches, .. }) => {
                    tracing::info!("booked {batches} batches that were set aside for their dates")
                }
                Err(cause) => tracing::error!("cannot book the batches that were set aside for their dates: {cause}"),
            }
            if let Err(cause) = store.age(&file.config, SystemTime::now().into()) {
                tracing::error!("cannot drop the records that are older than ledger.keep_detail: {cause}");
            }
            store.review(&file.config, SystemTime::now().into())
        });
        let review = review.await;
        match review.map_err(|error| error.to_string()).and_then(|review| review.map_err(|error| error.to_string())) {
            Ok(review) => metrics.set_review(review),
            Err(cause) => {
                tracing::error!("cannot review the fleet, so its metrics are those of the last review: {cause}")
            }
        }
        alerts.wake();
        // It prices the month so far, which must leave most of the time to ingest.
        tokio::time::sleep(pause.max(began.elapsed() * 2)).await;
    }
}
