//! A client of the Kubernetes TokenReview API, which says whether a service-account token is valid and whose it is.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use gpuledger_service::kubernetes::{connect, with_timeout};
use gpuledger_service::threads::lock;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use kube::api::PostParams;
use kube::{Api, Client};

/// This is well within the time that a node waits for its receipt.
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);
const NODE_NAME_KEY: &str = "authentication.kubernetes.io/node-name";

/// What the API server says about a token.
pub(super) enum TokenStatus {
    /// The token is valid. `node` is the node of the pod that it is bound to.
    Authenticated { user: String, node: Option<String> },
    /// The token is not valid, for this reason.
    Rejected(String),
}

/// Sends tokens to the API server for review.
pub(super) struct TokenReviewer {
    kubeconfig: Option<PathBuf>,
    /// The client is dropped after a failure, so that the next review reads any renewed credentials.
    client: Mutex<Option<Client>>,
}

impl TokenReviewer {
    /// Checks that there are credentials, and sends no request. Without `kubeconfig` they are the pod's own.
    pub async fn new(kubeconfig: Option<PathBuf>) -> Result<TokenReviewer, String> {
        connect(kubeconfig.as_deref()).await?;
        Ok(TokenReviewer { kubeconfig, client: Mutex::default() })
    }

    /// Reviews a token. An error means that the review could not be made, and says nothing about the token.
    pub async fn review(&self, token: &str, audience: &str) -> Result<TokenStatus, String> {
        let cached = lock(&self.client).clone();
        let client = match cached {
            Some(client) => client,
            None => connect(self.kubeconfig.as_deref()).await?,
        };

        let audiences = Some(vec![audience.to_owned()]);
        let spec = TokenReviewSpec { token: Some(token.to_owned()), audiences };
        let request = TokenReview { spec, ..TokenReview::default() };
        let reviews = Api::<TokenReview>::all(client.clone());
        let answer = with_timeout(REVIEW_TIMEOUT, reviews.create(&PostParams::default(), &request)).await;
        *lock(&self.client) = answer.is_ok().then_some(client);

        let review = answer.map_err(|failure| failure.cause)?;
        Ok(interpret(review.status.unwrap_or_default(), audience))
    }
}

fn interpret(review: TokenReviewStatus, audience: &str) -> TokenStatus {
    if review.authenticated != Some(true) {
        return TokenStatus::Rejected(review.error.unwrap_or_else(|| "it gives no cause".to_owned()));
    }
    // An authenticator that knows nothing of audiences leaves them out.
    if !review.audiences.unwrap_or_default().iter().any(|name| name == audience) {
        return TokenStatus::Rejected(format!("it does not confirm the audience {audience}"));
    }

    let user = review.user.unwrap_or_default();
    let nodes = user.extra.unwrap_or_default().remove(NODE_NAME_KEY).unwrap_or_default();
    let node = nodes.into_iter().find(|name| !name.is_empty());
    TokenStatus::Authenticated { user: user.username.unwrap_or_default(), node }
}
