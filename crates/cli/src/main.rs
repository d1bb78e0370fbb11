//! The `protolane` command.

/// Batches allocate and free many buffers of every size, on many threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    protolane_cli::main(std::env::args_os().collect()).into()
}
