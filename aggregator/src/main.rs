//! The gpuledger program.

/// Batches are decoded on one thread and dropped on another. With glibc's allocator, that takes a sixth of ingest's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    gpuledger::cli::run()
}
