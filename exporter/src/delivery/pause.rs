//! Learns whether an operator has paused enforcement on the fleet.
//!
//! Every receipt says so, but the next one can be a whole flush away. A node on which a pause would change something
//! therefore also asks between its batches. A thread of its own does that, since a delivery waits for a commit.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use gpuledger_model::finding::control::Pause;
use gpuledger_model::wire::delivery::{PAUSE_ROUTE, PauseAnswer};
use gpuledger_service::threads::{Signal, lock};

use super::upstream::Upstream;

const ASK_INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);
/// An older aggregator lacks the route, and counts each request for it as a refusal.
const WAIT_AFTER_REFUSAL: Duration = Duration::from_secs(600);
const MAX_ANSWER_BYTES: u64 = 64 << 10;

/// Passes on to enforcement what the aggregator says of the pause.
pub(crate) struct PauseWatch {
    /// Says whether the node limits anything.
    is_urgent: Box<dyn Fn() -> bool + Send + Sync>,
    /// Is called for each receipt and each answer.
    on_pause: Box<dyn Fn(Option<Pause>) + Send + Sync>,
    /// When the latest request that has been answered was sent.
    last_sent_at: Mutex<Option<Instant>>,
}

fn fetch(upstream: &Upstream) -> Result<PauseAnswer, ureq::Error> {
    let session = upstream.client.session();
    let request = session.agent.get(format!("{}{PAUSE_ROUTE}", upstream.url));
    let mut request = request.config().timeout_global(Some(TIMEOUT)).http_status_as_error(true).build();
    if let Some(authorization) = &session.authorization {
        request = request.header("authorization", authorization);
    }
    let body = request.call()?.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec()?;
    serde_json::from_slice(&body).map_err(|error| ureq::Error::Other(error.into()))
}

impl PauseWatch {
    pub fn new(
        is_urgent: impl Fn() -> bool + Send + Sync + 'static,
        on_pause: impl Fn(Option<Pause>) + Send + Sync + 'static,
    ) -> PauseWatch {
        PauseWatch { is_urgent: Box::new(is_urgent), on_pause: Box::new(on_pause), last_sent_at: Mutex::new(None) }
    }

    /// Passes on what the answer to a request says, unless a later request has been answered already.
    pub(super) fn note(&self, pause: Option<Pause>, sent_at: Instant) {
        let mut last_sent_at = lock(&self.last_sent_at);
        if *last_sent_at <= Some(sent_at) {
            *last_sent_at = Some(sent_at);
            (self.on_pause)(pause);
        }
    }

    /// Runs the `pause` thread until `closing` is raised.
    pub fn run(&self, upstream: &Upstream, closing: &Signal) {
        let mut wait = ASK_INTERVAL;
        while !closing.wait(wait) {
            wait = self.ask(upstream);
        }
    }

    /// Asks the aggregator if a pause is urgent, and returns the time until the next turn. Anything but an answer
    /// leaves the pause as it is.
    fn ask(&self, upstream: &Upstream) -> Duration {
        if !(self.is_urgent)() {
            return ASK_INTERVAL;
        }
        let sent_at = Instant::now();
        match fetch(upstream) {
            Ok(answer) => self.note(answer.pause, sent_at),
            Err(ureq::Error::StatusCode(status @ 401..=405)) => {
                tracing::warn!("{upstream} answers {status} at {PAUSE_ROUTE}, so a pause arrives only with a receipt");
                return WAIT_AFTER_REFUSAL;
            }
            // The next delivery reports an aggregator that cannot be reached.
            Err(error) => tracing::debug!("cannot ask {upstream} for the pause: {error}"),
        }
        ASK_INTERVAL
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::sync::mpsc;

    use gpuledger_model::time::Timestamp;
    use gpuledger_service::http::client::Credentials;

    use super::*;

    /// Returns a watch, and the reasons of the pauses that it passes on.
    fn watch(is_urgent: bool) -> (PauseWatch, mpsc::Receiver<Option<String>>) {
        let (sender, reasons) = mpsc::channel();
        let on_pause = move |pause: Option<Pause>| sender.send(pause.map(|pause| pause.reason)).unwrap();
        (PauseWatch::new(move || is_urgent, on_pause), reasons)
    }

    /// Takes one turn with a server that gives this answer. Returns the time until the next, and what was passed on.
    fn ask(is_urgent: bool, status: u16, body: &'static str) -> (Duration, Option<Option<String>>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            let answer = format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            stream.write_all(answer.as_bytes()).unwrap();
        });

        let (watch, reasons) = watch(is_urgent);
        let wait = watch.ask(&Upstream::new(&url, Credentials::default()).unwrap());
        (wait, reasons.try_recv().ok())
    }

    #[test]
    fn only_a_node_that_limits_something_asks() {
        let paused = r#"{"pause": {"since": "2026-11-01T00:00:00Z", "reason": "x"}}"#;
        assert_eq!(ask(true, 200, paused), (ASK_INTERVAL, Some(Some("x".to_owned()))));
        assert_eq!(ask(true, 200, r#"{"pause": null}"#), (ASK_INTERVAL, Some(None)));
        assert_eq!(ask(false, 200, paused), (ASK_INTERVAL, None));
    }

    #[test]
    fn an_older_aggregator_is_left_alone_and_nothing_but_an_answer_ends_a_pause() {
        for status in [401, 404, 405] {
            assert_eq!(ask(true, status, "{}"), (WAIT_AFTER_REFUSAL, None), "{status}");
        }
        for (status, body) in [(503, r#"{"pause": null}"#), (200, "{}"), (200, "ok")] {
            assert_eq!(ask(true, status, body), (ASK_INTERVAL, None), "{status} {body}");
        }
    }

    #[test]
    fn a_slow_receipt_does_not_end_a_pause_that_a_later_request_has_found() {
        let (watch, reasons) = watch(true);
        let batch_sent_at = Instant::now();
        let pause = Pause { since: Timestamp(0), reason: "x".into(), restart_ordered: None };
        watch.note(Some(pause), batch_sent_at + ASK_INTERVAL);
        watch.note(None, batch_sent_at);
        assert_eq!(reasons.try_iter().collect::<Vec<_>>(), [Some("x".to_owned())]);
    }
}
