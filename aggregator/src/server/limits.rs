//! The limits on the size, rate and duration of requests.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode, header};
use futures_util::StreamExt;
use gpuledger_model::wire::MAX_BATCH_BYTES;
use gpuledger_service::http::ApiError;
use gpuledger_service::http::rate::RateLimiter;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::auth::{Caller, NodeBinding};

pub const MAX_URL_BYTES: usize = 8 << 10;
/// The largest body of any request but a batch.
pub const MAX_BODY_BYTES: usize = 64 << 10;
/// The total size of all batches that have arrived, wholly or in part, and are not yet committed.
pub const MAX_PENDING_BATCH_BYTES: usize = 256 << 20;
/// The rate at which one caller may make requests other than deliveries.
pub const REQUEST_RATE: Rate = Rate { per_second: 50, burst: 200 };
/// The rate at which one caller may deliver batches. It is high because a whole fleet may share one token.
pub const BATCH_RATE: Rate = Rate { per_second: 5_000, burst: 20_000 };
/// How long a body may take to arrive.
pub const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a report or a batch may wait for its permit.
pub const QUEUE_TIMEOUT: Duration = Duration::from_secs(10);
pub const REPORT_TIMEOUT: Duration = Duration::from_secs(60);
/// How many reports and pages may be computed at once.
pub const MAX_REPORTS: usize = 4;
/// How many of those may be for tenants, who could otherwise lock operators out. Each tenant has one at a time, so
/// that it cannot lock other tenants out.
pub const MAX_TENANT_REPORTS: usize = 2;

/// A sustained rate of requests, and the number that may come at once.
#[derive(Clone, Copy)]
pub struct Rate {
    pub per_second: u32,
    pub burst: u32,
}

impl Rate {
    pub(super) fn limiter<Key: Eq + std::hash::Hash>(self) -> RateLimiter<Key> {
        RateLimiter::new(Duration::from_secs(1) / self.per_second, self.burst)
    }
}

/// Whose rate limit a request is counted against.
#[derive(PartialEq, Eq, Hash)]
enum RateKey {
    Token(String),
    Pod(NodeBinding),
    Address(IpAddr),
    /// Anonymous callers are counted apart, or they could lock out the authenticated callers at the same address.
    Anonymous(IpAddr),
    /// A visitor on the way to sign in, with the address that a proxy has forwarded. That one can be forged, but only to
    /// get a rate of one's own: the requests of a visitor guess no password, and its calls to the provider take turns.
    Visitor(IpAddr, IpAddr),
}

/// A request's body, read in full within the limits.
#[derive(Clone, Debug)]
pub(crate) struct BufferedBody {
    pub bytes: Bytes,
    /// A batch counts against [`MAX_PENDING_BATCH_BYTES`] until this is dropped.
    pub memory_permit: Option<Arc<OwnedSemaphorePermit>>,
}

/// The rate limiters and semaphores that enforce the limits.
pub(super) struct Limits {
    requests: RateLimiter<RateKey>,
    batches: RateLimiter<RateKey>,
    all_reports: Arc<Semaphore>,
    all_tenant_reports: Arc<Semaphore>,
    reports_by_tenant: Mutex<HashMap<String, Arc<Semaphore>>>,
    batch_bytes: Arc<Semaphore>,
    decoders: Arc<Semaphore>,
}

impl Default for Limits {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Limits {
            requests: REQUEST_RATE.limiter(),
            batches: BATCH_RATE.limiter(),
            all_reports: Semaphore::new(MAX_REPORTS).into(),
            all_tenant_reports: Semaphore::new(MAX_TENANT_REPORTS).into(),
            reports_by_tenant: Mutex::default(),
            batch_bytes: Semaphore::new(MAX_PENDING_BATCH_BYTES).into(),
            decoders: Semaphore::new(cores).into(),
        }
    }
}

fn busy_with(work: &str) -> ApiError {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, format!("the aggregator is busy with {work}; try again"))
}

impl Limits {
    /// Counts a request against its caller's rate, and refuses it if that is exceeded.
    pub fn check_rate(&self, caller: &Caller, address: IpAddr, is_batch: bool) -> Result<(), ApiError> {
        let key = match caller {
            Caller::Bearer(token) | Caller::Browser(token) => RateKey::Token(token.id.clone()),
            Caller::Person(person) => RateKey::Token(person.token.id.clone()),
            Caller::Pod(binding) => RateKey::Pod(binding.clone()),
            Caller::Anonymous => RateKey::Anonymous(address),
            Caller::TrustedUser | Caller::ReadOnlyUser => RateKey::Address(address),
        };
        self.count(key, is_batch)
    }

    /// Counts the request of an anonymous visitor whom a proxy at `address` has forwarded.
    pub fn check_visitor_rate(&self, address: IpAddr, forwarded_for: IpAddr) -> Result<(), ApiError> {
        self.count(RateKey::Visitor(address, forwarded_for), false)
    }

