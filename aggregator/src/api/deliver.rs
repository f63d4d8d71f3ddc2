//! The route that takes a node's batch.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use gpuledger_http::Refusal;
use gpuledger_model::delivery::{self, Outcome, Parcel};
use gpuledger_model::ids::BatchName;
use tokio::time::timeout;

use super::call::{Call, failure};
use super::limits::WAIT_TIME;
use super::route::Reply;
use crate::ingest::{Arrival, NotStored};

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
    drop(headers);
    let place = timeout(WAIT_TIME, api.parts.committer.place()).await.unwrap_or(Err(NotStored::Busy)).map_err(later)?;
    let turn = api.limits.turn_to_open().await?;
    let parcel = Parcel { name, previous, body: body.into() };
    let opened = tokio::task::spawn_blocking(move || (Arrival::open(parcel, now), drop(turn)).0);
    let arrival = opened.await.map_err(failure)?.map_err(|error| Refusal::new(StatusCode::NOT_IMPLEMENTED, error))?;
    if arrival.digest.to_string() != sha256 {
        return Err(Refusal::bad("the body does not match its SHA-256; send it again"));
    }
    if arrival.content.as_ref().is_ok_and(|batch| !caller.may_speak_for(&batch.origin)) {
        return Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "this token is bound to another node or cluster than the batch's",
        ));
    }
    let receipt = place.submit(arrival).await.map_err(later)?;
    let status = match receipt.outcome {
        Outcome::Stored | Outcome::Duplicate => StatusCode::OK,
        Outcome::Conflict => StatusCode::CONFLICT,
        Outcome::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
    };
    Ok((status, Json(receipt)).into_response())
}
