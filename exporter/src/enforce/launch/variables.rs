//! Turns the exporter's response into a client's environment variables. It only ever lowers a limit that is set there.

use super::{CAP_VARIABLE, LaunchResponse, Namespace};
use crate::enforce::mps::{
    self, DEFAULT, LimitKind, MEMORY_VARIABLE, PIPE_VARIABLE, PRIORITY_VARIABLE, THREADS_VARIABLE,
};

/// Returns the namespace's folder, if the client would otherwise join the default namespace of the same server.
/// `current` is the client's own pipe directory.
fn namespace_folder(namespace: &Namespace, current: Option<String>) -> Option<String> {
    // A pipe directory may be the server's folder, that of its default namespace, or the daemon's.
    let mut server_folders = Vec::new();
    for base in mps::pipe_directories(current) {
        server_folders.push(base.clone());
        if base.ends_with(DEFAULT)
            && let Some(parent) = base.parent()
        {
            server_folders.push(parent.to_owned());
        }
        if namespace.server == DEFAULT {
            server_folders.push(base.join(DEFAULT));
        }
    }
    let mut candidates = server_folders.iter().map(|server| server.join(&namespace.name));
    candidates.find(|folder| mps::inode(folder) == Some(namespace.inode))?.into_os_string().into_string().ok()
}

/// Adds `limits` to the client's own list of memory limits. A list that names a device by its ordinal is left alone,
/// since that device cannot be identified, and one wrong entry cancels every limit.
fn memory_variable(limits: &[(String, u64)], current: Option<String>) -> Option<String> {
    if limits.is_empty() {
        return None;
    }
    let mut entries = Vec::new();
    if let Some(list) = current {
        for entry in list.split(',') {
            let (device, size) = entry.trim().split_once('=').filter(|(device, _)| device.len() > 4)?;
            entries.push((device.to_owned(), size.to_owned()));
        }
    }

    for (device, mib) in limits {
        let is_low_enough =
            |size: &str| LimitKind::Memory(String::new()).allowance(size).is_some_and(|allowed| allowed <= *mib as f64);
        match entries.iter_mut().find(|(prefix, _)| device.starts_with(prefix.as_str())) {
            Some((_, size)) if is_low_enough(size) => {}
            Some((_, size)) => *size = format!("{mib}M"),
            None => entries.push((device.clone(), format!("{mib}M"))),
        }
    }
    let entries: Vec<String> = entries.iter().map(|(device, size)| format!("{device}={size}")).collect();
    Some(entries.join(","))
}

/// Returns the variables to set. `current` looks up those that are set already.
pub fn variables(response: &LaunchResponse, current: impl Fn(&str) -> Option<String>) -> Vec<(&'static str, String)> {
    let Some(percent) = response.threads_percent else { return Vec::new() };
    let current = |name| current(name).filter(|value| !value.trim().is_empty());
    let is_already_lower = current(THREADS_VARIABLE)
        .and_then(|value| LimitKind::Threads.allowance(&value))
        .is_some_and(|allowed| allowed < percent.into());

    // A launcher inside a capped job leaves it the tighter of the two caps.
    let inherited_cap = current(CAP_VARIABLE).and_then(|value| value.parse().ok());
    let mut variables = vec![(CAP_VARIABLE, percent.min(inherited_cap.unwrap_or(percent)).to_string())];
    if !is_already_lower {
        variables.push((THREADS_VARIABLE, percent.to_string()));
    }
    if let Some(list) = memory_variable(&response.memory_mib, current(MEMORY_VARIABLE)) {
        variables.push((MEMORY_VARIABLE, list));
    }
    variables.push((PRIORITY_VARIABLE, "1".to_owned()));
    if !is_already_lower
        && let Some(namespace) = &response.namespace
        && let Some(folder) = namespace_folder(namespace, current(PIPE_VARIABLE))
    {
        variables.push((PIPE_VARIABLE, folder));
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the value that `name` is given in an environment that has the variables `current`.
    fn new_value(response: &LaunchResponse, current: &[(&str, &str)], name: &str) -> Option<String> {
        let look_up = |name: &str| current.iter().find(|(key, _)| *key == name).map(|&(_, value)| value.to_owned());
        variables(response, look_up).into_iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    #[test]
    fn a_limit_that_is_set_is_lowered_and_never_raised_or_broken() {
        let response = LaunchResponse {
            threads_percent: Some(40),
            memory_mib: vec![("GPU-aaaa-1".into(), 2_048)],
            namespace: None,
        };
        for (current, expected) in [("", Some("40")), ("75", Some("40")), ("12.5", None), ("lots", Some("40"))] {
            assert_eq!(new_value(&response, &[(THREADS_VARIABLE, current)], THREADS_VARIABLE).as_deref(), expected);
        }
        for (current, expected) in [
            ("", Some("GPU-aaaa-1=2048M")),
            ("GPU-aaaa=1G", Some("GPU-aaaa=1G")),
            ("GPU-bbbb=1G, GPU-aaaa=8G", Some("GPU-bbbb=1G,GPU-aaaa=2048M")),
            ("0=8G", None),
        ] {
            assert_eq!(new_value(&response, &[(MEMORY_VARIABLE, current)], MEMORY_VARIABLE).as_deref(), expected);
        }
        for (current, expected) in [("", "40"), ("75", "40"), ("25", "25")] {
            assert_eq!(new_value(&response, &[(CAP_VARIABLE, current)], CAP_VARIABLE).as_deref(), Some(expected));
        }
        assert_eq!(variables(&LaunchResponse::default(), |_| None), []);
    }

    #[test]
    fn a_client_moves_only_from_the_default_namespace_and_only_to_the_same_inode() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name).to_str().unwrap().to_owned();
        for folder in ["a/default/batch", "b/default/batch"] {
            std::fs::create_dir_all(path(folder)).unwrap();
        }
        let inode = mps::inode(path("a/default/batch").as_ref()).unwrap();
        let namespace = Some(Namespace { server: DEFAULT.into(), name: "batch".into(), inode });
        let response = LaunchResponse { threads_percent: Some(40), memory_mib: Vec::new(), namespace };
        for (current, moves) in
            [("a", true), ("a/default", true), ("a/default/default", true), ("a/default/other", false), ("b", false)]
        {
            let found = new_value(&response, &[(PIPE_VARIABLE, &path(current))], PIPE_VARIABLE);
            assert_eq!(found, moves.then(|| path("a/default/batch")), "{current}");
        }
    }
}
