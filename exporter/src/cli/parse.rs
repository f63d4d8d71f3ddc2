//! Reads the command line as dcgm-exporter's users write it, too.

use std::ffi::OsString;

use clap::error::ContextKind;
use clap::{ArgMatches, Command};

use crate::formats::dcgm::flags;

/// Go takes one dash before a long flag, which would here be a run of short ones.
fn with_two_dashes(command: &Command, word: OsString) -> OsString {
    let name = word.to_str().and_then(|word| word.strip_prefix('-')?.split('=').next());
    let names = command.get_arguments().flat_map(|arg| arg.get_long_and_visible_aliases()).flatten();
    match name {
        Some("v") => "--version".into(),
        Some(name) if names.chain(["help", "version"]).any(|own| own == name) => format!("-{}", word.display()).into(),
        _ => word,
    }
}

/// Exits at a mistake, as clap does.
pub(super) fn matches(command: Command) -> ArgMatches {
    let mut command = flags::tidy(command);
    // What follows `run` is another program's, and a reason is any text.
    let is_verbatim = std::env::args_os().nth(1).is_some_and(|own| own == "run" || own == "control");
    let words = Vec::from_iter(
        std::env::args_os().map(|word| if is_verbatim { word } else { with_two_dashes(&command, word) }),
    );
    command.try_get_matches_from_mut(&words).unwrap_or_else(|error| {
        // clap names the flag even where the value came from its variable.
        let blamed = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
        let arg = command.get_arguments().find(|arg| arg.get_long().is_some() && arg.to_string() == blamed);
        if let Some(name) = arg.and_then(|arg| arg.get_env()).filter(|name| std::env::var_os(name).is_some()) {
            eprintln!("note: {} is set, and stands for {blamed}", name.display());
        }
        error.exit()
    })
}
