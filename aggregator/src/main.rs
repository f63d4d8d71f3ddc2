//! The gpuledger program.

fn main() -> std::process::ExitCode {
    gpuledger::cli::run()
}