    fn count(&self, key: RateKey, is_batch: bool) -> Result<(), ApiError> {
        let (limiter, rate) = if is_batch { (&self.batches, BATCH_RATE) } else { (&self.requests, REQUEST_RATE) };
        if limiter.admits(key, Instant::now()) {
            return Ok(());
        }

        let Rate { per_second, burst } = rate;
        let message = format!("too many requests: a caller may make {per_second} a second, and {burst} at once");
        Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message))
    }

    /// Waits until the caller may run a report. The report counts as running until the permits are dropped.
    pub async fn acquire_report_permits(&self, caller: &Caller) -> Result<Vec<OwnedSemaphorePermit>, ApiError> {
        let mut semaphores = Vec::new();
        if let Some(tenant) = caller.tenant() {
            semaphores.push(self.tenant_semaphore(tenant));
            semaphores.push(self.all_tenant_reports.clone());
        }
        semaphores.push(self.all_reports.clone());

        let acquire_all = async {
            let mut permits = Vec::new();
            for semaphore in semaphores {
                permits.push(semaphore.acquire_owned().await.ok()?);
            }
            Some(permits)
        };
        match timeout(QUEUE_TIMEOUT, acquire_all).await {
            Ok(Some(permits)) => Ok(permits),
            _ => Err(busy_with("other reports")),
        }
    }

    fn tenant_semaphore(&self, tenant: &str) -> Arc<Semaphore> {
        let mut semaphores = self.reports_by_tenant.lock().unwrap_or_else(PoisonError::into_inner);
        semaphores.entry(tenant.to_owned()).or_insert_with(|| Semaphore::new(1).into()).clone()
    }

    /// Waits until a batch may be decoded. A thread for each of thousands of batches would starve the commit.
    pub async fn acquire_decode_permit(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        self.decoders.clone().acquire_owned().await.map_err(|_| busy_with("other batches"))
    }

    /// Reads a request's body. A body whose declared length is over the limit is refused without being read.
    pub async fn read_body(&self, headers: &HeaderMap, body: Body, is_batch: bool) -> Result<BufferedBody, ApiError> {
        let max_bytes = if is_batch { MAX_BATCH_BYTES } else { MAX_BODY_BYTES };
        let declared_bytes =
            headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
        if declared_bytes.is_some_and(|bytes| bytes > max_bytes) {
            return Err(too_large(max_bytes));
        }

        timeout(BODY_TIMEOUT, self.read_chunks(body, max_bytes, is_batch)).await.unwrap_or_else(|_| {
            Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {BODY_TIMEOUT:?} to arrive")))
        })
    }

    /// A batch reserves memory only as its bytes arrive, so a client cannot use it all up by declaring a length.
    async fn read_chunks(&self, body: Body, max_bytes: usize, is_batch: bool) -> Result<BufferedBody, ApiError> {
        let mut chunks = body.into_data_stream();
        let mut bytes = Vec::new();
        let mut memory_permit: Option<OwnedSemaphorePermit> = None;

        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| ApiError::bad_request("the body was cut short"))?;
            if bytes.len() + chunk.len() > max_bytes {
                return Err(too_large(max_bytes));
            }
            if is_batch {
                let chunk_permit = self.batch_bytes.clone().try_acquire_many_owned(chunk.len() as u32);
                let chunk_permit = chunk_permit.map_err(|_| busy_with("other batches"))?;
                match &mut memory_permit {
                    Some(permit) => permit.merge(chunk_permit),
                    None => memory_permit = Some(chunk_permit),
                }
            }
            bytes.extend_from_slice(&chunk);
        }

        bytes.shrink_to_fit();
        Ok(BufferedBody { bytes: bytes.into(), memory_permit: memory_permit.map(Arc::new) })
    }
}

fn too_large(max_bytes: usize) -> ApiError {
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("this route's body has at most {max_bytes} bytes"))
}

#[cfg(test)]
mod tests {
    use gpuledger_model::time::Timestamp;

    use super::*;
    use crate::access::{Grant, Role, Token};

    fn tenant(name: &str) -> Caller {
        Caller::Bearer(Token {
            id: String::new(),
            grant: Grant { tenant: Some(name.into()), ..Grant::new(Role::Tenant) },
            created: Timestamp(0),
            expires: None,
            revoked: None,
            salt: String::new(),
        })
    }

    #[tokio::test(start_paused = true)]
    async fn a_tenant_runs_one_report_and_all_tenants_two_and_a_caller_that_waits_too_long_is_refused() {
        let limits = Limits::default();
        let tenants = ["a", "a", "b", "c"].map(tenant);
        let operators = std::iter::repeat_n(Caller::TrustedUser, 3);

        let mut permits = Vec::new();
        for caller in tenants.into_iter().chain(operators) {
            permits.push(limits.acquire_report_permits(&caller).await);
        }
        let granted: Vec<bool> = permits.iter().map(Result::is_ok).collect();
        assert_eq!(granted, [true, false, true, false, true, true, false]);

        drop(permits.remove(0));
        limits.acquire_report_permits(&tenant("c")).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn only_bytes_that_have_arrived_reserve_memory_and_a_body_that_never_comes_times_out() {
        let limits = Limits { batch_bytes: Semaphore::new(10).into(), ..Limits::default() };
        let headers = HeaderMap::from_iter([(header::CONTENT_LENGTH, 6.into())]);
        let read = |body: Body| limits.read_body(&headers, body, true);
        let never = Body::from_stream(futures_util::stream::pending::<std::io::Result<Bytes>>());

        let (stalled, first, second) = tokio::join!(read(never), read("123456".into()), read("123456".into()));
        assert_eq!([stalled.unwrap_err().status, second.unwrap_err().status], [408, 503]);

        drop(first.unwrap());
        read("123456".into()).await.unwrap();
    }
}
