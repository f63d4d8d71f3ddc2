//! Tests that `--help` explains every command, flag and argument of both programs.

use gpuledger_tests::{program, run};

/// Returns the entries of a section of clap's short help, such as `Commands:`. Each is its name and its description.
fn entries(section: &str) -> Vec<(String, String)> {
    let mut entries: Vec<(String, String)> = Vec::new();
    for line in section.lines().skip(1) {
        let indent = line.len() - line.trim_start().len();
        match entries.last_mut() {
            // A long description stands on the lines below its name.
            Some((_, description)) if indent > 6 => description.push_str(line.trim()),
            _ => {
                let (name, description) = line.trim().split_once("  ").unwrap_or((line.trim(), ""));
                entries.push((name.to_owned(), description.trim().to_owned()));
            }
        }
    }
    entries
}

/// Checks a command and those under it, and returns how many entries it has checked.
fn check_help(program_name: &str, command: &[&str]) -> usize {
    let help = run(program(program_name).args(command).arg("-h")).succeeded();
    let mut count = 0;
    for section in help.split("\n\n").filter(|section| section.lines().next().is_some_and(|line| line.ends_with(':'))) {
        for (name, description) in entries(section) {
            // clap adds notes in square brackets, such as a flag's default, even where it has no help.
            assert!(description.starts_with(char::is_alphabetic), "{program_name} {command:?}: {name} has no help");
            count += 1;
            if section.starts_with("Commands:") && name != "help" {
                count += check_help(program_name, &[command, &[name.as_str()]].concat());
            }
        }
    }
    count
}

#[test]
fn every_command_flag_and_argument_has_help() {
    assert!(check_help("gpuledger", &[]) > 200);
    assert!(check_help("gpuledger-exporter", &[]) > 100);
}
