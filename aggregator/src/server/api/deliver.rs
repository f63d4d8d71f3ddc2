//! The route that takes a node's batch.

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use gpuledger_model::ids::BatchName;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::delivery::{self, Outcome, Parcel};
use gpuledger_service::http::Refusal;
use tokio::time::timeout;

use super::call::{Call, failure};
use super::limits::WAIT_TIME;
use super::route::Reply;
use crate::access::Binding;
use crate::ingest::NotStored;
use crate::ledger::{Arrival, DecodedBatch};

fn envelope(call: &Call) -> Result<(BatchName, u64, String), Refusal> {
    // No web page can send this type to another origin, so none can post usage from a browser here.
    if call.headers.get(header::CONTENT_TYPE).is_none_or(|own| own != delivery::CONTENT_TYPE) {
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("a batch is {}", delivery::CONTENT_TYPE)));
    }
    if call.headers.get(header::CONTENT_ENCODING).is_some_and(|own| own != "identity") {
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "a batch is never compressed"));
    }
    let number = |name: &str| call.parsed::<u64>(name, "a whole number");
    let parts = (call.parsed("spool", "a UUID")?, number("sequence")?, number("previous")?, call.text("sha256")?);
    let (Some(spool), Some(sequence), Some(previous), Some(sha256)) = parts else {
        return Err(Refusal::bad("a batch needs `previous` and `sha256`"));
    };
    if sequence <= previous || i64::try_from(sequence).is_err() {
        return Err(Refusal::bad("the sequence number must be above `previous` and below 2^63"));
    }
    Ok((BatchName { spool, sequence }, previous, sha256.to_owned()))
}

/// The names that the sender says it has now. An older exporter gives none.
fn sender(headers: &HeaderMap) -> Binding {
    let text = headers.get(delivery::SENDER_HEADER).map_or(&[][..], |value| value.as_bytes());
    let name = |wanted: &str| form_urlencoded::parse(text).find(|(key, _)| key == wanted).map(|(_, name)| name.into());
    Binding { cluster: name("cluster"), node: name("node") }
}

/// Nothing is ever stored under a name that `binding` does not allow.
fn open(parcel: Parcel, sha256: &str, binding: &Binding, sender: &Binding, now: Timestamp) -> Result<Arrival, Refusal> {
    let mut batch = DecodedBatch::new(parcel).map_err(|error| Refusal::new(StatusCode::NOT_IMPLEMENTED, error))?;
    if batch.digest.to_string() != sha256 {
        return Err(Refusal::bad("the body does not match its SHA-256; send it again"));
    }
    if let Some(origin) = batch.origin().filter(|origin| !binding.allows(origin)) {
        if !binding.allows(&sender.apply_to(origin)) {
            let names = [("node", &binding.node), ("cluster", &binding.cluster)];
            let names = names.iter().filter_map(|(kind, name)| Some(format!("{kind} {}", name.as_ref()?)));
            let names = Vec::from_iter(names).join(", ");
            let cause = format!("this token is bound to another node or cluster than the batch's: {names}");
            return Err(Refusal::new(StatusCode::FORBIDDEN, cause));
        }
        // The sender was renamed after it had written this batch. The token vouches only for its new name.
        batch.rename(binding.apply_to(origin)).map_err(failure)?;
    }
    let mut arrival = batch.into_arrival(now);
    arrival.node = arrival.node.or_else(|| binding.node.clone());
    Ok(arrival)
}

fn later(cause: NotStored) -> Refusal {
    match cause {
        NotStored::Busy => Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause),
        NotStored::Failed(_) => {
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the commit failed; the aggregator's log says why")
        }
    }
}

pub(super) async fn batch(call: Call) -> Reply {
    let (name, previous, sha256) = envelope(&call)?;
    let Call { api, caller, body, now, headers, .. } = call;
    let sender = sender(&headers);
    drop(headers);
    let place = timeout(WAIT_TIME, api.parts.committer.place()).await.unwrap_or(Err(NotStored::Busy)).map_err(later)?;
    let turn = api.limits.turn_to_open().await?;
    let parcel = Parcel { name, previous, body: body.into() };
    let opened = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        open(parcel, &sha256, &caller.binding(), &sender, now)
    });
    let arrival = opened.await.map_err(failure)??;
    let receipt = place.submit(arrival).await.map_err(later)?;
    let status = match receipt.outcome {
        Outcome::Stored | Outcome::Duplicate => StatusCode::OK,
        Outcome::Conflict => StatusCode::CONFLICT,
        Outcome::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
    };
    Ok((status, Json(receipt)).into_response())
}
