//! The route on which a node delivers a batch of usage.
//!
//! Thousands of batches may wait here for a commit. Any piece of a request's head keeps alive the whole buffer that it
//! was read into, so the extractors copy what they need and the handler keeps no header.

use aide::generate::GenContext;
use aide::openapi::{self, MediaType, Operation, RequestBody};
use aide::{OperationInput, OperationOutput};
use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use gpuledger_model::ids::BatchName;
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::delivery::{self, EncodedBatch, Outcome, Receipt};
use gpuledger_service::http::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;
use uuid::Uuid;

use crate::ingest::CommitError;
use crate::ledger::{DecodedBatch, PreparedBatch};
use crate::server::auth::NodeBinding;
use crate::server::limits::{BufferedBody, QUEUE_TIMEOUT};
use crate::server::request::{
    Param, Path, Query, Reply, RequestContext, describe_response, internal_error, parse_segment,
};

/// The name of a batch.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct BatchPath {
    /// The random id of the node's spool.
    #[serde(deserialize_with = "parse_segment")]
    spool: Uuid,
    /// The batch's sequence number in that spool.
    #[serde(deserialize_with = "parse_segment")]
    sequence: u64,
}

/// What a node states about the batch that it sends.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct BatchParams {
    /// Required. The sequence number of the closest earlier batch that the node still has, or 0.
    previous: Param<u64>,
    /// Required. The SHA-256 of the body.
    sha256: Param<String>,
}

/// The body of a request whose headers declare it to be an uncompressed batch.
pub(crate) struct BatchUpload {
    body: BufferedBody,
    /// The names that the sender says it has at present. An older exporter gives none.
    sender: NodeBinding,
}

impl FromRequestParts<()> for BatchUpload {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, state: &()) -> Result<Self, ApiError> {
        // A web page cannot send this content type to another origin, so it cannot make a browser post usage here.
        if head.headers.get(header::CONTENT_TYPE).is_none_or(|content_type| content_type != delivery::CONTENT_TYPE) {
            let message = format!("a batch is sent with the content type {}", delivery::CONTENT_TYPE);
            return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
        }
        if head.headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "a batch is never compressed"));
        }

        let body = BufferedBody::from_request_parts(head, state).await?;
        Ok(BatchUpload { body, sender: sender_names(&head.headers) })
    }
}

impl OperationInput for BatchUpload {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let content = [(delivery::CONTENT_TYPE.to_owned(), MediaType::default())].into();
        aide::operation::set_body(context, operation, RequestBody { content, required: true, ..Default::default() });
    }
}

fn sender_names(headers: &HeaderMap) -> NodeBinding {
    let Some(names) = headers.get(delivery::SENDER_HEADER) else {
        return NodeBinding::default();
    };
    let name_for = |wanted: &str| {
        let (_, name) = form_urlencoded::parse(names.as_bytes()).find(|(key, _)| key == wanted)?;
        Some(name.into_owned())
    };
    NodeBinding { cluster: name_for("cluster"), node: name_for("node") }
}

/// A receipt, sent with the status that matches its outcome.
pub(crate) struct ReceiptResponse(Receipt);

impl IntoResponse for ReceiptResponse {
    fn into_response(self) -> Response {
        let ReceiptResponse(receipt) = self;
        let status = match receipt.outcome {
            Outcome::Stored | Outcome::Duplicate => StatusCode::OK,
            Outcome::Conflict => StatusCode::CONFLICT,
            Outcome::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
        };
        (status, Json(receipt)).into_response()
    }
}

impl OperationOutput for ReceiptResponse {
    type Inner = Receipt;

    fn inferred_responses(
        context: &mut GenContext,
        operation: &mut Operation,
    ) -> Vec<(Option<openapi::StatusCode>, openapi::Response)> {
        let outcomes = [
            (StatusCode::OK, "The batch has been stored, by this request or an earlier one."),
            (StatusCode::CONFLICT, "The ledger has a batch of this name with other content."),
            (StatusCode::UNPROCESSABLE_ENTITY, "The batch is invalid."),
        ];
        outcomes.map(|(status, meaning)| describe_response::<Json<Receipt>>(context, operation, status, meaning)).into()
    }
}

pub(crate) async fn receive_batch(
    context: RequestContext,
    upload: BatchUpload,
    Path(path): Path<BatchPath>,
    Query(params): Query<BatchParams>,
) -> Reply<ReceiptResponse> {
    // A task of its own carries on to the commit, and holds the memory permit until then, even if the client disconnects.
    let task = tokio::spawn(store_batch(context, upload, path, params));
    let receipt = task.await.unwrap_or_else(|panic| Err(internal_error(panic)));
    Reply::new(receipt.map(ReceiptResponse))
}

async fn store_batch(
    context: RequestContext,
    upload: BatchUpload,
    BatchPath { spool, sequence }: BatchPath,
    params: BatchParams,
) -> Result<Receipt, ApiError> {
    let RequestContext { server, caller, now, .. } = context;
    let BatchUpload { body: BufferedBody { bytes, memory_permit }, sender } = upload;

    let (Some(previous), Some(sha256)) = (params.previous.value(), params.sha256.text().map(str::to_owned)) else {
        return Err(ApiError::bad_request("a batch needs `previous` and `sha256`"));
    };
    if sequence <= previous || i64::try_from(sequence).is_err() {
        return Err(ApiError::bad_request("the sequence number must be above `previous` and below 2^63"));
    }

    let commit_permit = timeout(QUEUE_TIMEOUT, server.parts.committer.acquire_permit()).await;
    let commit_permit = commit_permit.unwrap_or(Err(CommitError::Busy)).map_err(retry_later)?;
    let decode_permit = server.limits.acquire_decode_permit().await?;

    let encoded = EncodedBatch { name: BatchName { spool, sequence }, previous, body: bytes.into() };
    let decoding = tokio::task::spawn_blocking(move || {
        let _decode_permit = decode_permit;
        decode(encoded, &sha256, &caller.binding(), &sender, now)
    });
    let batch = decoding.await.map_err(internal_error)??;

    let receipt = commit_permit.submit(batch).await.map_err(retry_later);
    drop(memory_permit);
    receipt
}

/// Decodes a batch, and makes sure that it is never stored under a name that the token's `binding` does not allow.
fn decode(
    encoded: EncodedBatch,
    sha256: &str,
    binding: &NodeBinding,
    sender: &NodeBinding,
    now: Timestamp,
) -> Result<PreparedBatch, ApiError> {
    let mut batch = DecodedBatch::new(encoded).map_err(|error| ApiError::new(StatusCode::NOT_IMPLEMENTED, error))?;
    if batch.digest.to_string() != sha256 {
        return Err(ApiError::bad_request("the body does not match its SHA-256; send it again"));
    }

    if let Some(origin) = batch.origin()
        && !binding.allows(origin)
    {
        if !binding.allows(&sender.apply_to(origin)) {
            let message = format!("this token is bound to another node or cluster than the batch's: {binding}");
            return Err(ApiError::new(StatusCode::FORBIDDEN, message));
        }
        // The sender was renamed after it had written this batch, and the token vouches only for its new name.
        batch.rename(binding.apply_to(origin)).map_err(internal_error)?;
    }

    let mut prepared = batch.prepare(now);
    prepared.node = prepared.node.or_else(|| binding.node.clone());
    Ok(prepared)
}

fn retry_later(cause: CommitError) -> ApiError {
    match cause {
        CommitError::Busy => ApiError::new(StatusCode::SERVICE_UNAVAILABLE, cause),
        CommitError::Failed(_) => {
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the commit failed; the aggregator's log says why")
        }
    }
}
