//! Finds a workload's progress in its Prometheus metrics: those of a known inference engine, or a configured counter.

use std::collections::BTreeMap;

use gpuledger_model::config::{LatencyKind, MetricSelection};
use gpuledger_node::input::progress::{Latencies, Message, is_amount};

use crate::formats::prometheus_text::Sample;

const MAX_BUCKETS: usize = 256;

/// The metric names of one inference engine. Where several are given, the first that the page has is used.
struct Engine {
    requests: &'static [&'static str],
    /// The counter of generated tokens.
    tokens: &'static [&'static str],
    queue: &'static [&'static str],
    /// The latency histograms, indexed by [`LatencyKind`].
    latencies: [&'static [&'static str]; 3],
    /// How many of the histograms' unit make a second.
    units_per_second: f64,
    /// The total duration of requests in microseconds, for an engine that has no histogram of it.
    total_time: &'static [&'static str],
}

const ENGINES: [Engine; 4] = [
    Engine {
        requests: &["vllm:request_success_total", "vllm:e2e_request_latency_seconds_count"],
        tokens: &["vllm:generation_tokens_total"],
        queue: &["vllm:num_requests_waiting"],
        latencies: [
            &["vllm:e2e_request_latency_seconds"],
            &["vllm:time_to_first_token_seconds"],
            &["vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds"],
        ],
        units_per_second: 1.0,
        total_time: &[],
    },
    Engine {
        requests: &["sglang:num_requests_total"],
        tokens: &["sglang:generation_tokens_total"],
        queue: &["sglang:num_queue_reqs"],
        latencies: [
            &["sglang:e2e_request_latency_seconds"],
            &["sglang:time_to_first_token_seconds"],
            &["sglang:inter_token_latency_seconds"],
        ],
        units_per_second: 1.0,
        total_time: &[],
    },
    Engine {
        requests: &["tgi_request_success"],
        tokens: &["tgi_request_generated_tokens_sum"],
        queue: &["tgi_queue_size"],
        latencies: [&["tgi_request_duration"], &[], &["tgi_request_mean_time_per_token_duration"]],
        units_per_second: 1.0,
        total_time: &[],
    },
    Engine {
        requests: &["nv_inference_request_success"],
        tokens: &[],
        queue: &["nv_inference_pending_request_count"],
        latencies: [&[], &["nv_inference_first_response_histogram_ms"], &[]],
        units_per_second: 1e3,
        total_time: &["nv_inference_request_duration_us"],
    },
];

/// A page's cumulative figures, each summed over its labels.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Totals {
    message: Message,
    /// Each bucket's upper edge in seconds and its cumulative count, in ascending order.
    buckets: Vec<(f64, f64)>,
    total_seconds: Option<f64>,
}

/// The samples of one metric. Some versions of an engine write `_` for the `:` in its name.
fn samples<'a>(page: &'a str, name: &'a str) -> impl Iterator<Item = Sample<'a>> {
    let begins = move |line: &&str| {
        let is_same = |(found, wanted): (u8, u8)| found == wanted || (found, wanted) == (b'_', b':');
        line.trim_start().bytes().zip(name.bytes()).all(is_same)
    };
    page.lines().filter(begins).filter_map(Sample::parse).filter(move |sample| sample.name.len() == name.len())
}

fn sum(page: &str, names: &[&str]) -> Result<Option<f64>, String> {
    for name in names {
        match samples(page, name).map(|sample| sample.value).reduce(|sum, value| sum + value) {
            Some(sum) if !is_amount(sum) => return Err(format!("{name} is {sum:e}, which is not a valid count")),
            Some(sum) => return Ok(Some(sum)),
            None => {}
        }
    }
    Ok(None)
}

