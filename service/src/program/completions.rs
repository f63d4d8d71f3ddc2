//! The `completions` command of both programs.

use std::io::Write;

/// Print a script that completes commands and flags in a shell
#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// Print the completions for this shell
    shell: clap_complete::Shell,
}

impl CompletionsArgs {
    /// Prints the completion script of `command` to standard output.
    pub fn print(&self, mut command: clap::Command) -> anyhow::Result<()> {
        // The generator panics at a closed pipe, so it writes to memory.
        let name = command.get_name().to_owned();
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, name, &mut script);
        Ok(std::io::stdout().write_all(&script)?)
    }
}
