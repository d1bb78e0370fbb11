//! Kernels, compiled as host C++ with `emulator.h` in place of CUDA.

use std::collections::HashMap;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use libloading::Library;
use twox_hash::XxHash3_128;

use crate::{Kernel, Program};

const FLAGS: &str = "-std=c++17 -O1 -g -shared -fPIC -fno-strict-aliasing -U_FORTIFY_SOURCE -Wall -Wno-unknown-pragmas";

/// Runs all blocks of a launch on the calling thread.
pub(super) type EntryPoint = unsafe extern "C" fn(blocks: u32, threads: u32, argument: *const u8, size: usize);

pub(super) fn entry_point(kernel: &Kernel) -> EntryPoint {
    static LIBRARIES: LazyLock<Mutex<HashMap<&str, Library>>> = LazyLock::new(Mutex::default);
    let mut libraries = LIBRARIES.lock().unwrap();
    let library = libraries.entry(kernel.program.name).or_insert_with(|| build(kernel.program));
    // SAFETY: `ENTRY_POINT` in emulator.h gives every kernel this type, and libraries are never unloaded.
    *unsafe { library.get::<EntryPoint>(kernel.name.as_bytes()) }.unwrap()
}

/// Compiles `program` beside the test binary, unless an earlier run did.
fn build(program: &Program) -> Library {
    let source = [include_str!("emulator.h"), &program.source].concat();
    let folder = std::env::current_exe().unwrap().with_file_name("emulator");
    let path = folder.join(format!("{}-{:032x}.so", program.name, XxHash3_128::oneshot(source.as_bytes())));
    if !path.exists() {
        std::fs::create_dir_all(&folder).unwrap();
        let scratch = tempfile::tempdir_in(&folder).unwrap();
        let (input, output) = (scratch.path().join("kernels.cpp"), scratch.path().join("kernels.so"));
        std::fs::write(&input, source).unwrap();
        let compiler = std::env::var_os("CXX").unwrap_or("c++".into());
        let status = Command::new(compiler).args(FLAGS.split(' ')).arg("-o").arg(&output).arg(&input).status();
        let status = status.expect("the emulator needs a C++ compiler");
        assert!(status.success(), "the {} kernels do not compile", program.name);
        std::fs::rename(output, &path).unwrap();
    }
    // SAFETY: the library is the one just built from our own source.
    unsafe { Library::new(path) }.unwrap()
}
