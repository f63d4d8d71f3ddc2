//! Scrapes workloads' own metrics. Each has one request at a time, so a slow one delays no other.

mod engines;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{Request, Uri, header};
use gpuledger_model::config::Wanted;
use gpuledger_model::text::printable;
use gpuledger_node::goodput::targets::Target;
use gpuledger_node::input::progress::{ProgressMessage, Source};
use gpuledger_service::errors::with_causes;
use gpuledger_service::threads;
use hyper_util::rt::TokioIo;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{MissedTickBehavior, timeout};

use self::engines::Totals;
use super::{Inbox, ProgressStatus};
use crate::system::clock;
use crate::system::published::Published;

const LARGEST_PAGE_BYTES: usize = 2 << 20;
const PATIENCE: Duration = Duration::from_secs(5);
/// A page that fails is asked for less and less often, down to once in this many intervals.
const MOST_INTERVALS_BETWEEN: u32 = 8;

type Orders = (Vec<Target>, Duration);

pub struct Scraper {
    inbox: Arc<Inbox>,
    status: Published<ProgressStatus>,
    /// Its thread starts with the first target, and ends when this is dropped.
    orders: Option<watch::Sender<Orders>>,
}

impl Scraper {
    pub fn new(inbox: Arc<Inbox>, status: Published<ProgressStatus>) -> Scraper {
        Scraper { inbox, status, orders: None }
    }

    pub fn follow(&mut self, targets: Vec<Target>, interval: Duration) {
        let new = (targets, interval);
        if let Some(orders) = &self.orders {
            orders.send_if_modified(|old| std::mem::replace(old, new) != *old);
        } else if !new.0.is_empty() {
            let ((orders, given), inbox, status) = (watch::channel(new), self.inbox.clone(), self.status.clone());
            let started = tokio::runtime::Builder::new_current_thread().enable_all().build().and_then(|runtime| {
                threads::spawn("scrape", move || runtime.block_on(keep_tasks(given, inbox, status)))
            });
            self.orders =
                started.inspect_err(|error| tracing::error!("cannot scrape workloads: {error}")).ok().map(|_| orders);
        }
    }
}

async fn keep_tasks(mut given: watch::Receiver<Orders>, inbox: Arc<Inbox>, status: Published<ProgressStatus>) {
    let mut tasks: HashMap<String, (Target, Duration, JoinHandle<()>)> = HashMap::new();
    loop {
        let ((targets, interval), mut earlier) = (given.borrow_and_update().clone(), std::mem::take(&mut tasks));
        for target in targets {
            let id = target.owner.workload.id.clone();
            let task = match earlier.get(&id).is_some_and(|own| (&own.0, own.1) == (&target, interval)) {
                true => earlier.remove(&id),
                false => None,
            };
            let start = || tokio::spawn(keep_scraping(target.clone(), interval, inbox.clone(), status.clone()));
            tasks.insert(id, task.unwrap_or_else(|| (target.clone(), interval, start())));
        }
        earlier.into_values().for_each(|own| own.2.abort());
        if given.changed().await.is_err() {
            return;
        }
    }
}

async fn keep_scraping(
    Target { owner, page }: Target,
    interval: Duration,
    inbox: Arc<Inbox>,
    status: Published<ProgressStatus>,
) {
    let (mut ticks, mut last, mut failures) = (tokio::time::interval(interval), None, 0_u32);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        for _ in 0..failures.clamp(1, MOST_INTERVALS_BETWEEN) {
            ticks.tick().await;
        }
        let answer = match &page {
            Ok((url, wanted)) => timeout(PATIENCE, read(url, wanted)).await,
            Err(cause) => Ok(Err(cause.clone())),
        };
        match answer.unwrap_or_else(|_| Err(format!("it has not answered in {} s", PATIENCE.as_secs()))) {
            Ok(totals) => {
                let (sender, message) = (owner.clone(), totals.message(last.as_ref()));
                let taken = inbox.put(ProgressMessage {
                    source: Source::Scrape,
                    sender,
                    uptime_ms: clock::uptime_ms(),
                    message,
                });
                status.lock().count_message("scrape", if taken { "taken" } else { "too_many" });
                (last, failures) = (Some(totals), failures.min(MOST_INTERVALS_BETWEEN) / 2);
            }
            Err(cause) => {
                status.lock().count_message("scrape", "failed");
                if failures == 0 {
                    tracing::warn!("cannot scrape {}", printable(&format!("{}: {cause}", owner.workload)));
                }
                failures = failures.saturating_add(2);
            }
        }
    }
}

async fn read(url: &str, wanted: &Wanted) -> Result<Totals, String> {
    Totals::read(&String::from_utf8_lossy(&fetch(url).await.map_err(|error| with_causes(&*error))?), wanted)
}

/// One request on one connection: no proxy, no redirect and no compression.
async fn fetch(url: &str) -> Result<axum::body::Bytes, Box<dyn std::error::Error + Send + Sync>> {
    let url: Uri = url.parse()?;
    let (host, port) = (url.host().unwrap_or_default(), url.port_u16().unwrap_or(80));
    let stream = tokio::net::TcpStream::connect((host.trim_matches(['[', ']']), port)).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let request = Request::get(url.path_and_query().map_or("/", |own| own.as_str()))
        .header(header::HOST, format!("{host}:{port}"))
        .header(header::ACCEPT, "text/plain")
        .header(header::CONNECTION, "close")
        .body(Body::empty())?;
    let answer = async move {
        let response = sender.send_request(request).await?;
        match response.status() {
            status if status.is_redirection() => {
                Err(format!("it answered {status}, and no redirect is followed").into())
            }
            status if !status.is_success() => Err(format!("it answered {status}").into()),
            _ => Ok(axum::body::to_bytes(Body::new(response.into_body()), LARGEST_PAGE_BYTES).await?),
        }
    };
    tokio::select! {
        biased;
        answer = answer => answer,
        // It only moves the bytes. Whatever ends it shows in the answer.
        never = async { drop(connection.await); std::future::pending().await } => never,
    }
}