fn histogram(page: &str, name: &str, units_per_second: f64) -> Result<Vec<(f64, f64)>, String> {
    // Floats that are not negative are in the order of their bits.
    let mut counts: BTreeMap<u64, f64> = BTreeMap::new();
    for sample in samples(page, &format!("{name}_bucket")) {
        let edge = sample.label("le").and_then(|edge| edge.parse::<f64>().ok());
        let edge = edge.filter(|edge| edge.is_sign_positive() && !edge.is_nan());
        let edge = match edge {
            Some(edge) if is_amount(sample.value) && counts.len() <= MAX_BUCKETS => edge,
            _ => return Err(format!("{name} is not a histogram of up to {MAX_BUCKETS} buckets")),
        };
        *counts.entry((edge / units_per_second).to_bits()).or_default() += sample.value;
    }
    Ok(counts.into_iter().map(|(edge, count)| (f64::from_bits(edge), count)).collect())
}

impl Totals {
    /// Reads the configured counter, or else the metrics of the first engine that the page matches.
    pub fn read(page: &str, wanted: &MetricSelection) -> Result<Totals, String> {
        if let Some(counter) = &wanted.counter {
            // Client libraries add the suffix to the name that a program gives.
            let work = sum(page, &[counter, &format!("{counter}_total")])?;
            let work = Some(work.ok_or_else(|| format!("its metrics have no {counter}"))?);
            let message = Message { work, unit: wanted.unit.as_deref().map(Into::into), ..Message::default() };
            return Ok(Totals { message, ..Totals::default() });
        }
        for engine in &ENGINES {
            let requests = sum(page, engine.requests)?;
            let tokens = sum(page, engine.tokens)?;
            let queue = sum(page, engine.queue)?;
            if requests.or(tokens).or(queue).is_none() {
                continue;
            }
            // An engine shows a counter only once it has counted something.
            let requests = requests.or(Some(0.0));
            let tokens = tokens.or((!engine.tokens.is_empty()).then_some(0.0));
            let unit = Some(if tokens.is_some() { "tokens" } else { "requests" }.into());

            let total_us = sum(page, engine.total_time)?;
            let total_seconds = if wanted.latency == LatencyKind::Request { total_us.map(|us| us / 1e6) } else { None };
            let mut buckets = Vec::new();
            for name in engine.latencies[wanted.latency as usize] {
                buckets = histogram(page, name, engine.units_per_second)?;
                if !buckets.is_empty() {
                    break;
                }
            }
            let message = Message { work: tokens.or(requests), unit, requests, tokens, queue, ..Message::default() };
            return Ok(Totals { message, buckets, total_seconds });
        }
        Err("its metrics are not those of vLLM, SGLang, TGI or Triton; name a counter".to_owned())
    }

    /// Returns a progress message with the latencies since `earlier`. After a restart of the engine there are none.
    pub fn message(&self, earlier: Option<&Totals>) -> Message {
        let mut message = self.message.clone();
        if let Some(earlier) = earlier
            && earlier.message.requests <= self.message.requests
        {
            message.latencies = self.latencies_since(earlier).unwrap_or_default();
        }
        message
    }

