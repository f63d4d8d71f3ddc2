//! The limits on a request's size, rate and time.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode, header};
use gpuledger_http::Refusal;
use gpuledger_http::rate::Limiter;
use gpuledger_model::wire::MAX_BATCH_BYTES;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::access::Caller;

pub const MOST_URL_BYTES: usize = 8 << 10;
pub const MOST_BODY_BYTES: usize = 64 << 10;
/// Of all batches that are on their way to the ledger.
pub const MOST_BATCH_BYTES_IN_HAND: usize = 256 << 20;
/// A second's, and how many at once.
pub const RATE: (u32, u32) = (50, 200);
/// A whole fleet may share one token.
pub const BATCH_RATE: (u32, u32) = (5_000, 20_000);
pub const BODY_TIME: Duration = Duration::from_secs(30);
pub const WAIT_TIME: Duration = Duration::from_secs(10);
pub const REPORT_TIME: Duration = Duration::from_secs(60);
pub const REPORTS: usize = 4;
/// So that tenants cannot keep operators out.
pub const TENANTS_REPORTS: usize = 2;

#[derive(PartialEq, Eq, Hash)]
enum Asker {
    Token(String),
    Address(IpAddr),
    /// Apart from those who are let in from the same address, whom it could else lock out.
    Stranger(IpAddr),
}

pub(super) struct Limits {
    requests: Limiter<Asker>,
    batches: Limiter<Asker>,
    reports: Arc<Semaphore>,
    tenants_reports: Arc<Semaphore>,
    batch_bytes: Arc<Semaphore>,
}

impl Default for Limits {
    fn default() -> Self {
        let limiter = |(rate, burst)| Limiter::new(Duration::from_secs(1) / rate, burst);
        Limits {
            requests: limiter(RATE),
            batches: limiter(BATCH_RATE),
            reports: Semaphore::new(REPORTS).into(),
            tenants_reports: Semaphore::new(TENANTS_REPORTS).into(),
            batch_bytes: Semaphore::new(MOST_BATCH_BYTES_IN_HAND).into(),
        }
    }
}

fn busy(cause: &str) -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, format!("the aggregator is busy with {cause}; try again"))
}

fn stated_length(headers: &HeaderMap) -> Option<usize> {
    headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// One that says that it is too long is refused unread.
pub(super) async fn read_body(headers: &HeaderMap, body: Body, most: usize) -> Result<Bytes, Refusal> {
    let too_long =
        || Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("this route's body has at most {most} bytes"));
    if stated_length(headers).is_some_and(|own| own > most) {
        return Err(too_long());
    }
    match timeout(BODY_TIME, axum::body::to_bytes(body, most)).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(_)) if stated_length(headers).is_none() => Err(too_long()),
        Ok(Err(_)) => Err(Refusal::bad("the body was cut short")),
        Err(_) => Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {BODY_TIME:?} to arrive"))),
    }
}

impl Limits {
    pub fn count(&self, caller: &Caller, address: IpAddr, is_batch: bool) -> Result<(), Refusal> {
        let asker = match (caller, caller.token()) {
            (_, Some(token)) => Asker::Token(token.id.clone()),
            (Caller::Stranger, _) => Asker::Stranger(address),
            _ => Asker::Address(address),
        };
        let (limiter, (rate, burst)) = if is_batch { (&self.batches, BATCH_RATE) } else { (&self.requests, RATE) };
        limiter.admits(asker, Instant::now()).then_some(()).ok_or_else(|| {
            let cause = format!("too many requests: a caller may make {rate} a second, and {burst} at once");
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, cause)
        })
    }

    /// The turn lasts until what is returned is dropped.
    pub async fn turn_to_report(&self, caller: &Caller) -> Result<Vec<OwnedSemaphorePermit>, Refusal> {
        let turn = async {
            let mut held = Vec::new();
            for places in caller.tenant().map(|_| &self.tenants_reports).into_iter().chain([&self.reports]) {
                held.push(places.clone().acquire_owned().await.ok()?);
            }
            Some(held)
        };
        timeout(WAIT_TIME, turn).await.ok().flatten().ok_or_else(|| busy("other reports"))
    }

    pub fn room_for_batch(&self, headers: &HeaderMap) -> Result<OwnedSemaphorePermit, Refusal> {
        let bytes = stated_length(headers).unwrap_or(usize::MAX).min(MAX_BATCH_BYTES) as u32;
        self.batch_bytes.clone().try_acquire_many_owned(bytes).map_err(|_| busy("other batches"))
    }
}

#[cfg(test)]
mod tests {
    use gpuledger_model::time::Timestamp;

    use super::*;
    use crate::access::{Grant, Role, Token};

    #[tokio::test(start_paused = true)]
    async fn tenants_take_only_their_share_of_the_turns_and_whoever_waits_too_long_is_refused() {
        let grant = Grant { tenant: Some("vision".into()), ..Grant::of(Role::Tenant) };
        let (id, salt) = (String::new(), String::new());
        let tenant = Caller::Bearer(Token { id, grant, created: Timestamp(0), expires: None, revoked: None, salt });
        let (limits, mut held) = (Limits::default(), Vec::new());
        for (caller, turns) in [(&tenant, TENANTS_REPORTS), (&Caller::Local, REPORTS - TENANTS_REPORTS)] {
            for _ in 0..turns {
                held.push(limits.turn_to_report(caller).await.unwrap());
            }
            assert_eq!(limits.turn_to_report(caller).await.unwrap_err().status, 503);
        }
        held.remove(0);
        limits.turn_to_report(&tenant).await.unwrap();
    }

    #[test]
    fn a_batch_of_unknown_length_takes_the_room_of_the_longest() {
        let limits = Limits::default();
        let held: Vec<_> = (0..20).map_while(|_| limits.room_for_batch(&HeaderMap::new()).ok()).collect();
        assert_eq!(held.len(), 8);
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_never_comes_is_given_up() {
        let never = Body::from_stream(futures_util::stream::pending::<std::io::Result<Bytes>>());
        assert_eq!(read_body(&HeaderMap::new(), never, 10).await.unwrap_err().status, 408);
    }
}
