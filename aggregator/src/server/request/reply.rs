//! What handlers return.

use std::fmt::Display;
use std::marker::PhantomData;

use aide::OperationOutput;
use aide::generate::GenContext;
use aide::openapi::{self, MediaType, Operation, SchemaObject};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use gpuledger_service::http::ApiError;
use schemars::{Schema, json_schema};

use crate::store::StoreError;

/// A handler's finished response, which is either a `T` or an error. The OpenAPI document describes it by `T`.
///
/// The body is serialised when the reply is made. A large report is therefore serialised on its own blocking thread,
/// where it does not hold up other requests.
pub(crate) struct Reply<T> {
    response: Response,
    documented_type: PhantomData<fn() -> T>,
}

impl<T: IntoResponse> Reply<T> {
    pub fn new(result: Result<T, ApiError>) -> Reply<T> {
        Reply { response: result.into_response(), documented_type: PhantomData }
    }
}

impl<T> IntoResponse for Reply<T> {
    fn into_response(self) -> Response {
        self.response
    }
}

impl<T: OperationOutput> OperationOutput for Reply<T> {
    type Inner = T::Inner;

    fn inferred_responses(
        context: &mut GenContext,
        operation: &mut Operation,
    ) -> Vec<(Option<openapi::StatusCode>, openapi::Response)> {
        let mut responses = T::inferred_responses(context, operation);
        for (_, response) in &mut responses {
            if response.description.is_empty() {
                response.description = "The request succeeded.".to_owned();
            }
        }
        responses
    }
}

/// A response whose body is plain text.
pub(crate) struct PlainText {
    pub status: StatusCode,
    pub content_type: &'static str,
    pub text: String,
}

impl IntoResponse for PlainText {
    fn into_response(self) -> Response {
        (self.status, [(axum::http::header::CONTENT_TYPE, self.content_type)], self.text).into_response()
    }
}

impl OperationOutput for PlainText {
    type Inner = String;

    fn inferred_responses(
        _context: &mut GenContext,
        _operation: &mut Operation,
    ) -> Vec<(Option<openapi::StatusCode>, openapi::Response)> {
        let content = [("text/plain".to_owned(), media_type(json_schema!({"type": "string"})))].into();
        vec![(Some(openapi::StatusCode::Code(200)), openapi::Response { content, ..Default::default() })]
    }
}

/// Documents that a route answers with a `T` under `status`.
pub(crate) fn describe_response<T: OperationOutput>(
    context: &mut GenContext,
    operation: &mut Operation,
    status: StatusCode,
    description: &str,
) -> (Option<openapi::StatusCode>, openapi::Response) {
    let mut response = T::operation_response(context, operation).unwrap_or_default();
    response.description = description.to_owned();
    (Some(openapi::StatusCode::Code(status.as_u16())), response)
}

pub(crate) fn media_type(json_schema: Schema) -> MediaType {
    MediaType { schema: Some(SchemaObject { json_schema, example: None, external_docs: None }), ..MediaType::default() }
}

/// Logs `cause` and returns a 500 that does not repeat it, since a database error may quote any tenant's figures.
pub(crate) fn internal_error(cause: impl Display) -> ApiError {
    tracing::error!("cannot answer a request: {cause}");
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "the aggregator failed; its log says why")
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> ApiError {
        match error {
            StoreError::Refused(cause) => ApiError::bad_request(cause),
            other => internal_error(other),
        }
    }
}
