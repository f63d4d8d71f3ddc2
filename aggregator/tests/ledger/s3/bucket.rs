//! A stand-in for an S3 bucket that has Object Lock with a default retention. It follows Amazon's API reference.
//!
//! A write needs a matching checksum. A delete without a version only hides the object behind a marker.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::Request;
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{SHA256, digest};

use crate::loopback::{Loopback, fields, response};

/// The contents and the settings of a bucket, which a test may read and change.
#[derive(Default)]
pub struct State {
    /// The current version of each key that has no delete marker.
    pub objects: BTreeMap<String, Bytes>,
    /// The key's id and the session token of each request.
    pub callers: BTreeSet<String>,
    /// Deletes fail, as they do under some bucket policies and on servers that keep no versions.
    pub refuses_deletes: bool,
}

/// A running stand-in for a bucket.
pub struct Bucket {
    pub state: Arc<Mutex<State>>,
    pub server: Loopback,
}

/// Returns the value of a header, or an empty text if the request lacks it.
pub fn header<'a>(request: &'a Request<Bytes>, name: &str) -> &'a str {
    request.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

fn error(status: u16, code: &str, message: &str) -> Response {
    response(status, &[], format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>"))
}

impl Bucket {
    /// Starts an empty bucket with the name `books`.
    pub fn start() -> Bucket {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        Bucket { state, server: Loopback::start(move |request| shared.lock().unwrap().respond(&request)) }
    }
}

impl State {
    fn respond(&mut self, request: &Request<Bytes>) -> Response {
        let scope = header(request, "authorization").strip_prefix("AWS4-HMAC-SHA256 Credential=").unwrap();
        let key_id = scope.split('/').next().unwrap();
        self.callers.insert(format!("{key_id} {}", header(request, "x-amz-security-token")));

        let key = request.uri().path().strip_prefix("/books").unwrap().trim_start_matches('/').replace("%3D", "=");
        match request.method().as_str() {
            "GET" if key.is_empty() => self.list(request),
            "GET" => match self.objects.get(&key) {
                Some(content) => response(200, &[("ETag", "\"1\"")], content.clone()),
                None => error(404, "NoSuchKey", "The specified key does not exist."),
            },
            "PUT" => self.put(key, request),
            "DELETE" if self.refuses_deletes => error(403, "AccessDenied", "Access Denied"),
            "DELETE" => {
                self.objects.remove(&key);
                response(204, &[("x-amz-delete-marker", "true")], "")
            }
            _ => error(405, "MethodNotAllowed", "The specified method is not allowed against this resource."),
        }
    }

    fn put(&mut self, key: String, request: &Request<Bytes>) -> Response {
        let checksum = header(request, "x-amz-checksum-sha256");
        if checksum.is_empty() {
            let message = "Content-MD5 OR x-amz-checksum- HTTP header is required for Put Object requests with Object \
                           Lock parameters";
            error(400, "InvalidRequest", message)
        } else if checksum != BASE64_STANDARD.encode(digest(&SHA256, request.body())) {
            error(400, "BadDigest", "The SHA256 you specified did not match the calculated checksum.")
        } else if header(request, "if-none-match") == "*" && self.objects.contains_key(&key) {
            error(412, "PreconditionFailed", "At least one of the pre-conditions you specified did not hold")
        } else {
            self.objects.insert(key, request.body().clone());
            response(200, &[("ETag", "\"1\"")], "")
        }
    }

    fn list(&self, request: &Request<Bytes>) -> Response {
        let query = fields(request.uri().query().unwrap().as_bytes());
        let prefix = query.get("prefix").map_or("", String::as_str);
        let mut elements = BTreeSet::new();
        for (key, content) in &self.objects {
            let Some(relative) = key.strip_prefix(prefix) else { continue };
            elements.insert(match relative.split_once('/') {
                Some((folder, _)) if query.contains_key("delimiter") => {
                    format!("<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>")
                }
                _ => format!(
                    "<Contents><Key>{key}</Key><LastModified>2025-11-01T00:00:00.000Z</LastModified>\
                     <Size>{}</Size></Contents>",
                    content.len()
                ),
            });
        }
        let elements: String = elements.into_iter().collect();
        response(200, &[], format!("<ListBucketResult>{elements}</ListBucketResult>"))
    }
}
