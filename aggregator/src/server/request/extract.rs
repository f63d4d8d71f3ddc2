//! The extractors that handlers take as arguments.
//!
//! [`Path`], [`Query`] and [`JsonBody`] replace axum's extractors, and are documented by aide as those are. They
//! differ in that they reject a request with status 400 and an error in the API's own form.

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::{Operation, ReferenceOr};
use axum::extract::path::ErrorKind;
use axum::extract::rejection::PathRejection;
use axum::extract::{self, FromRequestParts};
use axum::http::request::Parts;
use gpuledger_service::http::ApiError;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};

use super::{RequestContext, internal_error};
use crate::server::limits::BufferedBody;

/// The parameters in a request's path.
pub(crate) struct Path<T>(pub T);

/// The parameters in a request's query. Unlike axum's own extractor, it accepts a parameter that is repeated.
pub(crate) struct Query<T>(pub T);

/// A request's body as JSON, whatever its content type. An empty body counts as `{}`.
pub(crate) struct JsonBody<T>(pub T);

/// Deserializes a `T`, and starts any error with the name of the field at fault.
struct WithFieldNames<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for WithFieldNames<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_path_to_error::deserialize(deserializer)
            .map(WithFieldNames)
            .map_err(|error| D::Error::custom(format!("`{}`: {}", error.path(), error.inner())))
    }
}

/// Takes a value that the guard has attached to the request.
fn take_from_guard<T: Send + Sync + 'static>(head: &mut Parts) -> Result<T, ApiError> {
    head.extensions.remove().ok_or_else(|| internal_error(format!("the request has no {}", std::any::type_name::<T>())))
}

impl FromRequestParts<()> for RequestContext {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, _state: &()) -> Result<Self, ApiError> {
        take_from_guard(head)
    }
}

impl FromRequestParts<()> for BufferedBody {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, _state: &()) -> Result<Self, ApiError> {
        take_from_guard(head)
    }
}

impl<T: DeserializeOwned + Send> FromRequestParts<()> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, state: &()) -> Result<Self, ApiError> {
        match extract::Path::<WithFieldNames<T>>::from_request_parts(head, state).await {
            Ok(extract::Path(WithFieldNames(params))) => Ok(Path(params)),
            Err(PathRejection::FailedToDeserializePathParams(rejection)) => Err(match rejection.into_kind() {
                ErrorKind::InvalidUtf8InPathParam { .. } => ApiError::bad_request("the path is not UTF-8"),
                ErrorKind::Message(message) => ApiError::bad_request(message),
                other => internal_error(other),
            }),
            Err(other) => Err(internal_error(other)),
        }
    }
}

impl<T: DeserializeOwned> FromRequestParts<()> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, _state: &()) -> Result<Self, ApiError> {
        let query = head.uri.query().unwrap_or_default();
        let WithFieldNames(params) = serde_html_form::from_str(query).map_err(ApiError::bad_request)?;
        Ok(Query(params))
    }
}

impl<T: DeserializeOwned> FromRequestParts<()> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, _state: &()) -> Result<Self, ApiError> {
        let body: BufferedBody = take_from_guard(head)?;
        JsonBody::from_bytes(&body.bytes)
    }
}

impl<T: DeserializeOwned> JsonBody<T> {
    fn from_bytes(bytes: &[u8]) -> Result<Self, ApiError> {
        let json = if bytes.is_empty() { b"{}" } else { bytes };
        serde_json::from_slice(json)
            .map(JsonBody)
            .map_err(|error| ApiError::bad_request(format!("the body is not the JSON that this route takes: {error}")))
    }
}

/// Documents an input as aide documents `Extractor`.
///
/// aide has one schema generator, which is set up for responses. It would mark an optional field as required, since
/// a response always has that key, so inputs get a generator of their own.
fn document_as<Extractor: OperationInput>(context: &mut GenContext, operation: &mut Operation) {
    let mut settings = SchemaSettings::draft2020_12().for_deserialize();
    settings.inline_subschemas = true;

    let for_responses = std::mem::replace(&mut context.schema, settings.into_generator());
    Extractor::operation_input(context, operation);
    context.schema = for_responses;
}

impl OperationInput for RequestContext {}

impl OperationInput for BufferedBody {}

impl<T: JsonSchema> OperationInput for Path<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        document_as::<extract::Path<T>>(context, operation);
    }
}

impl<T: JsonSchema> OperationInput for Query<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        document_as::<extract::Query<T>>(context, operation);
    }
}

impl<T: JsonSchema + DeserializeOwned> OperationInput for JsonBody<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        document_as::<extract::Json<T>>(context, operation);
        if let Some(ReferenceOr::Item(body)) = &mut operation.request_body {
            body.required = Self::from_bytes(b"").is_err();
        }
    }
}
