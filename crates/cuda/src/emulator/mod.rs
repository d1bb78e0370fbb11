//! A backend for tests that compiles the kernels as host C++. It is never a user's device.
//!
//! New memory is poisoned, and a write just outside an allocation is caught when it is freed.

use std::alloc::{Layout, alloc, dealloc};
use std::collections::HashMap;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};
use std::{ptr, slice};

use libloading::Library;
use twox_hash::XxHash3_128;

use crate::backend::Backend;
use crate::staging::Staging;
use crate::{DeviceError, Kernel, Program, Result};

const MEMORY: usize = 4 << 30;
const GUARD: usize = 256;
const POISON: u8 = 0xcd;

pub(crate) struct Emulator;

fn layout(bytes: usize) -> Layout {
    Layout::from_size_align(bytes + 2 * GUARD, 64).unwrap()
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
        let flags =
            "-std=c++17 -O1 -g -shared -fPIC -fno-strict-aliasing -U_FORTIFY_SOURCE -Wall -Wno-unknown-pragmas -o";
        let status = Command::new(compiler).args(flags.split(' ')).arg(&output).arg(&input).status();
        assert!(
            status.expect("the emulator needs a C++ compiler").success(),
            "the {} kernels do not compile",
            program.name
        );
        std::fs::rename(output, &path).unwrap();
    }
    // SAFETY: the library is the one just built from our own source.
    unsafe { Library::new(path) }.unwrap()
}

impl Backend for Emulator {
    fn device(&self) -> usize {
        0
    }

    fn total_memory(&self) -> usize {
        MEMORY
    }

    fn sibling(&self) -> Result<Option<Arc<dyn Backend>>> {
        Ok(Some(Arc::new(Self)))
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        if bytes > MEMORY {
            return Err(DeviceError::no_room_for(bytes));
        }
        // SAFETY: the layout is not empty, and the writes stay inside it.
        unsafe {
            let start = alloc(layout(bytes));
            assert!(!start.is_null());
            start.write_bytes(POISON, layout(bytes).size());
            Ok(start.add(GUARD) as u64)
        }
    }

    unsafe fn free(&self, address: u64, bytes: usize) {
        // SAFETY: `allocate` gave this address, with a guard on each side.
        unsafe {
            let start = (address as *mut u8).sub(GUARD);
            for guard in [start, start.add(GUARD + bytes)] {
                assert_eq!(slice::from_raw_parts(guard, GUARD), [POISON; GUARD], "a kernel wrote outside its buffer");
            }
            // A kernel that is handed freed memory must not find its old contents.
            start.write_bytes(POISON, layout(bytes).size());
            dealloc(std::hint::black_box(start), layout(bytes));
        }
    }

    unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: by the trait's contract; device memory is host memory here.
        unsafe { (address as *mut u8).write_bytes(0, bytes) };
        Ok(())
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: by the trait's contract; device memory is host memory here.
        unsafe { ptr::copy(from as *const u8, to as *mut u8, bytes) };
        Ok(())
    }

    unsafe fn upload(&self, to: u64, from: &[u8]) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { self.copy(to, from.as_ptr() as u64, from.len()) }
    }

    unsafe fn download(&self, to: *mut u8, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { self.copy(to as u64, from, bytes) }
    }

    unsafe fn launch(&self, kernel: &Kernel, blocks: u32, argument: &[u8]) -> Result<()> {
        type Run = unsafe extern "C" fn(blocks: u32, threads: u32, argument: *const u8, size: usize);
        static LIBRARIES: LazyLock<Mutex<HashMap<&str, Library>>> = LazyLock::new(Mutex::default);
        let run = {
            let mut libraries = LIBRARIES.lock().unwrap();
            let library = libraries.entry(kernel.program.name).or_insert_with(|| build(kernel.program));
            // SAFETY: `ENTRY_POINT` in emulator.h gives every kernel this type, and libraries are never unloaded.
            *unsafe { library.get::<Run>(kernel.name.as_bytes()) }.unwrap()
        };
        // SAFETY: by the trait's contract.
        unsafe { run(blocks, kernel.threads, argument.as_ptr(), argument.len()) };
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn wait_for_device(&self) -> Result<()> {
        Ok(())
    }

    fn is_pinned(&self, _: *const u8) -> bool {
        false
    }

    fn pin(&self, bytes: usize) -> Result<*mut u8> {
        Ok(vec![POISON; bytes].leak().as_mut_ptr())
    }

    fn staging(&self) -> &'static Staging {
        static STAGING: LazyLock<Staging> = LazyLock::new(Staging::default);
        &STAGING
    }

    unsafe fn upload_pinned(&self, to: u64, from: &[u8]) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { self.upload(to, from) }
    }

    // Work runs as it is queued, so an event has always happened.
    fn record(&self) -> Result<u64> {
        Ok(0)
    }

    unsafe fn has_happened(&self, _: u64) -> bool {
        true
    }

    unsafe fn wait_for(&self, _: u64) -> Result<()> {
        Ok(())
    }

    unsafe fn download_after(&self, _: u64, to: &mut [u8], from: u64) -> Result<()> {
        // SAFETY: by the trait's contract.
        unsafe { self.download(to.as_mut_ptr(), from, to.len()) }
    }

    unsafe fn destroy(&self, _: u64) {}
}
