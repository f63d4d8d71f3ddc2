//! Connects to the Kubernetes API server, and puts a time limit on its calls.

use std::path::Path;
use std::time::Duration;

use kube::Client;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use tokio::time::timeout;

use crate::errors::with_causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

async fn read_kubeconfig(path: &Path) -> Result<kube::Config, KubeconfigError> {
    kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await
}

/// Connects with the given kubeconfig, or else with the pod's service account. It never falls back on the user's own
/// kubeconfig, which may be for another cluster.
pub async fn connect(kubeconfig: Option<&Path>) -> Result<Client, String> {
    let mut config = match kubeconfig {
        // Most of these errors would quote the file, which has credentials in it.
        Some(path) => read_kubeconfig(path).await.map_err(|error| match error {
            KubeconfigError::ReadConfig(cause, _) => format!("{}: {cause}", path.display()),
            _ => format!("{} is not a kubeconfig with a usable current context", path.display()),
        })?,
        None => kube::Config::incluster()
            .map_err(|_| "there is no service account; run in a pod, or set kubernetes.kubeconfig".to_owned())?,
    };
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    // Each caller has its own policy for retries, and for an eviction the status 429 is an answer.
    config.default_retry = false;
    Client::try_from(config).map_err(|error| with_causes(&error))
}

/// Why a call to the API server failed.
pub struct KubernetesError {
    /// The HTTP status, if the server answered.
    pub status: Option<u16>,
    pub cause: String,
}

impl From<String> for KubernetesError {
    fn from(cause: String) -> Self {
        KubernetesError { status: None, cause }
    }
}

impl From<kube::Error> for KubernetesError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => KubernetesError { status: Some(status.code), cause: status.message },
            error => with_causes(&error).into(),
        }
    }
}

/// Awaits a call to the API server for no longer than `limit`.
pub async fn with_timeout<T>(
    limit: Duration,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, KubernetesError> {
    Ok(timeout(limit, call).await.map_err(|_| "the API server does not answer".to_owned())??)
}
