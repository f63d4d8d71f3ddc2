//! Reads from a crate's source which of its top-level modules import which.
//!
//! It works on tokens, so a path inside a macro's arguments counts, and one in a comment or a string does not.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// For each top-level module, the other top-level modules that it imports.
pub type ImportGraph = BTreeMap<String, BTreeSet<String>>;

/// One Rust file of a crate.
pub struct SourceFile {
    /// The path below `src/`, such as `store/verify.rs`.
    pub path: String,
    pub text: String,
}

impl SourceFile {
    /// Returns the names of the modules from the crate's root down to this file.
    pub fn module(&self) -> Vec<String> {
        let parts = self.path.trim_end_matches(".rs").split('/');
        let mut names: Vec<String> = parts.map(str::to_owned).collect();
        if names == ["lib"] || names == ["main"] || names.last().is_some_and(|name| name == "mod") {
            names.pop();
        }
        names
    }

    /// Returns every path of two or more names in the file, with the lists of a `use` spelled out.
    /// A path that begins with `self` or `super` is rewritten to begin with `crate`.
    pub fn paths(&self) -> Vec<Vec<String>> {
        let mut paths = Vec::new();
        collect_paths(self.text.parse().unwrap(), &self.module(), &[], &mut paths);
        paths
    }
}

/// `prefix` is the part of a `use` path that stands before the braces that `stream` is in.
fn collect_paths(stream: TokenStream, module: &[String], prefix: &[String], paths: &mut Vec<Vec<String>>) {
    let tokens: Vec<TokenTree> = stream.into_iter().collect();
    let is_colon = |index: usize| matches!(tokens.get(index), Some(TokenTree::Punct(mark)) if mark.as_char() == ':');
    let mut path = prefix.to_vec();

    for (index, token) in tokens.iter().enumerate() {
        let follows_separator = index >= 2 && is_colon(index - 1) && is_colon(index - 2);
        match token {
            TokenTree::Ident(name) => {
                if !follows_separator {
                    path = prefix.to_vec();
                }
                path.push(name.to_string());
                if path.len() > 1 {
                    paths.push(from_crate_root(&path, module));
                }
            }
            TokenTree::Group(group) if follows_separator && group.delimiter() == Delimiter::Brace => {
                collect_paths(group.stream(), module, &path, paths);
            }
            TokenTree::Group(group) => {
                let mut inner_module = module.to_vec();
                if let [.., TokenTree::Ident(keyword), TokenTree::Ident(name)] = &tokens[..index]
                    && keyword == "mod"
                {
                    inner_module.push(name.to_string());
                }
                collect_paths(group.stream(), &inner_module, &[], paths);
            }
            TokenTree::Punct(_) | TokenTree::Literal(_) => {}
        }
    }
}

fn from_crate_root(path: &[String], module: &[String]) -> Vec<String> {
    let levels_up = path.iter().take_while(|name| *name == "super").count();
    let rest = match path[0].as_str() {
        "self" => &path[1..],
        "super" => &path[levels_up..],
        _ => return path.to_vec(),
    };
    [&["crate".to_owned()], &module[..module.len() - levels_up], rest].concat()
}

/// A name that the crate's root re-exports counts as an import of the module that defines it.
pub fn import_graph(files: &[SourceFile]) -> ImportGraph {
    let modules: BTreeSet<String> = files.iter().filter_map(|file| file.module().into_iter().next()).collect();

    let mut module_of_name = BTreeMap::new();
    for root in files.iter().filter(|file| file.module().is_empty()) {
        for path in root.paths() {
            let path = if path[0] == "crate" { &path[1..] } else { &path[..] };
            if let [module, .., name] = path
                && modules.contains(module)
            {
                module_of_name.insert(name.clone(), module.clone());
            }
        }
    }
    module_of_name.extend(modules.iter().map(|module| (module.clone(), module.clone())));

    let mut graph = ImportGraph::new();
    for file in files {
        let Some(importer) = file.module().into_iter().next() else { continue };
        for path in file.paths() {
            if let [root, name, ..] = &path[..]
                && root == "crate"
                && let Some(imported) = module_of_name.get(name)
                && *imported != importer
            {
                graph.entry(importer.clone()).or_default().insert(imported.clone());
            }
        }
    }
    graph
}

/// Returns the modules that import themselves through others.
pub fn modules_in_cycles(graph: &ImportGraph) -> Vec<&str> {
    graph.keys().filter(|module| reachable_from(graph, module).contains(module)).map(String::as_str).collect()
}

fn reachable_from<'a>(graph: &'a ImportGraph, start: &'a String) -> BTreeSet<&'a String> {
    let mut reached = BTreeSet::new();
    let mut unvisited = vec![start];
    while let Some(module) = unvisited.pop() {
        for imported in graph.get(module).into_iter().flatten() {
            if reached.insert(imported) {
                unvisited.push(imported);
            }
        }
    }
    reached
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycles(files: &[(&str, &str)]) -> String {
        let source = |&(path, text): &(&str, &str)| SourceFile { path: path.into(), text: text.into() };
        let files: Vec<SourceFile> = files.iter().map(source).collect();
        modules_in_cycles(&import_graph(&files)).join(" ")
    }

    #[test]
    fn a_cycle_is_found_however_its_last_import_is_written() {
        let imports = [
            "use crate::a::A;",
            "use crate::{c::C, a};",
            "use super::super::a::A;",
            "fn f() { println!(\"{}\", crate::a::NAME); }",
            "mod tests { use super::super::super::a; }",
            "use crate::Exported;",
        ];
        for import in imports {
            let files = [
                ("lib.rs", "pub use self::a::{A, Exported};"),
                ("a.rs", "use crate::b::B;"),
                ("b/mod.rs", "use super::c::C;"),
                ("c/inner.rs", import),
                ("d.rs", "use crate::a::A;"),
            ];
            assert_eq!(cycles(&files), "a b c", "{import}");
        }
    }

    #[test]
    fn comments_strings_and_submodules_of_the_same_name_are_not_imports() {
        let text = "/// See [`crate::a`].\nconst PATH: &str = \"crate::a\"; use super::a::Inner;";
        assert_eq!(cycles(&[("a.rs", "use crate::b::B;"), ("b/inner.rs", text)]), "");
    }
}
