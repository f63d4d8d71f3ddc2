//! Sets up the client for S3-compatible storage.

use std::sync::Arc;
use std::time::Duration;

use gpuledger_model::config::{Archive, Endpoint};
use gpuledger_service::http::client::{Client, Credentials};
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsCredentialProvider, Checksum};
use object_store::{RetryConfig, StaticCredentialProvider};

use super::role::Role;
use super::transport::Transport;
use super::{ArchiveError, credentials};

/// For one request, which has up to one part of a file.
const TIMEOUT: Duration = Duration::from_secs(120);

pub(super) fn connect(bucket: &str, settings: &Archive) -> Result<AmazonS3, ArchiveError> {
    let failed = |cause: String| ArchiveError::Storage { action: "use", place: format!("s3://{bucket}"), cause };
    let variable = |name: &str| std::env::var(name).ok().map(|own| own.trim().to_owned()).filter(|own| !own.is_empty());
    let first = |names: [&'static str; 2]| names.into_iter().find_map(|name| Some((name, variable(name)?)));
    let endpoint = match (&settings.endpoint, first(["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"])) {
        (None, Some((name, url))) => Some(url.parse::<Endpoint>().map_err(|why| failed(format!("{name}: {why}")))?),
        (own, _) => own.clone(),
    };
    let region = settings.region.clone().or_else(|| first(["AWS_REGION", "AWS_DEFAULT_REGION"]).map(|own| own.1));
    let region = region.unwrap_or_else(|| "us-east-1".to_owned());
    if region.is_empty() || !region.bytes().all(|own| own.is_ascii_alphanumeric() || b"-_".contains(&own)) {
        return Err(failed(format!("{region:?} is no region, such as \"eu-central-1\"")));
    }
    let ca_file = settings.ca_file.clone().or_else(|| variable("AWS_CA_BUNDLE").map(Into::into));
    let agent = |with_tls: bool, timeout: Duration| {
        let trust = Credentials { ca_file: ca_file.clone(), ..Credentials::default() };
        let client = Client::new(trust, with_tls, timeout).map_err(|error| failed(error.to_string()))?;
        Ok::<_, ArchiveError>(client.session().agent.clone())
    };
    let provider: AwsCredentialProvider = match credentials::find(settings, &variable).map_err(failed)? {
        Some(key) => Arc::new(StaticCredentialProvider::new(key)),
        None => {
            let role = Role::find(endpoint.as_ref(), &variable).map_err(failed)?;
            let agent = agent(true, role.timeout())?;
            role.provider(agent, bucket, &region).map_err(failed)?
        }
    };

    let with_tls = endpoint.as_ref().is_none_or(|endpoint| endpoint.0.starts_with("https"));
    let mut builder = AmazonS3Builder::new()
        .with_credentials(provider)
        .with_http_connector(Transport { agent: agent(with_tls, TIMEOUT)?, authorization: None })
        .with_retry(RetryConfig { max_retries: 5, ..RetryConfig::default() })
        .with_disable_bulk_delete(true)
        .with_allow_http(!with_tls)
        .with_bucket_name(bucket)
        .with_region(region);
    // A bucket with Object Lock takes no write without a checksum. AWS's tools have this variable for a server that
    // takes none with one.
    if !variable("AWS_REQUEST_CHECKSUM_CALCULATION").is_some_and(|when| when.eq_ignore_ascii_case("when_required")) {
        builder = builder.with_checksum_algorithm(Checksum::SHA256);
    }
    if let Some(endpoint) = endpoint {
        builder = builder.with_endpoint(endpoint.0);
    }
    builder.build().map_err(|error| failed(error.to_string()))
}
