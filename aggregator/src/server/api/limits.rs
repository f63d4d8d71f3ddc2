//! The limits on a request's size, rate and time.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode, header};
use futures_util::StreamExt;
use gpuledger_model::wire::MAX_BATCH_BYTES;
use gpuledger_service::http::Refusal;
use gpuledger_service::http::rate::Limiter;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::access::{Binding, Caller};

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
/// So that tenants cannot keep operators out. Each has one at a time, so that none can keep the others out.
pub const TENANTS_REPORTS: usize = 2;

#[derive(PartialEq, Eq, Hash)]
enum Asker {
    Token(String),
    Pod(Binding),
    Address(IpAddr),
    /// Apart from those who are let in from the same address, whom it could else lock out.
    Stranger(IpAddr),
}

pub(super) struct Limits {
    requests: Limiter<Asker>,
    batches: Limiter<Asker>,
    reports: Arc<Semaphore>,
    tenants_reports: Arc<Semaphore>,
    each_tenant: Mutex<HashMap<String, Arc<Semaphore>>>,
    batch_bytes: Arc<Semaphore>,
    openers: Arc<Semaphore>,
}

impl Default for Limits {
    fn default() -> Self {
        let limiter = |(rate, burst)| Limiter::new(Duration::from_secs(1) / rate, burst);
        Limits {
            requests: limiter(RATE),
            batches: limiter(BATCH_RATE),
            reports: Semaphore::new(REPORTS).into(),
            tenants_reports: Semaphore::new(TENANTS_REPORTS).into(),
            each_tenant: Mutex::default(),
            batch_bytes: Semaphore::new(MOST_BATCH_BYTES_IN_HAND).into(),
            openers: Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)).into(),
        }
    }
}

fn busy(cause: &str) -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, format!("the aggregator is busy with {cause}; try again"))
}

impl Limits {
    pub fn count(&self, caller: &Caller, address: IpAddr, is_batch: bool) -> Result<(), Refusal> {
        let asker = match (caller, caller.token()) {
            (_, Some(token)) => Asker::Token(token.id.clone()),
            (Caller::Pod(binding), _) => Asker::Pod(binding.clone()),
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
        let of_tenant = caller.tenant().map(|name| {
            let mut all = self.each_tenant.lock().unwrap_or_else(PoisonError::into_inner);
            [
                all.entry(name.to_owned()).or_insert_with(|| Semaphore::new(1).into()).clone(),
                self.tenants_reports.clone(),
            ]
        });
        let turn = async {
            let mut held = Vec::new();
            for places in of_tenant.into_iter().flatten().chain([self.reports.clone()]) {
                held.push(places.acquire_owned().await.ok()?);
            }
            Some(held)
        };
        timeout(WAIT_TIME, turn).await.ok().flatten().ok_or_else(|| busy("other reports"))
    }

    /// To decode a batch. A thread for each of thousands would leave the commit no time.
    pub async fn turn_to_open(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        self.openers.clone().acquire_owned().await.map_err(|_| busy("other batches"))
    }

    /// One that says that it is too long is refused unread. A batch takes up room as its bytes arrive, and keeps that
    /// until what is returned beside it is dropped.
    pub async fn read_body(
        &self,
        headers: &HeaderMap,
        body: Body,
        is_batch: bool,
    ) -> Result<(Bytes, Vec<OwnedSemaphorePermit>), Refusal> {
        let most = if is_batch { MAX_BATCH_BYTES } else { MOST_BODY_BYTES };
        let too_long =
            || Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("this route's body has at most {most} bytes"));
        let stated = headers.get(header::CONTENT_LENGTH).and_then(|own| own.to_str().ok()?.parse::<usize>().ok());
        if stated.is_some_and(|own| own > most) {
            return Err(too_long());
        }
        let read = async {
            let (mut chunks, mut bytes, mut room) =
                (body.into_data_stream(), Vec::new(), Vec::<OwnedSemaphorePermit>::new());
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|_| Refusal::bad("the body was cut short"))?;
                if bytes.len() + chunk.len() > most {
                    return Err(too_long());
                }
                if is_batch {
                    let more = self.batch_bytes.clone().try_acquire_many_owned(chunk.len() as u32);
                    let mut more = more.map_err(|_| busy("other batches"))?;
                    room.pop().into_iter().for_each(|own| more.merge(own));
                    room.push(more);
                }
                bytes.extend_from_slice(&chunk);
            }
            bytes.shrink_to_fit();
            Ok((bytes.into(), room))
        };
        let late = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {BODY_TIME:?} to arrive"));
        timeout(BODY_TIME, read).await.map_err(late)?
    }
}

#[cfg(test)]
mod tests {
    use gpuledger_model::time::Timestamp;

    use super::*;
    use crate::access::{Grant, Role, Token};

    fn tenant(name: &str) -> Caller {
        let (grant, id, salt) =
            (Grant { tenant: Some(name.into()), ..Grant::of(Role::Tenant) }, String::new(), String::new());
        Caller::Bearer(Token { id, grant, created: Timestamp(0), expires: None, revoked: None, salt })
    }

    #[tokio::test(start_paused = true)]
    async fn a_tenant_has_one_turn_and_all_tenants_two_and_whoever_waits_too_long_is_refused() {
        let (limits, mut turns) = (Limits::default(), Vec::new());
        for caller in ["a", "a", "b", "c"].map(tenant).into_iter().chain([(); 3].map(|()| Caller::Local)) {
            turns.push(limits.turn_to_report(&caller).await);
        }
        assert_eq!(Vec::from_iter(turns.iter().map(Result::is_ok)), [true, false, true, false, true, true, false]);
        drop(turns.remove(0));
        limits.turn_to_report(&tenant("c")).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn only_bytes_that_have_arrived_take_room_and_a_body_that_never_comes_is_given_up() {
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
