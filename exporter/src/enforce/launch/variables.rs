//! Turns the exporter's answer into a client's environment. It only ever lowers what is set there.

use std::path::{Path, PathBuf};

use super::{Answer, Namespace};
use crate::enforce::mps::{
    self, DEFAULT, DEFAULT_PIPES, Knob, MEMORY_VARIABLE, PIPE_VARIABLE, PRIORITY_VARIABLE, THREADS_VARIABLE,
};

/// The namespace's folder, for a client that would otherwise be in the default namespace of that server.
fn folder(namespace: &Namespace, present: Option<String>) -> Option<String> {
    let within = |base: &Path| {
        let of_server =
            [Some(base), base.parent().filter(|_| base.ends_with(DEFAULT))].map(|own| own.map(Path::to_owned));
        of_server.into_iter().chain([(namespace.server == DEFAULT).then(|| base.join(DEFAULT))]).flatten()
    };
    let bases = present.map_or_else(|| DEFAULT_PIPES.map(PathBuf::from).into(), |own| vec![PathBuf::from(own)]);
    let mut all = bases.iter().flat_map(|base| within(base)).map(|server| server.join(&namespace.name));
    all.find(|own| mps::inode(own) == Some(namespace.inode))?.into_os_string().into_string().ok()
}

/// An ordinal's device cannot be told, and an entry that is wrong takes away every limit. So a list that has
/// one stays as it is.
fn memory(limits: &[(String, u64)], present: Option<String>) -> Option<String> {
    let entries = present.iter().flat_map(|own| own.split(',')).map(|entry| {
        let (device, size) = entry.trim().split_once('=').filter(|own| own.0.len() > 4)?;
        Some((device.to_owned(), size.to_owned()))
    });
    let mut entries: Vec<_> = entries.collect::<Option<_>>().filter(|_| !limits.is_empty())?;
    for (device, mib) in limits {
        match entries.iter_mut().find(|own| device.starts_with(&own.0)) {
            Some(entry) if Knob::Memory(String::new()).allowance(&entry.1).is_some_and(|own| own <= *mib as f64) => {}
            Some(entry) => entry.1 = format!("{mib}M"),
            None => entries.push((device.clone(), format!("{mib}M"))),
        }
    }
    Some(Vec::from_iter(entries.iter().map(|(device, size)| format!("{device}={size}"))).join(","))
}

/// Those to set. `variable` gives the present ones.
pub fn variables(answer: &Answer, variable: impl Fn(&str) -> Option<String>) -> Vec<(&'static str, String)> {
    let Some(percent) = answer.threads_percent else { return Vec::new() };
    let variable = |name| variable(name).filter(|own| !own.trim().is_empty());
    let is_lower = variable(THREADS_VARIABLE)
        .and_then(|own| Knob::Threads.allowance(&own))
        .is_some_and(|own| own < percent.into());
    let pipe = answer.namespace.as_ref().filter(|_| !is_lower).and_then(|own| folder(own, variable(PIPE_VARIABLE)));
    let all = [
        (THREADS_VARIABLE, (!is_lower).then(|| percent.to_string())),
        (MEMORY_VARIABLE, memory(&answer.memory_mib, variable(MEMORY_VARIABLE))),
        (PRIORITY_VARIABLE, Some("1".to_owned())),
        (PIPE_VARIABLE, pipe),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(answer: &Answer, present: &[(&str, &str)], name: &str) -> Option<String> {
        let all = variables(answer, |name| present.iter().find(|own| own.0 == name).map(|own| own.1.to_owned()));
        all.into_iter().find(|own| own.0 == name).map(|own| own.1)
    }

    #[test]
    fn a_limit_that_is_set_is_lowered_and_never_raised_or_broken() {
        let answer =
            Answer { threads_percent: Some(40), memory_mib: vec![("GPU-aaaa-1".into(), 2_048)], namespace: None };
        for (present, expected) in [("", Some("40")), ("75", Some("40")), ("12.5", None), ("lots", Some("40"))] {
            assert_eq!(set(&answer, &[(THREADS_VARIABLE, present)], THREADS_VARIABLE).as_deref(), expected);
        }
        for (present, expected) in [
            ("", Some("GPU-aaaa-1=2048M")),
            ("GPU-aaaa=1G", Some("GPU-aaaa=1G")),
            ("GPU-bbbb=1G, GPU-aaaa=8G", Some("GPU-bbbb=1G,GPU-aaaa=2048M")),
            ("0=8G", None),
        ] {
            assert_eq!(set(&answer, &[(MEMORY_VARIABLE, present)], MEMORY_VARIABLE).as_deref(), expected);
        }
        assert_eq!(variables(&Answer::default(), |_| None), []);
    }

    #[test]
    fn a_client_moves_only_from_the_default_namespace_and_only_to_the_very_folder() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name).to_str().unwrap().to_owned();
        ["a/default/batch", "b/default/batch"].iter().for_each(|own| std::fs::create_dir_all(path(own)).unwrap());
        let inode = mps::inode(path("a/default/batch").as_ref()).unwrap();
        let namespace = Some(Namespace { server: DEFAULT.into(), name: "batch".into(), inode });
        let answer = Answer { threads_percent: Some(40), memory_mib: Vec::new(), namespace };
        for (present, moves) in
            [("a", true), ("a/default", true), ("a/default/default", true), ("a/default/other", false), ("b", false)]
        {
            let found = set(&answer, &[(PIPE_VARIABLE, &path(present))], PIPE_VARIABLE);
            assert_eq!(found, moves.then(|| path("a/default/batch")), "{present}");
        }
    }
}
