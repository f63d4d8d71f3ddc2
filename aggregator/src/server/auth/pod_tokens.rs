//! Finds out which node a pod's service-account token comes from, by asking the Kubernetes API server to review it.
//!
//! The answers are cached. Anyone can send a token that looks right, so reviews of unknown tokens are limited, both for
//! each address and in total. A token that was accepted before has a rate limit of its own, which others cannot use up.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use gpuledger_model::ids::Digest;
use gpuledger_model::text::printable;
use gpuledger_service::http::ApiError;
use gpuledger_service::http::rate::RateLimiter;

use super::gate::unauthorized;
use super::service_account::{AUDIENCE, ServiceAccount};
use super::token_review::{TokenReviewer, TokenStatus};
use crate::server::limits::Rate;

/// How long an acceptance is cached. A token may go on working this long after it expires or its pod is deleted.
const ACCEPTANCE_TTL: Duration = Duration::from_secs(120);
/// How long a rejection is cached.
const REJECTION_TTL: Duration = Duration::from_secs(10);
/// How long after its last review an accepted token keeps its own rate limit.
const KNOWN_TOKEN_TTL: Duration = Duration::from_secs(3_600);
/// The rate of reviews for one address, or for one known token.
const CALLER_REVIEW_RATE: Rate = Rate { per_second: 5, burst: 50 };
/// The rate of reviews for all unknown tokens together. This also bounds the size of the cache.
const TOTAL_REVIEW_RATE: Rate = Rate { per_second: 50, burst: 200 };

const NO_NODE: &str = "this token names no node; use the projected token of a pod that runs on a node, \
                       with Kubernetes 1.30 or later";

/// The name of the token's node, or the reason why the token is refused.
type Verdict = Result<String, ApiError>;

/// Whose rate limit a review is counted against.
#[derive(PartialEq, Eq, Hash)]
enum RateKey {
    Address(IpAddr),
    KnownToken(Digest),
}

#[derive(Clone)]
struct CachedReview {
    reviewed_at: Instant,
    verdict: Verdict,
}

/// The recent reviews, each under the hash of its token, and the limits on making more.
struct ReviewCache {
    reviews: Mutex<HashMap<Digest, CachedReview>>,
    per_caller: RateLimiter<RateKey>,
    total: RateLimiter<()>,
}

impl ReviewCache {
    fn new() -> ReviewCache {
        ReviewCache {
            reviews: Mutex::default(),
            per_caller: CALLER_REVIEW_RATE.limiter(),
            total: TOTAL_REVIEW_RATE.limiter(),
        }
    }

    fn reviews(&self) -> MutexGuard<'_, HashMap<Digest, CachedReview>> {
        self.reviews.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the verdict if it can be given without asking the API server.
    ///
    /// `None` means that the caller must ask for a review, which has already been counted against the limits.
    fn verdict(&self, token: Digest, address: IpAddr, now: Instant) -> Option<Verdict> {
        let cached = self.reviews().get(&token).cloned();
        let mut was_accepted = false;
        if let Some(CachedReview { reviewed_at, verdict }) = cached {
            was_accepted = verdict.is_ok();
            let ttl = if was_accepted { ACCEPTANCE_TTL } else { REJECTION_TTL };
            if now - reviewed_at < ttl {
                return Some(verdict);
            }
        }

        let may_review = if was_accepted {
            self.per_caller.admits(RateKey::KnownToken(token), now)
        } else {
            self.per_caller.admits(RateKey::Address(address), now) && self.total.admits((), now)
        };
        if may_review {
            return None;
        }
        Some(Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too many tokens wait to be reviewed; try again")))
    }

    fn insert(&self, token: Digest, verdict: Verdict, now: Instant) {
        let mut reviews = self.reviews();
        // Old reviews are dropped only when the map would otherwise grow, so that an insertion is cheap on average.
        if reviews.len() == reviews.capacity() {
            reviews.retain(|_, review| {
                let ttl = if review.verdict.is_ok() { KNOWN_TOKEN_TTL } else { REJECTION_TTL };
                now - review.reviewed_at < ttl
            });
        }
        reviews.insert(token, CachedReview { reviewed_at: now, verdict });
    }
}

/// Authenticates exporters by the service-account tokens of their pods.
pub struct PodTokens {
    account: ServiceAccount,
    reviewer: TokenReviewer,
    cache: ReviewCache,
    /// The cause of the last failed review. It is kept so that a failure is logged once, and not once for each node.
    last_failure: Mutex<Option<String>>,
}

impl PodTokens {
    /// Accepts the tokens of `account`. Without a `kubeconfig`, reviews are made with this pod's own credentials.
    pub async fn new(account: ServiceAccount, kubeconfig: Option<PathBuf>) -> Result<PodTokens, String> {
        let reviewer = TokenReviewer::new(kubeconfig).await?;
        Ok(PodTokens { account, reviewer, cache: ReviewCache::new(), last_failure: Mutex::default() })
    }

