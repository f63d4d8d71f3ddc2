//! The response to a request that has failed.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

/// An HTTP error status, with a JSON body whose `error` says what was wrong.
#[derive(Clone, Debug, serde::Serialize)]
pub struct ApiError {
    #[serde(skip)]
    pub status: StatusCode,
    pub error: String,
}

impl ApiError {
    pub fn new(status: StatusCode, cause: impl ToString) -> Self {
        ApiError { status, error: cause.to_string() }
    }

    pub fn bad_request(cause: impl ToString) -> Self {
        ApiError::new(StatusCode::BAD_REQUEST, cause)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        if matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(1));
        }
        // An outer middleware uses this copy to present the error in another form.
        response.extensions_mut().insert(self);
        response
    }
}
