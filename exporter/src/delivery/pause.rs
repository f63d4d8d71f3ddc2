//! Learns whether an operator has paused enforcement on the fleet.
//!
//! Every receipt says so, but the next one can be a whole flush away. A node on which a pause would change something
//! therefore also asks between its batches. The push thread does both, so no older answer overtakes a newer one.

use std::cell::Cell;
use std::time::{Duration, Instant};

use gpuledger_model::finding::control::Pause;
use gpuledger_model::wire::delivery::{PAUSE_ROUTE, PauseAnswer};

use super::upstream::Upstream;

pub(super) const ASK_INTERVAL: Duration = Duration::from_secs(1);
/// A delivery waits for the answer, so this is short.
const TIMEOUT: Duration = Duration::from_secs(2);
/// An older aggregator lacks the route, and counts each request for it as a refusal.
const WAIT_AFTER_REFUSAL: Duration = Duration::from_secs(600);
const MAX_ANSWER_BYTES: u64 = 64 << 10;

/// The push thread's connection to enforcement.
pub(crate) struct PauseWatch {
    /// Says whether the node limits anything.
    is_urgent: Box<dyn Fn() -> bool + Send>,
    /// Is called for each receipt and each answer.
    pub(super) on_pause: Box<dyn Fn(Option<Pause>) + Send>,
    refused_at: Cell<Option<Instant>>,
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
        is_urgent: impl Fn() -> bool + Send + 'static,
        on_pause: impl Fn(Option<Pause>) + Send + 'static,
    ) -> PauseWatch {
        PauseWatch { is_urgent: Box::new(is_urgent), on_pause: Box::new(on_pause), refused_at: Cell::new(None) }
    }

    /// Asks the aggregator, if a pause is urgent. Anything but an answer leaves the pause as it is.
    pub(super) fn ask(&self, upstream: &Upstream) {
        let was_refused = self.refused_at.get().is_some_and(|at| at.elapsed() < WAIT_AFTER_REFUSAL);
        if was_refused || !(self.is_urgent)() {
            return;
        }
        match fetch(upstream) {
            Ok(answer) => (self.on_pause)(answer.pause),
            Err(ureq::Error::StatusCode(status @ 401..=405)) => {
                if self.refused_at.replace(Some(Instant::now())).is_none() {
                    tracing::warn!(
                        "{upstream} answers {status} at {PAUSE_ROUTE}, so a pause arrives only with a receipt"
                    );
                }
            }
            // The next delivery reports an aggregator that cannot be reached.
            Err(error) => tracing::debug!("cannot ask {upstream} for the pause: {error}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::sync::mpsc;

    use gpuledger_service::http::client::Credentials;

    use super::*;

    /// Asks three times at a server that always gives this answer. Returns how many requests it got, and the reasons
    /// of the pauses that were passed on.
    fn ask_three_times(is_urgent: bool, status: u16, body: &'static str) -> (usize, Vec<Option<String>>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (note_request, requests) = mpsc::channel();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                note_request.send(()).unwrap();
                let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}", body.len());
                stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
            }
        });

        let (note_pause, pauses) = mpsc::channel();
        let watch =
            PauseWatch::new(move || is_urgent, move |pause| note_pause.send(pause.map(|pause| pause.reason)).unwrap());
        let upstream = Upstream::new(&url, Credentials::default()).unwrap();
        for _ in 0..3 {
            watch.ask(&upstream);
        }
        (requests.try_iter().count(), pauses.try_iter().collect())
    }

    #[test]
    fn only_a_node_that_limits_something_asks() {
        let paused = r#"{"pause": {"since": "2026-11-01T00:00:00Z", "reason": "x"}}"#;
        assert_eq!(ask_three_times(true, 200, paused), (3, vec![Some("x".to_owned()); 3]));
        assert_eq!(ask_three_times(true, 200, r#"{"pause": null}"#), (3, vec![None; 3]));
        assert_eq!(ask_three_times(false, 200, paused), (0, Vec::new()));
    }

    #[test]
    fn an_older_aggregator_is_left_alone_and_nothing_but_an_answer_ends_a_pause() {
        for (status, body, expected_requests) in
            [(405, "{}", 1), (404, "", 1), (401, "", 1), (503, r#"{"pause": null}"#, 3), (200, "{}", 3), (200, "ok", 3)]
        {
            assert_eq!(ask_three_times(true, status, body), (expected_requests, Vec::new()), "{status} {body}");
        }
    }
}
