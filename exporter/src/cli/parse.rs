//! Parses the command line, and also accepts the forms that dcgm-exporter's users write.

use std::ffi::OsString;

use clap::error::ContextKind;
use clap::{ArgMatches, Command};

use crate::formats::dcgm::flags;

/// Rewrites `-flag` as `--flag`. Go programs accept one dash before a long flag, which clap would read as several short
/// flags.
fn with_two_dashes(command: &Command, word: OsString) -> OsString {
    let name = word.to_str().and_then(|word| word.strip_prefix('-')?.split('=').next());
    let long_names = command.get_arguments().filter_map(|arg| arg.get_long_and_visible_aliases()).flatten();
    match name {
        Some("v") => "--version".into(),
        Some(name) if long_names.chain(["help", "version"]).any(|long| long == name) => {
            format!("-{}", word.display()).into()
        }
        _ => word,
    }
}

/// clap blames a flag even if the bad value came from its environment variable, so this names the variable.
fn explain_variable(command: &Command, error: &clap::Error) {
    let blamed = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    if let Some(arg) = command.get_arguments().find(|arg| arg.get_long().is_some() && arg.to_string() == blamed)
        && let Some(name) = arg.get_env()
        && std::env::var_os(name).is_some()
    {
        eprintln!("note: {} is set, and stands for {blamed}", name.display());
    }
}

/// Parses the process's arguments. On a mistake it prints the error and exits, as clap does.
pub(super) fn matches(command: Command) -> ArgMatches {
    let mut command = flags::with_dcgm_conventions(command);
    let mut words: Vec<OsString> = std::env::args_os().collect();
    // What follows `run` belongs to another program, and the reason given to `control` can be any text.
    let is_verbatim = words.get(1).is_some_and(|subcommand| subcommand == "run" || subcommand == "control");
    if !is_verbatim {
        words = words.into_iter().map(|word| with_two_dashes(&command, word)).collect();
    }
    command.try_get_matches_from_mut(&words).unwrap_or_else(|error| {
        explain_variable(&command, &error);
        error.exit()
    })
}
