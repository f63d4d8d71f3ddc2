//! Decides which messages a receiver is still owed, from the findings and from what it was sent before. It does no I/O.

use std::collections::BTreeMap;

use gpuledger_model::config::{Protocol, Receiver};
use gpuledger_model::finding::Finding;
use gpuledger_model::tenant::TenantRules;
use gpuledger_model::time::Timestamp;

use super::format::labels;
use crate::access::as_seen_by;

/// What one receiver has been notified of, as the outbox records it.
#[derive(Default)]
pub struct Notified {
    /// The time when the receiver was configured. It is notified of no episode that ended earlier.
    pub since: Timestamp,
    /// The salt of the ids that a tenant's receiver sees, which keeps those ids from revealing a neighbour.
    pub salt: String,
    /// The last message about each episode, by the id that the receiver knows and the episode's start.
    pub episodes: BTreeMap<(String, Timestamp), Finding>,
}

/// Returns the parts of a finding whose change is worth a new message. Its figures are not among them.
fn notable_parts(finding: &Finding) -> impl PartialEq {
    (finding.severity, &finding.tenants, finding.impact.as_ref().map(|impact| (impact.evidence, impact.resource)))
}

/// The outcome of [`plan`] for one receiver.
pub struct Plan {
    /// The new messages, in the order in which they are to be sent.
    pub messages: Vec<Finding>,
    /// All findings that are open for the receiver, with their latest figures.
    pub firing: Vec<Finding>,
}

/// Plans one receiver's messages. `findings` has all open findings, and those that have ended lately.
pub fn plan(
    receiver: &Receiver,
    notified: &Notified,
    findings: &[Finding],
    rules: &TenantRules,
    now: Timestamp,
) -> Plan {
    let mut routed: Vec<&Finding> =
        findings.iter().filter(|finding| finding.accepted.is_none() && receiver.wants(finding, rules)).collect();
    routed.sort_by_key(|finding| (finding.end.is_none(), finding.start));

    let mut messages = Vec::new();
    let mut firing = Vec::new();
    let mut unmatched = notified.episodes.clone();
    for finding in routed {
        let current = as_seen_by(receiver.owner.as_deref(), &notified.salt, finding, rules);
        let previous = unmatched.remove(&(current.id.clone(), current.start));
        match (previous, current.end) {
            // The episode ended before the receiver was configured.
            (None, Some(end)) if end < notified.since => {}
            // The episode began and ended unnoticed, so the receiver gets both messages.
            (None, Some(_)) => messages.extend([Finding { end: None, ..current.clone() }, current]),
            // The receiver knows that the episode has ended.
            (Some(previous), Some(_)) if previous.end.is_some() => {}
            // The episode goes on with no notable change.
            (Some(previous), None) if previous.end.is_none() && notable_parts(&previous) == notable_parts(&current) => {
                firing.push(current)
            }
            (previous, end) => {
                // To Alertmanager, other labels are another alert, so the one with the old labels is resolved first.
                if let Some(previous) = previous
                    && previous.end.is_none()
                    && receiver.protocol == Protocol::Alertmanager
                    && labels(&previous) != labels(&current)
                {
                    messages.push(resolved(previous, end.unwrap_or(now)));
                }
                if end.is_none() {
                    firing.push(current.clone());
                }
                messages.push(current);
            }
        }
    }

    // An alert that is left has been accepted, is no longer routed here, or ended long ago. It is resolved first.
    let dropped = unmatched.into_values().filter(|previous| previous.end.is_none());
    messages.splice(..0, dropped.map(|previous| resolved(previous, now)));
    Plan { messages, firing }
}

/// Gives a finding an end, which is never before its start.
fn resolved(finding: Finding, end: Timestamp) -> Finding {
    Finding { end: Some(end.max(finding.start)), ..finding }
}
