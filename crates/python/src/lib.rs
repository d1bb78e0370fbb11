//! `protolane._native`. The package's Python code gives it its public form, and passes options as names and text.

mod caller;
mod capsules;
mod decoder;
mod device;
mod dlpack;
mod failure;
mod fork;
mod options;
mod parquet;
mod scan;
mod stream;
mod threads;
mod work;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: protolane_alloc::Allocator = protolane_alloc::Allocator;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::decoder::{Decoder, Report, compile_schema};
    #[pymodule_export]
    use crate::device::Array;
    #[pymodule_export]
    use crate::fork::{after_fork_in_child, after_fork_in_parent, before_fork};
    #[pymodule_export]
    use crate::options::{Options, first_gpu};
    #[pymodule_export]
    use crate::parquet::{ParquetReader, ParquetWriter};
    #[pymodule_export]
    use crate::scan::{Scan, convert};
    #[pymodule_export]
    use crate::stream::stream;
    use crate::threads::Threads;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn main(py: Python, arguments: Vec<OsString>) -> crate::failure::Outcome<u8> {
        py.detach(|| Ok(Threads::for_waiting()?.run(|| protolane_cli::main(arguments))))
    }

    #[pyfunction]
    fn look_for_nvrtc_in(folders: Vec<PathBuf>) {
        protolane_cuda::look_for_nvrtc_in(folders);
    }
}
