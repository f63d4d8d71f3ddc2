//! Finds the entries of `match` that can never give their tenant a workload.

use super::index::Position;
use super::{Match, TenantRules};
use crate::shadowing::{Example, Rival, Scope, Verdict, shadowed_by};
use crate::workload::Attribute::{self, *};
use crate::workload::{Tag, Workload, WorkloadKind};

/// A workload that has one of these is a pod whose namespace is known.
const POD_ATTRIBUTES: [Attribute; 7] = [Namespace, Vcluster, VclusterNamespace, VclusterPod, Pod, Controller, Queue];
/// No pod has any of these.
const NON_POD_ATTRIBUTES: [Attribute; 11] =
    [Uid, User, Unit, Cgroup, SlurmJob, SlurmAccount, SlurmPartition, SlurmQos, PbsJob, NomadAllocation, NomadTask];

fn implies_namespace(key: &str) -> bool {
    POD_ATTRIBUTES.iter().any(|attribute| attribute.key() == key)
        || [Tag::Annotation, Tag::NamespaceLabel].iter().any(|tag| key.starts_with(&tag.key("")))
}

/// Returns the workloads that the entry matches, with the fewest attributes that such a workload can have.
fn scope(entry: &Match) -> Scope<'_> {
    let mut scope = Scope::new(entry.period());
    for (key, glob) in &entry.globs {
        scope.require(key, glob.as_str());
        match key.parse() {
            Ok(Vcluster | Controller) => scope.require(key, "*/*"),
            Ok(Uid) => {
                scope.require(key, "?*");
                scope.texts.entry(key).or_default().avoiding.extend("*[!0-9]*".parse());
            }
            // An imported job's cluster may be empty, and so may a label.
            Ok(Cluster) | Err(_) => {}
            Ok(_) => scope.require(key, "?*"),
        }
        if implies_namespace(key) {
            scope.require(Namespace.key(), "?*");
        }
    }
    scope.require(Cluster.key(), "*");
    scope
}

fn advice(key: &str) -> &'static str {
    match key.parse() {
        Ok(Vcluster) => "; write it as \"HOST_NAMESPACE/NAME\"",
        Ok(Controller) => "; write its kind too, as in \"Deployment/web\"",
        Ok(Uid) => "; a uid is a number, and `user` matches a name",
        _ => "",
    }
}

impl TenantRules {
    /// Returns the line and the explanation of each entry that can never apply. An entry that only its own tenant's
    /// entries shadow changes no bill, and is not reported.
    pub(crate) fn ineffective_matches(&self) -> Vec<(usize, String)> {
        let mut problems = Vec::new();
        for (position, rule) in self.rules.iter().enumerate() {
            if let Some(line) = rule.dated_on_line
                && rule.matches.is_empty()
            {
                let problem =
                    "this tenant's `from` and `until` can never apply: they bound only its `match`, and it has none";
                problems.push((line, problem.to_owned()));
            }
            for entry in &rule.matches {
                if let Some(cause) = self.why_ineffective(position, entry) {
                    problems
                        .push((entry.line, format!("the match {entry} of {:?} can never apply: {cause}", rule.name)));
                }
            }
        }
        problems
    }

    fn why_ineffective(&self, rule_position: usize, entry: &Match) -> Option<String> {
        let has = |attribute: Attribute| entry.globs.contains_key(attribute.key());
        if let Some(pod_key) = entry.globs.keys().find(|key| implies_namespace(key) || *key == PodUid.key())
            && let Some(other) = NON_POD_ATTRIBUTES.into_iter().find(|&attribute| has(attribute))
        {
            return Some(format!(
                "all its keys must match, and no workload has both `{pod_key}` and `{other}`. Write a match for each"
            ));
        }
        // Few entries compete for a row of a CSV file, which has only its tenant's name and a cluster.
        let matches_file_rows = has(ImportedTenant) && entry.globs.len() == 1 + usize::from(has(Cluster));
        let kind = if matches_file_rows { WorkloadKind::Imported } else { WorkloadKind::User };
        let first_match = |example: &Example| {
            let mut workload = Workload::new(kind, "");
            workload.attributes.extend(&example.texts);
            let cluster = example.texts.get(Cluster.key())?;
            let wins = |position: Position| {
                let (_, rival) = self.entry_at(position);
                position.rule < rule_position && rival.in_force(example.at) && rival.matches(cluster, &workload)
            };
            let (_, rival) = self.entry_at(self.index.first(cluster, &workload, wins)?);
            let patterns = rival.globs.iter().map(|(key, glob)| (key.as_str(), glob)).collect();
            Some(Rival { line: rival.line, patterns, period: rival.period() })
        };
        match scope(entry).verdict(first_match) {
            Verdict::CanWin => None,
            Verdict::MatchesNothing(key) => Some(format!("its `{key}` matches nothing{}", advice(key))),
            Verdict::Shadowed(lines) => Some(format!(
                "{}. Move its [[tenant]] up, end what hides it with `until`, or remove it",
                shadowed_by("match", &lines)
            )),
        }
    }
}
