//! What the operator is told of the pairs that are in doubt.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::time::Duration;

use gpuledger_model::text::in_words;
use gpuledger_model::units::Parts;
use rust_decimal::Decimal;

use super::{Job, Likeness, Origin, Pair, Verdict};

const MAX_EXAMPLES: usize = 3;

/// `None` if no pair is in doubt.
pub fn refusal(pairs: &[Pair]) -> Option<String> {
    let mut groups: BTreeMap<(Likeness, bool), Vec<&Pair>> = BTreeMap::new();
    for pair in pairs {
        if let Verdict::Doubt(likeness) = pair.verdict {
            groups.entry((likeness, pair.other.is_in_file())).or_default().push(pair);
        }
    }
    if groups.is_empty() {
        return None;
    }
    let mut text = "some of its jobs may count twice, or take the place of another job.\n".to_owned();
    for (&(likeness, in_file), pairs) in &mut groups {
        pairs.sort_by_key(|pair| pair.file.origin);
        let jobs = HashSet::<_>::from_iter(pairs.iter().map(|pair| pair.file.number)).len();
        let _ = writeln!(text, "\n{} ({jobs}):", heading(likeness, in_file));
        for pair in pairs.iter().take(MAX_EXAMPLES) {
            let _ = writeln!(text, "  {}\n  {}\n", describe(pair.file), describe(pair.other));
        }
        text.pop();
    }
    text += "\nImport it again with one of these. With --dry-run too, that only shows what would change.\n  \
             --replace  Each pair is one job, and the file has it right. Within the file, the later line stands.\n  \
             --keep     Each pair is one job, and the ledger has it right. Within the file, the earlier line stands.\n  \
             --add      Each pair is two jobs, and both are billed.";
    if pairs.iter().any(|pair| pair.file.is_backfilled()) {
        text += "\nA job gives way whole, so where the two cover different times, narrow it with --from and --until.";
    } else {
        text += "\nIf the file is another cluster's, give it --set cluster=NAME, and name the cluster of both.";
    }
    if groups.keys().any(|(likeness, _)| *likeness == Likeness::SameId) {
        text += "\nIf its ids are only row numbers, --set id= leaves them out.";
    }
    Some(text)
}

fn heading(likeness: Likeness, in_file: bool) -> String {
    match likeness {
        Likeness::SameId if in_file => "Jobs with the id, the node and the time of another line".to_owned(),
        Likeness::SameId => "Jobs with the id of a stored job, but with other values".to_owned(),
        Likeness::ReplacedSince => "Jobs that the ledger had, and that a later import has replaced".to_owned(),
        Likeness::SameTimes => "Jobs with the tenant and the times of a stored job, or nearly".to_owned(),
        Likeness::OtherTenant => "Jobs with the times and the GPUs of another tenant's stored job".to_owned(),
        Likeness::OtherLength => "Jobs like a stored job, but with another end or another start".to_owned(),
        Likeness::Moved { by_ms } => format!(
            "Jobs like a stored job, but {} {}, as in another time zone",
            humantime::format_duration(Duration::from_millis(by_ms.unsigned_abs())),
            if by_ms > 0 { "later" } else { "earlier" }
        ),
        Likeness::SameNodeAndStart => "Jobs with the node and the start of a stored job".to_owned(),
        Likeness::SameNode => "Usage that a backfill and another import both have for one place and time".to_owned(),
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
    for (label, value) in [("id", &*job.id), ("name", name), ("node", &in_words(&job.nodes)), ("cluster", &job.cluster)]
    {
        if !value.is_empty() {
            facts.push(format!("{label} {value:?}"));
        }
    }
    format!("{:<14} {}", origin + ":", facts.join(", "))
}
