//! The gpuledger-exporter program.

fn main() -> std::process::ExitCode {
    gpuledger_exporter::cli::run()
}
