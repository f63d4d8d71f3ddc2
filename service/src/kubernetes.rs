//! Connects to the Kubernetes API server, and puts a time limit on its calls.

use std::path::Path;
use std::time::Duration;

use kube::Client;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::time::timeout;

use crate::errors::with_causes;

/// Never a user's own kubeconfig, which may be for another cluster.
pub async fn connect(kubeconfig: Option<&Path>) -> Result<Client, String> {
    let mut config = match kubeconfig {
        Some(path) => async {
            kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await
        }
        .await
        // Its causes would quote the file, which has credentials in it.
        .map_err(|error| match error {
            kube::config::KubeconfigError::ReadConfig(cause, _) => format!("{}: {cause}", path.display()),
            _ => format!("{} is not a kubeconfig with a usable current context", path.display()),
        })?,
        None => kube::Config::incluster()
            .map_err(|_| "there is no service account; run in a pod, or set kubernetes.kubeconfig".to_owned())?,
    };
    config.connect_timeout = Some(Duration::from_secs(5));
    // Each caller tries again in its own way, and to an eviction 429 is an answer.
    config.default_retry = false;
    Client::try_from(config).map_err(|error| with_causes(&error))
}

pub struct Failure {
    pub status: Option<u16>,
    pub cause: String,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Failure { status: None, cause }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Failure { status: Some(status.code), cause: status.message },
            error => with_causes(&error).into(),
        }
    }
}

pub async fn within<T>(limit: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    Ok(timeout(limit, call).await.map_err(|_| "the API server does not answer".to_owned())??)
}