    fn latencies_since(&self, earlier: &Totals) -> Option<Latencies> {
        let mut latencies = Latencies::default();
        if let Some(total) = self.total_seconds {
            let count = self.message.requests? - earlier.message.requests?;
            let mean = Some((total - earlier.total_seconds?) / count).filter(|mean| mean.is_normal() && *mean > 0.0)?;
            latencies.add_bucket(mean, mean, count);
        }
        let mut lower_edge = 0.0;
        let mut counted = 0.0;
        for (index, &(upper_edge, count)) in self.buckets.iter().enumerate() {
            let earlier_count = match earlier.buckets.get(index) {
                None => 0.0,
                Some(&(edge, earlier_count)) if edge == upper_edge => earlier_count,
                Some(_) => return None,
            };
            let added = Some(count - earlier_count - counted).filter(|&added| added >= 0.0)?;
            latencies.add_bucket(lower_edge, upper_edge, added);
            lower_edge = upper_edge;
            counted += added;
        }
        Some(latencies)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads `page` with each N replaced by 1 and then by 3. Returns the work, its unit, the requests, the queue, the
    /// number of latencies, and the number of those within a second.
    fn summarise(page: &str, wanted: &MetricSelection) -> String {
        let [earlier, later] = ["1", "3"].map(|number| Totals::read(&page.replace('N', number), wanted).unwrap());
        let Message { work, unit, requests, queue, latencies, .. } = later.message(Some(&earlier));
        format!("{work:?} {} {requests:?} {queue:?} {} {}", unit.unwrap(), latencies.count(), latencies.within(1.0))
    }

    #[test]
    fn each_engine_is_recognised_and_summed_over_its_labels() {
        let vllm = "# HELP vllm:generation_tokens_total x\r\nvllm:generation_tokens_total{engine=\"0\"} N00.0\r\n\
            vllm:generation_tokens_created{engine=\"0\"} 1.7e9\nvllm:num_requests_waiting{engine=\"0\"} 4\n\
            vllm:request_success_total{finished_reason=\"stop\"} N0\nvllm:request_success_total{finished_reason=\"length\"} N\n\
            vllm:e2e_request_latency_seconds_bucket{le=\"+Inf\"} NN\nvllm:e2e_request_latency_seconds_bucket{le=\"1.0\"} N0\n\
            vllm:time_per_output_token_seconds_bucket{le=\"0.1\"} N00\n";
        let sglang = "sglang:generation_tokens_total{m=\"a}\"} N00\nsglang:num_requests_total{m=\"a\"} N\n\
            sglang:e2e_request_latency_seconds_bucket{m=\"a\",le=\"2\"} N\n";
        let tgi = "tgi_request_success N\ntgi_request_generated_tokens_sum N0 1700000000\ntgi_queue_size 0\n\
            tgi_request_duration_bucket{le=\"0.5\"} N\n";
        let triton = "nv_inference_request_success{model=\"a\"} N0\nnv_inference_request_duration_us{model=\"a\"} N000000\n\
            nv_inference_first_response_histogram_ms_bucket{le=\"2000\"} N\n";
        for (page, latency, expected) in [
            (vllm, LatencyKind::Request, "Some(300.0) tokens Some(33.0) Some(4.0) 22 20"),
            (vllm, LatencyKind::Token, "Some(300.0) tokens Some(33.0) Some(4.0) 200 200"),
            (sglang, LatencyKind::Request, "Some(300.0) tokens Some(3.0) None 2 0"),
            (&sglang.replace(':', "_"), LatencyKind::Request, "Some(300.0) tokens Some(3.0) None 2 0"),
            (tgi, LatencyKind::Request, "Some(30.0) tokens Some(3.0) Some(0.0) 2 2"),
            (triton, LatencyKind::Request, "Some(30.0) requests Some(30.0) None 20 20"),
            (triton, LatencyKind::FirstToken, "Some(30.0) requests Some(30.0) None 2 0"),
        ] {
            assert_eq!(summarise(page, &MetricSelection { latency, ..MetricSelection::default() }), expected, "{page}");
        }
        let named = MetricSelection {
            counter: Some("images".into()),
            unit: Some("images".into()),
            ..MetricSelection::default()
        };
        assert_eq!(summarise("images_total N0\nimages_dropped 5\n", &named), "Some(30.0) images None None 0 0");
    }

    #[test]
    fn a_restarted_engine_gives_no_latencies_and_nonsense_is_refused() {
        let read = |page: &str| Totals::read(page, &MetricSelection::default());
        let [long, short] =
            [90, 2].map(|n| read(&format!("tgi_request_success {n}\ntgi_request_duration_bucket{{le=\"1\"}} {n}")));
        assert_eq!(short.unwrap().message(long.as_ref().ok()).latencies.count(), 0.0);
        for (page, cause) in [
            ("<html>", "not those of vLLM"),
            ("tgi_request_success NaN", "not a valid count"),
            ("tgi_request_success -1", "not a valid count"),
            ("tgi_request_success 1\ntgi_request_duration_bucket{le=\"NaN\"} 1", "not a histogram"),
        ] {
            assert!(read(page).unwrap_err().contains(cause), "{page}");
        }
    }
}
