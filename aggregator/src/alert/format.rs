//! A message as each kind of receiver takes it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use gpuledger_model::finding::Finding;
use gpuledger_model::text::printable;
use gpuledger_model::time::Timestamp;
use ring::hmac;
use serde_json::{Value, json};

use super::Message;

/// They name an alert, so nothing that moves during an episode is among them but its severity and its tenants.
pub(super) fn labels(finding: &Finding) -> BTreeMap<&'static str, String> {
    let victim = finding.harm.as_ref().map(|harm| &harm.victim);
    let only = finding.tenants.first().filter(|_| finding.tenants.len() == 1);
    let all = [
        ("alertname", Some(format!("gpuledger_{}", finding.kind))),
        ("kind", Some(finding.kind.clone())),
        ("severity", Some(finding.severity.to_string())),
        ("finding", Some(finding.id.clone())),
        ("cluster", finding.cluster.clone()),
        ("node", finding.node.clone()),
        ("gpu_uuid", finding.gpu_uuid.clone()),
        ("tenant", victim.or(only).cloned()),
        ("simulated", finding.simulated.then(|| "true".to_owned())),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// One that stands lapses at `lapses`, unless it is sent again.
pub(super) fn alertmanager<'a>(
    findings: impl IntoIterator<Item = &'a Finding>,
    now: Timestamp,
    lapses: Timestamp,
) -> Value {
    let alert = |finding: &Finding| {
        let mut notes = BTreeMap::from([
            ("summary".to_owned(), finding.summary.clone()),
            ("description".to_owned(), finding.advice.clone()),
        ]);
        notes.extend(
            (!finding.tenants.is_empty())
                .then(|| ("tenants".to_owned(), Vec::from_iter(finding.tenants.clone()).join(", "))),
        );
        notes.extend(finding.workload.clone().map(|own| ("workload".to_owned(), own)));
        let parts = [json!(finding.harm), json!(finding.action)];
        for (name, value) in
            parts.iter().flat_map(Value::as_object).flatten().filter(|own| !own.1.is_null() && !own.1.is_object())
        {
            notes.insert(name.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        }
        // A node's clock may be ahead. Alertmanager takes a resolution only if it is not before the end that it has.
        let (start, end) = (finding.start.min(now), finding.end.map_or(lapses, |_| now));
        json!({"labels": labels(finding), "annotations": notes, "startsAt": start.to_string(), "endsAt": end.to_string()})
    };
    findings.into_iter().map(alert).collect()
}

pub(super) fn webhook(message: &Message) -> Value {
    let state = if message.finding.end.is_some() { "finding.resolved" } else { "finding.firing" };
    json!({"type": state, "timestamp": message.created.to_string(), "data": message.finding})
}

/// Standard Webhooks' header. Several secrets, apart by white space, each give a signature.
pub(super) fn signature(secrets: &str, id: &str, seconds: i64, body: &str) -> Result<String, String> {
    let sign = |secret: &str| {
        let key = STANDARD_NO_PAD.decode(secret.trim_start_matches("whsec_").trim_end_matches('=')).ok();
        let key = key.filter(|key| (24..=64).contains(&key.len()));
        let key = key.ok_or("a secret is whsec_ and the base64 of 24 to 64 random bytes")?;
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), format!("{id}.{seconds}.{body}").as_bytes());
        Ok(format!("v1,{}", STANDARD.encode(tag)))
    };
    Ok(secrets.split_whitespace().map(sign).collect::<Result<Vec<_>, String>>()?.join(" "))
}

pub(super) fn slack(finding: &Finding) -> Value {
    let state = if finding.end.is_some() { "RESOLVED" } else { "FIRING" };
    let place = [&finding.cluster, &finding.node, &finding.gpu_uuid].into_iter().flatten().map(|own| format!(" {own}"));
    let simulated = if finding.simulated { " (simulated)" } else { "" };
    let head = format!("[{state}] {} ({}){}{simulated}", finding.kind, finding.severity, String::from_iter(place));
    let loss = finding.harm.as_ref().and_then(gpuledger_model::finding::contention::Harm::loss_in_words);
    let lines = [head, finding.summary.clone()]
        .into_iter()
        .chain(loss)
        .chain(finding.end.is_none().then(|| finding.advice.clone()));
    // A name must not become a link, a mention or markup.
    let escaped = |line: String| printable(&line).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({"text": lines.map(escaped).collect::<Vec<_>>().join("\n"), "mrkdwn": false, "unfurl_links": false, "parse": "none"})
}

#[cfg(test)]
mod tests {
    use gpuledger_model::finding::{Kind, Place};

    use super::*;

    #[test]
    fn the_signature_is_that_of_the_standards_test_vector() {
        let sign =
            |secrets| signature(secrets, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, r#"{"test": 2432232314}"#);
        let expected = "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
        assert_eq!(sign("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap(), expected);
        let both = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw\r\nMfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
        assert_eq!(sign(both).unwrap(), format!("{expected} {expected}"));
        assert!(!sign("whsec_c2hvcnQ=").unwrap_err().contains("c2hv"));
    }

    #[test]
    fn a_name_stays_text_in_slack() {
        let finding = Finding::new(Kind::IdleClaim, Place::default(), "", "<!channel> a&b\n*x*".into(), Timestamp(0));
        let (body, text) = (slack(&finding), slack(&finding)["text"].as_str().unwrap().to_owned());
        assert!(
            text.contains("&lt;!channel&gt; a&amp;b") && text.lines().count() == 3 && body["mrkdwn"] == false,
            "{text}"
        );
    }
}
