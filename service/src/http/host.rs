//! Protects a server that has no password, and relies on its loopback address, against DNS rebinding.
//!
//! A web page can reach such a server by pointing a name of its own at 127.0.0.1. Its requests then carry that name in
//! their `Host` header, and are refused for it.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::ApiError;
use super::web_config::WebConfig;

/// Whether the request asks for `localhost` or for an IP address. One with no `Host` is not a browser's, and passes.
pub fn is_local(headers: &HeaderMap) -> bool {
    headers.get_all(header::HOST).iter().all(is_local_name)
}

fn is_local_name(host: &HeaderValue) -> bool {
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
}

/// A middleware that refuses requests for any other host name, unless the web config requires a password.
pub async fn guard(Extension(config): Extension<Arc<WebConfig>>, request: Request, next: Next) -> Response {
    if config.users.is_empty() && !is_local(request.headers()) {
        let cause = "this server listens on loopback with no password, so address it as localhost or by IP address";
        return ApiError::new(StatusCode::FORBIDDEN, cause).into_response();
    }
    next.run(request).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_localhost_and_addresses_are_local() {
        let is_local = |host| is_local_name(&HeaderValue::from_static(host));
        for host in ["localhost", "LocalHost:9410", "127.0.0.1:9410", "[::1]:9410"] {
            assert!(is_local(host), "{host}");
        }
        for host in ["rebound.example", "localhost.rebound.example", "127.0.0.1.rebound.example:80", "a{b.example", ""]
        {
            assert!(!is_local(host), "{host}");
        }
    }
}
