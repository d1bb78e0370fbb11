//! The `protolane` command.

#[global_allocator]
static ALLOCATOR: protolane_alloc::Allocator = protolane_alloc::Allocator;

fn main() -> std::process::ExitCode {
    protolane_cli::main(std::env::args_os().collect()).into()
}
