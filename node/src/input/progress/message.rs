//! A progress message, which is the content of one datagram or one scrape.

use std::sync::Arc;

use gpuledger_model::config::check_unit_or_phase;
use gpuledger_model::usage::goodput::MAX_WORK;
use serde::{Deserialize, Serialize};

use super::Latencies;

const MAX_LATENCY_SECONDS: f64 = 86_400.0;

/// What a workload is doing from now on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Running,
    Startup,
    Checkpoint,
    Recovery,
    Idle,
    /// A phase that the workload has named itself, such as an evaluation.
    Other,
}

impl Phase {
    fn from_name(name: &str) -> Phase {
        match &*name.to_ascii_lowercase().replace(['-', '_'], "") {
            "running" | "run" | "training" | "train" | "serving" => Phase::Running,
            "startup" | "warmup" => Phase::Startup,
            "checkpoint" => Phase::Checkpoint,
            "recovery" => Phase::Recovery,
            "idle" => Phase::Idle,
            _ => Phase::Other,
        }
    }
}

/// What a workload says about its progress. Every part is optional.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// The work done so far. This is cumulative, as are the requests and the tokens.
    pub work: Option<f64>,
    pub unit: Option<Arc<str>>,
    pub requests: Option<f64>,
    pub tokens: Option<f64>,
    pub phase: Option<Phase>,
    /// The latencies of the requests that have finished since the last message.
    pub latencies: Latencies,
    pub queue: Option<f64>,
}

/// A datagram's JSON. Unknown keys are ignored, so that a workload can be newer than its node.
#[derive(Deserialize)]
struct Datagram {
    work: Option<f64>,
    unit: Option<String>,
    requests: Option<f64>,
    tokens: Option<f64>,
    phase: Option<String>,
    latency: Option<Seconds>,
    queue: Option<f64>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "latency is a number of seconds, or a list of them")]
enum Seconds {
    One(f64),
    Many(Vec<f64>),
}

/// Returns whether a number can be a count of work.
pub fn is_amount(value: f64) -> bool {
    (0.0..=MAX_WORK).contains(&value)
}

impl Message {
    pub fn parse(bytes: &[u8]) -> Result<Message, String> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
        if !bytes.starts_with(b"{") {
            return Err("it is not a JSON object".to_owned());
        }
        let Datagram { work, unit, requests, tokens, phase, latency, queue } =
            serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        for (key, value) in [("work", work), ("requests", requests), ("tokens", tokens), ("queue", queue)] {
            if value.is_some_and(|value| !is_amount(value)) {
                return Err(format!("{key} is not between 0 and {MAX_WORK:e}"));
            }
        }
        for word in [&unit, &phase].into_iter().flatten() {
            check_unit_or_phase(word)?;
        }
        if work.is_none() && phase.is_none() && latency.is_none() && queue.is_none() {
            return Err("it has none of work, phase, latency and queue".to_owned());
        }
        let mut latencies = Latencies::default();
        let all = match &latency {
            Some(Seconds::One(seconds)) => std::slice::from_ref(seconds),
            Some(Seconds::Many(all)) => all,
            None => &[],
        };
        for &seconds in all {
            if !(0.0..=MAX_LATENCY_SECONDS).contains(&seconds) {
                return Err(format!("a latency is not between 0 and {MAX_LATENCY_SECONDS} seconds"));
            }
            latencies.add(seconds);
        }
        let unit = unit.map(Arc::from);
        let phase = phase.as_deref().map(Phase::from_name);
        Ok(Message { work, unit, requests, tokens, phase, latencies, queue })
    }

    /// Returns whether its figures are within the bounds that the socket and the scraper keep.
    pub fn is_plausible(&self) -> bool {
        let amounts = [self.work, self.requests, self.tokens, self.queue];
        amounts.into_iter().flatten().all(is_amount) && self.latencies.is_plausible()
    }

    /// Returns whether `next` can be merged into this message without losing anything.
    pub fn is_continued_by(&self, next: &Message) -> bool {
        let rises = |before: Option<f64>, after: Option<f64>| after.is_none() || (before.is_some() && after >= before);
        (self.phase, &self.unit) == (next.phase, &next.unit)
            && rises(self.work, next.work)
            && rises(self.requests, next.requests)
            && rises(self.tokens, next.tokens)
    }

    /// Merges a message that continues this one into it.
    pub fn absorb(&mut self, next: Message) {
        self.work = next.work.or(self.work);
        self.requests = next.requests.or(self.requests);
        self.tokens = next.tokens.or(self.tokens);
        self.queue = next.queue.or(self.queue);
        self.latencies.merge(&next.latencies);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_datagram_may_have_a_newline_a_byte_order_mark_or_an_unknown_key() {
        let plain = Message { work: Some(1_200.0), unit: Some("steps".into()), ..Message::default() };
        for text in [
            r#"{"work": 1200, "unit": "steps"}"#,
            "\u{feff} {\"unit\":\"steps\",\"work\":1.2e3,\"loss\":[0.3],\"phase\":null}\r\n",
        ] {
            assert_eq!(Message::parse(text.as_bytes()), Ok(plain.clone()));
        }
        let full = Message::parse(br#"{"phase": "Start-Up", "latency": [0.1, 2], "queue": 3}"#).unwrap();
        assert_eq!((full.phase, full.latencies.within(1.0), full.queue), (Some(Phase::Startup), 1.0, Some(3.0)));
    }

    #[test]
    fn nonsense_is_refused_with_its_cause() {
        for (text, cause) in [
            ("", "not a JSON object"),
            ("[1, null, null, null, null, null, null]", "not a JSON object"),
            ("{\"work\": ", "EOF"),
            ("{}", "none of work"),
            (r#"{"work": -1}"#, "work is not between"),
            (r#"{"work": 1e300}"#, "work is not between"),
            (r#"{"work": NaN}"#, "expected value"),
            (r#"{"work": "12"}"#, "invalid type"),
            (r#"{"work": 1, "unit": "=cmd()"}"#, "a unit or a phase"),
            (r#"{"latency": [1, -2]}"#, "a latency is not"),
            (r#"{"latency": "1s"}"#, "latency is a number"),
        ] {
            let error = Message::parse(text.as_bytes()).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
