//! Scrapes workloads' Prometheus metrics. Each workload has its own task, so a slow one delays no other.

mod engines;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{Request, Uri, header};
use gpuledger_model::config::MetricSelection;
use gpuledger_model::text::printable;
use gpuledger_node::goodput::targets::ScrapeTarget;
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

const MAX_PAGE_BYTES: usize = 2 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// A page that fails is requested less and less often, down to once in this many intervals.
const MAX_BACKOFF_INTERVALS: u32 = 8;

/// Which workloads to scrape, and how often.
#[derive(Clone, PartialEq)]
struct Schedule {
    targets: Vec<ScrapeTarget>,
    interval: Duration,
}

/// The running task that scrapes one workload.
struct Task {
    target: ScrapeTarget,
    interval: Duration,
    handle: JoinHandle<()>,
}

/// The handle of the scraping thread. The thread starts with the first target, and ends when this is dropped.
pub struct Scraper {
    inbox: Arc<Inbox>,
    status: Published<ProgressStatus>,
    schedule: Option<watch::Sender<Schedule>>,
}

impl Scraper {
    pub fn new(inbox: Arc<Inbox>, status: Published<ProgressStatus>) -> Scraper {
        Scraper { inbox, status, schedule: None }
    }

    /// Replaces the workloads to scrape. A target that has not changed keeps its task.
    pub fn set_targets(&mut self, targets: Vec<ScrapeTarget>, interval: Duration) {
        let schedule = Schedule { targets, interval };
        if let Some(sender) = &self.schedule {
            sender.send_if_modified(|current| std::mem::replace(current, schedule) != *current);
        } else if !schedule.targets.is_empty() {
            match self.start_thread(schedule) {
                Ok(sender) => self.schedule = Some(sender),
                Err(error) => tracing::error!("cannot scrape workloads: {error}"),
            }
        }
    }

    fn start_thread(&self, schedule: Schedule) -> std::io::Result<watch::Sender<Schedule>> {
        let (sender, receiver) = watch::channel(schedule);
        let inbox = self.inbox.clone();
        let status = self.status.clone();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        threads::spawn("scrape", move || runtime.block_on(manage_tasks(receiver, inbox, status)))?;
        Ok(sender)
    }
}

/// Keeps one task running for each target of the current schedule.
async fn manage_tasks(mut schedule: watch::Receiver<Schedule>, inbox: Arc<Inbox>, status: Published<ProgressStatus>) {
    let mut tasks: HashMap<String, Task> = HashMap::new();
    loop {
        let Schedule { targets, interval } = schedule.borrow_and_update().clone();
        let mut earlier = std::mem::take(&mut tasks);
        for target in targets {
            let id = target.owner.workload.id.clone();
            let is_unchanged = earlier.get(&id).is_some_and(|task| task.target == target && task.interval == interval);
            let kept = if is_unchanged { earlier.remove(&id) } else { None };
            let task = kept.unwrap_or_else(|| {
                let handle = tokio::spawn(keep_scraping(target.clone(), interval, inbox.clone(), status.clone()));
                Task { target, interval, handle }
            });
            tasks.insert(id, task);
        }
        for task in earlier.into_values() {
            task.handle.abort();
        }
        if schedule.changed().await.is_err() {
            return;
        }
    }
}

async fn keep_scraping(
    ScrapeTarget { owner, page }: ScrapeTarget,
    interval: Duration,
    inbox: Arc<Inbox>,
    status: Published<ProgressStatus>,
) {
    let mut last = None;
    let mut failures = 0_u32;
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        for _ in 0..failures.clamp(1, MAX_BACKOFF_INTERVALS) {
            ticks.tick().await;
        }
        let answer = match &page {
            Ok((url, wanted)) => timeout(REQUEST_TIMEOUT, read(url, wanted)).await,
            Err(cause) => Ok(Err(cause.clone())),
        };
        match answer.unwrap_or_else(|_| Err(format!("it has not answered in {} s", REQUEST_TIMEOUT.as_secs()))) {
            Ok(totals) => {
                let sender = owner.clone();
                let message = totals.message(last.as_ref());
                let taken = inbox.put(ProgressMessage {
                    source: Source::Scrape,
                    sender,
                    uptime_ms: clock::uptime_ms(),
                    message,
                });
                status.lock().count_message("scrape", if taken { "taken" } else { "too_many" });
                last = Some(totals);
                failures = failures.min(MAX_BACKOFF_INTERVALS) / 2;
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

async fn read(url: &str, wanted: &MetricSelection) -> Result<Totals, String> {
    let page = fetch(url).await.map_err(|error| with_causes(&*error))?;
    Totals::read(&String::from_utf8_lossy(&page), wanted)
}

/// Makes one request on one connection, without a proxy, redirects or compression.
async fn fetch(url: &str) -> Result<axum::body::Bytes, Box<dyn std::error::Error + Send + Sync>> {
    let url: Uri = url.parse()?;
    let host = url.host().unwrap_or_default();
    let port = url.port_u16().unwrap_or(80);
    let stream = tokio::net::TcpStream::connect((host.trim_matches(['[', ']']), port)).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let request = Request::get(url.path_and_query().map_or("/", |path| path.as_str()))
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
            _ => Ok(axum::body::to_bytes(Body::new(response.into_body()), MAX_PAGE_BYTES).await?),
        }
    };
    tokio::select! {
        biased;
        answer = answer => answer,
        // The connection only moves the bytes. If it fails, the error shows in the answer.
        never = async { drop(connection.await); std::future::pending().await } => never,
    }
}
