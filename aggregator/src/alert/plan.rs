//! Decides what a receiver has yet to be told. It is pure.

use std::collections::BTreeMap;

use gpuledger_model::config::{Protocol, Receiver};
use gpuledger_model::finding::Finding;
use gpuledger_model::tenant::TenantRules;
use gpuledger_model::time::Timestamp;

use super::format::labels;
use crate::access::as_seen_by;

/// What the outbox knows of a receiver.
#[derive(Default)]
pub struct Told {
    /// It is told of no episode that was over before it was configured.
    pub since: Timestamp,
    pub salt: String,
    /// The last that it was told of each episode, by the id that it knows it by and its start.
    pub episodes: BTreeMap<(String, Timestamp), Finding>,
}

/// A change of this is news. The figures are not.
fn claim(finding: &Finding) -> impl PartialEq {
    (finding.severity, &finding.tenants, finding.harm.as_ref().map(|own| (own.evidence, own.resource)))
}

pub struct Plan {
    /// In the order in which they are to be sent.
    pub messages: Vec<Finding>,
    /// All that stand for the receiver, with their latest figures.
    pub firing: Vec<Finding>,
}

/// `findings` are all that stand, and those that have ended lately.
pub fn plan(receiver: &Receiver, told: &Told, findings: &[Finding], rules: &TenantRules, now: Timestamp) -> Plan {
    let (mut messages, mut firing, mut unseen) = (Vec::new(), Vec::new(), told.episodes.clone());
    let mut wanted = Vec::from_iter(findings.iter().filter(|own| own.accepted.is_none() && receiver.wants(own, rules)));
    wanted.sort_by_key(|own| (own.end.is_none(), own.start));
    for finding in wanted {
        let seen = as_seen_by(receiver.owner.as_deref(), &told.salt, finding, rules);
        let standing = Finding { end: None, ..seen.clone() };
        match (unseen.remove(&(seen.id.clone(), seen.start)), seen.end) {
            (None, Some(end)) if end < told.since => {}
            (None, Some(_)) => messages.extend([standing, seen]),
            (Some(last), Some(_)) if last.end.is_some() => {}
            (Some(last), None) if last.end.is_none() && claim(&last) == claim(&seen) => firing.push(seen),
            (last, end) => {
                // To Alertmanager, other labels are another alert.
                let replaced =
                    |last: &Finding| receiver.protocol == Protocol::Alertmanager && labels(last) != labels(&seen);
                let over = last.filter(|last| last.end.is_none() && replaced(last));
                messages.extend(over.map(|last| Finding { end: Some(end.unwrap_or(now).max(last.start)), ..last }));
                firing.extend(end.is_none().then_some(standing));
                messages.push(seen);
            }
        }
    }
    // It has been accepted, or is no longer routed here, or ended long ago.
    let dropped = unseen.into_values().filter(|last| last.end.is_none());
    messages.splice(..0, dropped.map(|last| Finding { end: Some(now.max(last.start)), ..last }));
    Plan { messages, firing }
}
