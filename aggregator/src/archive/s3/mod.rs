//! Connects to S3-compatible storage.
//!
//! object_store signs and sends the requests, and fetches and renews a role's credentials. This module tells it what
//! the configuration and the environment ask for. `AmazonS3Builder::from_env` would not do: it reads no credentials
//! file, ignores `AWS_EC2_METADATA_DISABLED`, and obeys variables that turn off signing and the check of certificates.

mod access_key;
mod client;
mod role;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpuledger_model::config::{Archive, Endpoint};
use gpuledger_model::text;
use object_store::aws::{AmazonS3, AmazonS3Builder, Checksum};
use object_store::{RetryConfig, StaticCredentialProvider};

use self::client::Connector;
use self::role::Role;

const MAX_RETRIES: usize = 5;

/// Looks up an environment variable. An empty variable counts as not set.
type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A bucket that is ready for requests.
pub(super) struct Bucket {
    pub store: AmazonS3,
    /// The store reads this file whenever it renews a container's credentials, so it must stay open.
    pub token_file: Option<File>,
}

/// Connects with an access key if there is one, and otherwise with a role. No error contains a secret.
pub(super) async fn connect(bucket: &str, settings: &Archive) -> Result<Bucket, String> {
    let endpoint = endpoint(settings)?;
    let ca_file = settings.ca_file.clone().or_else(|| variable("AWS_CA_BUNDLE").map(PathBuf::from));
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_region(region(settings)?)
        .with_http_connector(Connector::new(ca_file.as_deref())?)
        .with_retry(RetryConfig { max_retries: MAX_RETRIES, ..RetryConfig::default() })
        .with_disable_bulk_delete(true);
    if let Some(Endpoint(url)) = &endpoint {
        builder = builder.with_endpoint(url);
    }

    // A bucket with Object Lock refuses a write that has no checksum. AWS's tools have this variable for a server that
    // refuses a write that has one.
    if !variable("AWS_REQUEST_CHECKSUM_CALCULATION").is_some_and(|when| when.eq_ignore_ascii_case("when_required")) {
        builder = builder.with_checksum_algorithm(Checksum::SHA256);
    }

    if let Some(key) = access_key::find(settings, &variable)? {
        let store = builder.with_credentials(Arc::new(StaticCredentialProvider::new(key))).build();
        return Ok(Bucket { store: store.map_err(|error| error.to_string())?, token_file: None });
    }
    Role::find(endpoint.as_ref(), &variable)?.connect(builder).await
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?.trim().to_owned();
    (!value.is_empty()).then_some(value)
}

/// Returns the server's URL, or `None` for Amazon's.
fn endpoint(settings: &Archive) -> Result<Option<Endpoint>, String> {
    if settings.endpoint.is_some() {
        return Ok(settings.endpoint.clone());
    }
    for name in ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"] {
        if let Some(url) = variable(name) {
            return url.parse().map(Some).map_err(|cause| format!("{name}: {cause}"));
        }
    }
    Ok(None)
}

/// The region is checked because it becomes part of a host name and of a header.
fn region(settings: &Archive) -> Result<String, String> {
    let region = settings.region.clone().or_else(|| variable("AWS_REGION")).or_else(|| variable("AWS_DEFAULT_REGION"));
    let region = region.unwrap_or_else(|| "us-east-1".to_owned());
    if region.is_empty() || !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        return Err(format!("{region:?} is not a region such as \"eu-central-1\""));
    }
    Ok(region)
}

/// Reads a text file that may have a byte-order mark and any kind of line ending.
fn read_text(path: &Path) -> Result<String, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    let decoded = text::decode(&bytes).map_err(|error| error.to_string())?;
    Ok(text::normalize_newlines(&decoded.text).to_string())
}
