//! Lets object_store use the IAM role of the pod, the container or the instance.
//!
//! object_store chooses the role and fetches its credentials. But whenever it finds no other role it asks the instance
//! metadata service, and its errors name only a request. So [`Role::find`] works out beforehand which role it will
//! choose, to refuse a choice that the operator did not mean and to name the role in an error.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::time::Duration;

use axum::http::{HeaderValue, Uri};
use gpuledger_model::config::Endpoint;
use nix::sys::memfd::{MFdFlags, memfd_create};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};

use super::{Bucket, Environment, variable};
use crate::archive::storage::describe;

const NO_CREDENTIALS: &str = "there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
                              archive.credentials_file, or give the pod or the instance a role";
const AMAZON_DOMAINS: [&str; 3] = [".amazonaws.com", ".amazonaws.com.cn", ".api.aws"];
const CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(90);
/// Outside EC2 nothing answers at the metadata address, and the error should come soon.
const METADATA_TIMEOUT: Duration = Duration::from_secs(6);

/// The variables that are passed to object_store. Of two for one key, the later counts.
const VARIABLES: [(Key, &str); 8] = [
    (Key::WebIdentityTokenFile, "AWS_WEB_IDENTITY_TOKEN_FILE"),
    (Key::RoleArn, "AWS_ROLE_ARN"),
    (Key::RoleSessionName, "AWS_ROLE_SESSION_NAME"),
    (Key::StsEndpoint, "AWS_ENDPOINT_URL"),
    (Key::StsEndpoint, "AWS_ENDPOINT_URL_STS"),
    (Key::ContainerCredentialsRelativeUri, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"),
    (Key::ContainerCredentialsFullUri, "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
    (Key::ContainerAuthorizationTokenFile, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
];

/// A source of temporary credentials. The order is that in which object_store and AWS's own tools try them.
pub(super) enum Role {
    /// A role that STS grants for a token, as with EKS's roles for service accounts.
    WebIdentity { token_file: String, arn: String },
    /// The role of an ECS task.
    Task,
    /// The role that EKS Pod Identity grants, or another agent with the same protocol.
    Container,
    /// The role of an EC2 instance. With no endpoint, the metadata service is asked at its usual address.
    Instance { endpoint: Option<String> },
}

impl Role {
    /// Finds the role from the variables alone, without a request. `storage` is `None` for Amazon's S3.
    pub fn find(storage: Option<&Endpoint>, variable: Environment) -> Result<Role, String> {
        match (variable("AWS_WEB_IDENTITY_TOKEN_FILE"), variable("AWS_ROLE_ARN")) {
            (Some(token_file), Some(arn)) => return Ok(Role::WebIdentity { token_file, arn }),
            (None, None) => {}
            _ => return Err("only one of AWS_WEB_IDENTITY_TOKEN_FILE and AWS_ROLE_ARN is set".to_owned()),
        }
        if variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI").is_some() {
            return Ok(Role::Task);
        }
        if variable("AWS_CONTAINER_CREDENTIALS_FULL_URI").is_some() {
            return Ok(Role::Container);
        }
        if variable("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Err(NO_CREDENTIALS.to_owned());
        }

        // A forgotten key must not send the instance's session token to another provider's server.
        let endpoint = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT");
        if endpoint.is_none() && !storage.is_none_or(is_amazon) {
            return Err(format!(
                "{NO_CREDENTIALS}. For a server that is not Amazon's, an instance's role needs \
                 AWS_EC2_METADATA_SERVICE_ENDPOINT"
            ));
        }
        Ok(Role::Instance { endpoint })
    }

    /// Builds the store and has it fetch its first credentials, so that a failure can be put down to this role.
    pub async fn connect(&self, mut builder: AmazonS3Builder) -> Result<Bucket, String> {
        for (key, name) in VARIABLES {
            if let Some(value) = variable(name) {
                builder = builder.with_config(key, value);
            }
        }
        if let Role::Instance { endpoint: Some(endpoint) } = self {
            builder = builder.with_metadata_endpoint(endpoint.trim_end_matches('/'));
        }

        // object_store takes a container's token only from a file, and without that file it would ask the instance.
        let mut token_file = None;
        if matches!(self, Role::Container) && variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE").is_none() {
            let token = variable("AWS_CONTAINER_AUTHORIZATION_TOKEN").unwrap_or_default();
            if HeaderValue::try_from(&token).is_err() {
                return Err("AWS_CONTAINER_AUTHORIZATION_TOKEN has a character that no header can have".to_owned());
            }
            let file = in_memory_file(&token).map_err(|error| format!("cannot keep the container's token: {error}"))?;
            let path = format!("/proc/self/fd/{}", file.as_raw_fd());
            builder = builder.with_config(Key::ContainerAuthorizationTokenFile, path);
            token_file = Some(file);
        }

        let store = builder.build().map_err(|error| error.to_string())?;
        let timeout = if matches!(self, Role::Instance { .. }) { METADATA_TIMEOUT } else { CREDENTIALS_TIMEOUT };
        let fetched = tokio::time::timeout(timeout, store.credentials().get_credential()).await;
        match fetched {
            Ok(Ok(_)) => Ok(Bucket { store, token_file }),
            Ok(Err(error)) => Err(format!("{}: {}", self.failure(), describe(&error))),
            Err(_) => Err(format!("{}: there was no answer within {} s", self.failure(), timeout.as_secs())),
        }
    }

    fn failure(&self) -> String {
        match self {
            Role::WebIdentity { token_file, arn } => {
                format!("the role {arn} cannot be assumed with the token in {token_file}")
            }
            Role::Task => "the task's role gave no credentials".to_owned(),
            Role::Container => "the container's role gave no credentials".to_owned(),
            Role::Instance { .. } => format!("{NO_CREDENTIALS}. The metadata service gave none"),
        }
    }
}

fn is_amazon(Endpoint(url): &Endpoint) -> bool {
    let Ok(uri) = url.parse::<Uri>() else { return false };
    uri.host().is_some_and(|host| AMAZON_DOMAINS.iter().any(|domain| host.ends_with(domain)))
}

/// Makes a file that has no name and is on no disk.
fn in_memory_file(content: &str) -> io::Result<File> {
    let mut file = File::from(memfd_create("token", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(content.as_bytes())?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(storage: Option<&str>, variables: &[(&str, &str)]) -> Result<Role, String> {
        let variable =
            |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned());
        Role::find(storage.map(|url| url.parse().unwrap()).as_ref(), &variable)
    }

    #[test]
    fn the_instance_is_chosen_only_for_amazon_and_only_when_no_variable_names_another_role() {
        for storage in [None, Some("https://bucket.vpce-1.s3.eu-west-1.vpce.amazonaws.com")] {
            assert!(matches!(find(storage, &[]), Ok(Role::Instance { endpoint: None })));
        }
        for storage in ["https://s3.example.com", "https://amazonaws.com.example.com", "http://127.0.0.1:9000"] {
            assert!(find(Some(storage), &[]).is_err_and(|error| error.contains("not Amazon's")));
        }
        assert!(find(None, &[("AWS_EC2_METADATA_DISABLED", "True")]).is_err_and(|error| error == NO_CREDENTIALS));
        assert!(find(None, &[("AWS_ROLE_ARN", "arn")]).is_err_and(|error| error.contains("only one of")));
        assert!(matches!(find(None, &[("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/v2")]), Ok(Role::Task)));
    }
}
