//! Sets up the client for S3-compatible storage.

use std::sync::Arc;
use std::time::Duration;

use gpuledger_http::client::{Client, Credentials};
use gpuledger_model::config::{Archive, Endpoint};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{RetryConfig, StaticCredentialProvider};

use super::transport::Transport;
use super::{ArchiveError, credentials};

/// For one request, which has up to one part of a file.
const PATIENCE: Duration = Duration::from_secs(120);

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
    let credential = credentials::find(settings, &variable).map_err(failed)?;
    let ca_file = settings.ca_file.clone().or_else(|| variable("AWS_CA_BUNDLE").map(Into::into));
    let with_tls = endpoint.as_ref().is_none_or(|own| own.0.starts_with("https"));
    let client = Client::new(Credentials { ca_file, ..Credentials::default() }, with_tls, PATIENCE);
    let agent = client.map_err(|error| failed(error.to_string()))?.session().agent.clone();

    // A builder that is given no credentials would look for a metadata service.
    let builder = AmazonS3Builder::new()
        .with_credentials(Arc::new(StaticCredentialProvider::new(credential)))
        .with_http_connector(Transport(agent))
        .with_retry(RetryConfig { max_retries: 5, ..RetryConfig::default() })
        .with_disable_bulk_delete(true)
        .with_allow_http(!with_tls)
        .with_bucket_name(bucket)
        .with_region(region);
    let builder = endpoint.into_iter().fold(builder, |builder, own| builder.with_endpoint(own.0));
    builder.build().map_err(|error| failed(error.to_string()))
}
