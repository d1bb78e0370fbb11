//! Runs the target that `PROTOLANE_FUZZ_TARGET` names under libFuzzer, with its seeds in `PROTOLANE_FUZZ_CORPUS`.

#![no_main]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::AtomicU8;
use std::sync::{LazyLock, Mutex};

use protolane_cuda::Stream;
use protolane_fuzz::Target;

/// Emulated kernels count their blocks here, through tools/coverage.h.
#[unsafe(no_mangle)]
#[unsafe(link_section = "__libfuzzer_extra_counters")]
#[used]
static KERNEL_COUNTERS: [AtomicU8; 1 << 15] = [const { AtomicU8::new(0) }; _];

static LAST_PANIC: Mutex<String> = Mutex::new(String::new());

static TARGET: LazyLock<Box<dyn Target>> = LazyLock::new(|| {
    let name = std::env::var("PROTOLANE_FUZZ_TARGET").unwrap_or_default();
    protolane_fuzz::target(&name, Stream::for_tests()).unwrap_or_else(|| {
        eprintln!("`{name}` is not a target. Run scripts/fuzz for the list.");
        std::process::exit(2)
    })
});

fn start() {
    // One thread makes coverage repeatable.
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
    let seeds = TARGET.seeds();
    if let Some(corpus) = std::env::var_os("PROTOLANE_FUZZ_CORPUS").map(PathBuf::from) {
        std::fs::create_dir_all(&corpus).unwrap();
        for (number, seed) in seeds.iter().enumerate() {
            std::fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
        }
    }
    // libFuzzer's own hook aborts at once, but the readers catch panics of the `parquet` crate, which are no finding.
    std::panic::set_hook(Box::new(|panic| *LAST_PANIC.lock().unwrap() = panic.to_string()));
}

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| {
    if catch_unwind(AssertUnwindSafe(|| TARGET.run(input))).is_err() {
        eprintln!("{}", LAST_PANIC.lock().unwrap());
        std::process::abort();
    }
});
