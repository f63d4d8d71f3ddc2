//! Finds the node that a pod's service-account token is from, by asking the API server.
//!
//! Answers are cached. Anyone can send a token that looks right, so reviews of unknown tokens are limited for each
//! address and in all. A token that was accepted before has an allowance of its own, which strangers cannot use up.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use gpuledger_model::ids::Digest;
use gpuledger_model::text::printable;
use gpuledger_service::http::Refusal;
use gpuledger_service::http::rate::Limiter;

use crate::access::{AUDIENCE, ServiceAccount};
use crate::server::auth::token_review::{TokenReviewer, TokenStatus};

/// How long a token may go on working after its expiry, or after its pod was deleted.
const ACCEPTED_FOR: Duration = Duration::from_secs(120);
const REFUSED_FOR: Duration = Duration::from_secs(10);
/// How long after its last review an accepted token keeps its own allowance.
const KNOWN_FOR: Duration = Duration::from_secs(3_600);
/// Reviews a second, and at once, for one address or one known token.
const CALLER_RATE: (u32, u32) = (5, 50);
/// Reviews a second, and at once, of all unknown tokens. This also bounds the size of the cache.
const TOTAL_RATE: (u32, u32) = (50, 200);

const NO_NODE: &str = "this token names no node; use the projected token of a pod that runs on a node, \
                       with Kubernetes 1.30 or later";

/// The node's name, or why the token is refused.
type Answer = Result<String, Refusal>;

#[derive(PartialEq, Eq, Hash)]
enum Allowance {
    Address(IpAddr),
    KnownToken(Digest),
}

struct ReviewCache {
    answers: Mutex<HashMap<Digest, (Instant, Answer)>>,
    per_caller: Limiter<Allowance>,
    total: Limiter<()>,
}

impl ReviewCache {
    fn new() -> ReviewCache {
        ReviewCache {
            answers: Mutex::default(),
            per_caller: Limiter::new(Duration::from_secs(1) / CALLER_RATE.0, CALLER_RATE.1),
            total: Limiter::new(Duration::from_secs(1) / TOTAL_RATE.0, TOTAL_RATE.1),
        }
    }

    fn answers(&self) -> MutexGuard<'_, HashMap<Digest, (Instant, Answer)>> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` means that the API server is to be asked, and has been counted against the limits.
    fn answer(&self, token: Digest, address: IpAddr, now: Instant) -> Option<Answer> {
        let cached = self.answers().get(&token).cloned();
        let may_ask = match cached {
            Some((at, Ok(node))) if now - at < ACCEPTED_FOR => return Some(Ok(node)),
            Some((at, Err(refusal))) if now - at < REFUSED_FOR => return Some(Err(refusal)),
            Some((_, Ok(_))) => self.per_caller.admits(Allowance::KnownToken(token), now),
            _ => self.per_caller.admits(Allowance::Address(address), now) && self.total.admits((), now),
        };
        let cause = "too many tokens wait to be reviewed; try again";
        (!may_ask).then(|| Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, cause)))
    }

    fn insert(&self, token: Digest, answer: Answer, now: Instant) {
        let mut answers = self.answers();
        if answers.len() == answers.capacity() {
            answers.retain(|_, (at, answer)| now - *at < if answer.is_ok() { KNOWN_FOR } else { REFUSED_FOR });
        }
        answers.insert(token, (now, answer));
    }
}

pub struct PodTokens {
    account: ServiceAccount,
    reviewer: TokenReviewer,
    cache: ReviewCache,
    /// It is logged once, and not for each node.
    last_failure: Mutex<Option<String>>,
}

impl PodTokens {
    pub async fn new(account: ServiceAccount, kubeconfig: Option<PathBuf>) -> Result<PodTokens, String> {
        let reviewer = TokenReviewer::new(kubeconfig).await?;
        Ok(PodTokens { account, reviewer, cache: ReviewCache::new(), last_failure: Mutex::default() })
    }

    pub(super) async fn node_of(&self, token: &str, address: IpAddr) -> Answer {
        let unauthorized = |cause: String| Refusal::new(StatusCode::UNAUTHORIZED, cause);
        self.account.check_claims(token).map_err(unauthorized)?;
        let digest = Digest::of(token.as_bytes());
        if let Some(answer) = self.cache.answer(digest, address, Instant::now()) {
            return answer;
        }
        let answer = match self.review(token).await? {
            TokenStatus::Rejected(cause) => Err(unauthorized(format!("the API server rejects this token: {cause}"))),
            TokenStatus::Authenticated { user, .. } if user != self.account.user() => {
                Err(unauthorized("the API server takes this token for another user's".to_owned()))
            }
            TokenStatus::Authenticated { node, .. } => node.ok_or_else(|| Refusal::new(StatusCode::FORBIDDEN, NO_NODE)),
        };
        self.cache.insert(digest, answer.clone(), Instant::now());
        answer
    }

    async fn review(&self, token: &str) -> Result<TokenStatus, Refusal> {
        let result = self.reviewer.review(token, AUDIENCE).await;
        let mut last_failure = self.last_failure.lock().unwrap_or_else(PoisonError::into_inner);
        let failure = result.as_ref().err().cloned();
        if let Some(cause) = failure.as_ref().filter(|_| failure != *last_failure) {
            tracing::error!(
                "cannot review the tokens of {}, so usage waits on the nodes: {}",
                self.account,
                printable(cause)
            );
        }
        *last_failure = failure;
        let cause = "the token cannot be reviewed now; the aggregator's log says why; try again";
        result.map_err(|_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(number: u32) -> Digest {
        Digest::of(&number.to_le_bytes())
    }

    fn address(number: u8) -> IpAddr {
        IpAddr::from([127, 0, 0, number])
    }

    #[test]
    fn an_answer_is_cached_for_a_bounded_time() {
        let cache = ReviewCache::new();
        let start = Instant::now();
        cache.insert(token(1), Ok("n1".into()), start);
        cache.insert(token(2), Err(Refusal::bad("no")), start);
        let accepted = |number, seconds| {
            let answer = cache.answer(token(number), address(1), start + Duration::from_secs(seconds));
            answer.map(|answer| answer.is_ok())
        };
        assert_eq!([accepted(2, 9), accepted(2, 10)], [Some(false), None]);
        assert_eq!([accepted(1, 119), accepted(1, 120)], [Some(true), None]);
    }

    #[test]
    fn strangers_cause_a_bounded_number_of_reviews_and_cannot_keep_a_known_token_out() {
        let cache = ReviewCache::new();
        let start = Instant::now();
        cache.insert(token(0), Ok("n1".into()), start);
        let now = start + ACCEPTED_FOR;
        let reviews = |from| (1..1_000).filter(|&n| cache.answer(token(n), address(from), now).is_none()).count();
        assert_eq!([1, 2, 3, 4, 5].map(reviews), [50, 50, 50, 50, 0]);
        assert!(cache.answer(token(0), address(1), now).is_none());
    }

    #[test]
    fn refused_tokens_do_not_pile_up() {
        let cache = ReviewCache::new();
        let start = Instant::now();
        for second in 0..10_000 {
            cache.insert(token(second), Err(Refusal::bad("no")), start + Duration::from_secs(second.into()));
        }
        assert!(cache.answers().len() < 100);
    }
}
