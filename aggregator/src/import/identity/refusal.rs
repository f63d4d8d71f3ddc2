//! Writes the message that refuses an import with ambiguous pairs, and tells the operator how to resolve them.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::time::Duration;

use gpuledger_model::text::join_with_and;
use gpuledger_model::units::Parts;
use rust_decimal::Decimal;

use super::{Job, Origin, Pair, Similarity, Verdict};

const MAX_EXAMPLES: usize = 3;

/// Returns the message, with examples of each kind of similarity, or `None` if no pair is ambiguous.
pub fn refusal_message(pairs: &[Pair]) -> Option<String> {
    let mut groups: BTreeMap<(Similarity, bool), Vec<&Pair>> = BTreeMap::new();
    for pair in pairs {
        if let Verdict::Ambiguous(similarity) = pair.verdict {
            groups.entry((similarity, pair.other.is_in_file())).or_default().push(pair);
        }
    }
    if groups.is_empty() {
        return None;
    }
    let mut text = "some of its jobs may count twice, or take the place of another job.\n".to_owned();
    for (&(similarity, in_file), pairs) in &mut groups {
        pairs.sort_by_key(|pair| pair.file.origin);
        let jobs = pairs.iter().map(|pair| pair.file.number).collect::<HashSet<_>>().len();
        let _ = writeln!(text, "\n{} ({jobs}):", heading(similarity, in_file));
        for pair in pairs.iter().take(MAX_EXAMPLES) {
            let _ = writeln!(text, "  {}\n  {}\n", describe(pair.file), describe(pair.other));
        }
        text.pop();
    }
    text += "\nImport it again with one of these. With --dry-run too, that only shows what would change.\n  \
             --replace  Each pair is one job, and the file has it right. Within the file, the later line wins.\n  \
             --keep     Each pair is one job, and the ledger has it right. Within the file, the earlier line wins.\n  \
             --add      Each pair is two jobs, and both are billed.";
    if pairs.iter().any(|pair| pair.file.is_backfilled()) {
        text += "\nA job is replaced or dropped as a whole, so where the two cover different times, narrow the \
                 backfill with --from and --until.";
    } else {
        text += "\nIf the file is another cluster's, give it --set cluster=NAME, and name the cluster of both.";
    }
    if groups.keys().any(|(similarity, _)| *similarity == Similarity::SameId) {
        text += "\nIf its ids are only row numbers, --set id= leaves them out.";
    }
    Some(text)
}

fn heading(similarity: Similarity, in_file: bool) -> String {
    match similarity {
        Similarity::SameId if in_file => "Jobs with the id, the node and the time of another line".to_owned(),
        Similarity::SameId => "Jobs with the id of a stored job, but with other values".to_owned(),
        Similarity::ReplacedSince => "Jobs that the ledger had, and that a later import has replaced".to_owned(),
        Similarity::SameTimes => "Jobs with the tenant and the times of a stored job, or nearly".to_owned(),
        Similarity::OtherTenant => "Jobs with the times and the GPUs of another tenant's stored job".to_owned(),
        Similarity::OtherLength => "Jobs like a stored job, but with another end or another start".to_owned(),
        Similarity::Shifted { by_ms } => format!(
            "Jobs like a stored job, but {} {}, as in another time zone",
            humantime::format_duration(Duration::from_millis(by_ms.unsigned_abs())),
            if by_ms > 0 { "later" } else { "earlier" }
        ),
        Similarity::SameNodeAndStart => "Jobs with the node and the start of a stored job".to_owned(),
        Similarity::SameNode => "Usage that a backfill and another import both have for one place and time".to_owned(),
    }
}

fn describe(job: &Job) -> String {
    let origin = match job.origin {
        Origin::Line(_) if job.is_backfilled() => "this backfill".to_owned(),
        Origin::Line(line) => format!("line {line}"),
        Origin::Import { id, .. } => format!("import {id}"),
    };
    let gpus = (Decimal::from(job.parts) / Decimal::from(Parts::DEVICE.0)).round_dp(3).normalize();
    let mut facts = vec![format!("{:?}", job.tenant), format!("{} to {}", job.start, job.end), format!("GPUs {gpus}")];
    let name = if job.name == job.id { "" } else { &job.name };
    let nodes = join_with_and(&job.nodes);
    for (label, value) in [("id", &*job.id), ("name", name), ("node", &nodes), ("cluster", &job.cluster)] {
        if !value.is_empty() {
            facts.push(format!("{label} {value:?}"));
        }
    }
    format!("{:<14} {}", origin + ":", facts.join(", "))
}