    /// Returns the name of the node on which the token's pod runs.
    pub(super) async fn node_name(&self, token: &str, address: IpAddr) -> Verdict {
        self.account.check_claims(token).map_err(unauthorized)?;

        let digest = Digest::sha256(token.as_bytes());
        if let Some(verdict) = self.cache.verdict(digest, address, Instant::now()) {
            return verdict;
        }

        let verdict = match self.review(token).await? {
            TokenStatus::Rejected(cause) => Err(unauthorized(format!("the API server rejects this token: {cause}"))),
            TokenStatus::Authenticated { user, .. } if user != self.account.user_name() => {
                Err(unauthorized("the API server takes this token for another user's"))
            }
            TokenStatus::Authenticated { node, .. } => {
                node.ok_or_else(|| ApiError::new(StatusCode::FORBIDDEN, NO_NODE))
            }
        };
        self.cache.insert(digest, verdict.clone(), Instant::now());
        verdict
    }

    async fn review(&self, token: &str) -> Result<TokenStatus, ApiError> {
        let result = self.reviewer.review(token, AUDIENCE).await;
        let mut last_failure = self.last_failure.lock().unwrap_or_else(PoisonError::into_inner);
        match result {
            Ok(status) => {
                *last_failure = None;
                Ok(status)
            }
            Err(cause) => {
                if last_failure.as_ref() != Some(&cause) {
                    tracing::error!(
                        "cannot review the tokens of {}, so usage waits on the nodes: {}",
                        self.account,
                        printable(&cause)
                    );
                }
                *last_failure = Some(cause);
                let message = "the token cannot be reviewed now; the aggregator's log says why; try again";
                Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(number: u32) -> Digest {
        Digest::sha256(&number.to_le_bytes())
    }

    fn address(number: u8) -> IpAddr {
        IpAddr::from([127, 0, 0, number])
    }

    #[test]
    fn a_verdict_is_cached_for_a_bounded_time() {
        let cache = ReviewCache::new();
        let start = Instant::now();
        cache.insert(token(1), Ok("n1".into()), start);
        cache.insert(token(2), Err(ApiError::bad_request("no")), start);
        let accepted = |number, seconds| {
            let verdict = cache.verdict(token(number), address(1), start + Duration::from_secs(seconds));
            verdict.map(|verdict| verdict.is_ok())
        };
        assert_eq!([accepted(2, 9), accepted(2, 10)], [Some(false), None]);
        assert_eq!([accepted(1, 119), accepted(1, 120)], [Some(true), None]);
    }

    #[test]
    fn unknown_tokens_cause_a_bounded_number_of_reviews_and_cannot_keep_a_known_token_out() {
        let cache = ReviewCache::new();
        let start = Instant::now();
        cache.insert(token(0), Ok("n1".into()), start);
        let now = start + ACCEPTANCE_TTL;
        let reviews =
            |host| (1..1_000).filter(|&number| cache.verdict(token(number), address(host), now).is_none()).count();
        assert_eq!([1, 2, 3, 4, 5].map(reviews), [50, 50, 50, 50, 0]);
        assert!(cache.verdict(token(0), address(1), now).is_none());
    }

    #[test]
    fn refused_tokens_do_not_pile_up() {
        let cache = ReviewCache::new();
        let start = Instant::now();
        for second in 0..10_000 {
            cache.insert(token(second), Err(ApiError::bad_request("no")), start + Duration::from_secs(second.into()));
        }
        assert!(cache.reviews().len() < 100);
    }
}
