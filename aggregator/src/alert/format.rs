//! Formats a message for each kind of receiver: Alertmanager, a signed webhook, Slack and mail.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use gpuledger_model::finding::Finding;
use gpuledger_model::finding::contention::Impact;
use gpuledger_model::text::printable;
use gpuledger_model::time::Timestamp;
use ring::hmac;
use serde_json::{Value, json};

use super::{MailContent, Message};

/// Returns a finding's labels, which identify its alert in Alertmanager. For that reason they hold nothing that
/// changes during an episode, except its severity and its tenants.
pub(super) fn labels(finding: &Finding) -> BTreeMap<&'static str, String> {
    let victim = finding.impact.as_ref().map(|impact| &impact.victim);
    let only_tenant = if finding.tenants.len() == 1 { finding.tenants.first() } else { None };
    let labels = [
        ("alertname", Some(format!("gpuledger_{}", finding.kind))),
        ("kind", Some(finding.kind.clone())),
        ("severity", Some(finding.severity.to_string())),
        ("finding", Some(finding.id.clone())),
        ("cluster", finding.cluster.clone()),
        ("node", finding.node.clone()),
        ("gpu_uuid", finding.gpu_uuid.clone()),
        ("tenant", victim.or(only_tenant).cloned()),
        ("simulated", finding.simulated.then(|| "true".to_owned())),
    ];
    labels.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// Returns a finding's annotations for Alertmanager, with the simple fields of its slowdown and of its action.
fn annotations(finding: &Finding) -> BTreeMap<String, String> {
    let mut annotations = BTreeMap::from([
        ("summary".to_owned(), finding.summary.clone()),
        ("description".to_owned(), finding.advice.clone()),
    ]);
    if !finding.tenants.is_empty() {
        let tenants: Vec<&str> = finding.tenants.iter().map(String::as_str).collect();
        annotations.insert("tenants".to_owned(), tenants.join(", "));
    }
    if let Some(workload) = &finding.workload {
        annotations.insert("workload".to_owned(), workload.clone());
    }

    for part in [json!(finding.impact), json!(finding.action)] {
        let Value::Object(fields) = part else { continue };
        for (name, value) in fields {
            let text = match value {
                Value::Null | Value::Object(_) => continue,
                Value::String(text) => text,
                other => other.to_string(),
            };
            annotations.insert(name, text);
        }
    }
    annotations
}

/// Returns the body for Alertmanager. The alert of an open finding ends at `expires` unless it is sent again.
pub(super) fn alertmanager<'a>(
    findings: impl IntoIterator<Item = &'a Finding>,
    now: Timestamp,
    expires: Timestamp,
) -> Value {
    let alert = |finding: &Finding| {
        // A node's clock may be ahead, and Alertmanager ignores a resolution that is earlier than the end that it has.
        let start = finding.start.min(now);
        let end = if finding.end.is_some() { now } else { expires };
        json!({
            "labels": labels(finding),
            "annotations": annotations(finding),
            "startsAt": start.to_string(),
            "endsAt": end.to_string(),
        })
    };
    findings.into_iter().map(alert).collect()
}

/// Returns the body for a webhook, in the form of the Standard Webhooks specification.
pub(super) fn webhook(message: &Message) -> Value {
    let state = if message.finding.end.is_some() { "finding.resolved" } else { "finding.firing" };
    json!({"type": state, "timestamp": message.created.to_string(), "data": message.finding})
}

/// Returns the value of the header `webhook-signature`. `secrets` may have several secrets with white space between
/// them, and each gives one signature.
pub(super) fn signature(secrets: &str, id: &str, seconds: i64, body: &str) -> Result<String, String> {
    let mut signatures = Vec::new();
    for secret in secrets.split_whitespace() {
        let key = match STANDARD_NO_PAD.decode(secret.trim_start_matches("whsec_").trim_end_matches('=')) {
            Ok(key) if (24..=64).contains(&key.len()) => key,
            _ => return Err("a secret is whsec_ and the base64 of 24 to 64 random bytes".to_owned()),
        };
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), format!("{id}.{seconds}.{body}").as_bytes());
        signatures.push(format!("v1,{}", STANDARD.encode(tag)));
    }
    Ok(signatures.join(" "))
}

/// Describes a finding for people. The first line is its heading.
fn lines(finding: &Finding) -> Vec<String> {
    let state = if finding.end.is_some() { "RESOLVED" } else { "FIRING" };
    let location_names = [&finding.cluster, &finding.node, &finding.gpu_uuid].into_iter().flatten();
    let location: String = location_names.map(|name| format!(" {name}")).collect();
    let simulated = if finding.simulated { " (simulated)" } else { "" };
    let heading = format!("[{state}] {} ({}){location}{simulated}", finding.kind, finding.severity);

    let mut lines = vec![heading, finding.summary.clone()];
    if let Some(loss) = finding.impact.as_ref().and_then(Impact::describe_loss) {
        lines.push(loss);
    }
    if finding.end.is_none() {
        lines.push(finding.advice.clone());
    }
    lines
}

/// Returns the mail about a finding.
pub(super) fn mail(finding: &Finding) -> MailContent {
    let mut lines = lines(finding);
    let subject = lines[0].clone();
    lines.push(String::new());
    if !finding.tenants.is_empty() {
        lines.push(format!("Tenants: {}", Vec::from_iter(finding.tenants.iter().map(String::as_str)).join(", ")));
    }
    lines.push(format!("Began: {}", finding.start.floor(1_000)));
    lines.extend(finding.end.map(|end| format!("Ended: {}", end.floor(1_000))));
    lines.push(format!("Finding: {}", finding.id));
    MailContent { subject, text: lines.iter().map(|line| printable(line) + "\n").collect(), attachments: Vec::new() }
}

/// Returns the body about a finding for one of Slack's incoming webhooks.
pub(super) fn slack(finding: &Finding) -> Value {
    slack_text(&lines(finding))
}

/// Returns the body that has Slack show `lines` as they are.
pub(crate) fn slack_text(lines: &[String]) -> Value {
    // A name must not become a link, a mention or markup.
    let escape = |line: &String| printable(line).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let text = lines.iter().map(escape).collect::<Vec<_>>().join("\n");
    json!({"text": text, "mrkdwn": false, "unfurl_links": false, "parse": "none"})
}

#[cfg(test)]
mod tests {
    use gpuledger_model::finding::{FindingLocation, Kind};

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
        let finding =
            Finding::new(Kind::IdleClaim, FindingLocation::default(), "", "<!channel> a&b\n*x*".into(), Timestamp(0));
        let body = slack(&finding);
        let text = body["text"].as_str().unwrap();
        assert!(
            text.contains("&lt;!channel&gt; a&amp;b") && text.lines().count() == 3 && body["mrkdwn"] == false,
            "{text}"
        );
    }
}
