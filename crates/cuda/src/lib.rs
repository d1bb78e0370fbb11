//! Devices, memory, kernels and device arrays. This crate knows nothing of protobuf or Parquet.
//!
//! All device work goes through a [`Stream`], behind which stands the CUDA driver or, in tests, an emulator that runs
//! the same kernel source on the host.

mod allocation;
mod array;
mod backend;
mod buffer;
mod driver;
// Only tests use it, and the linker drops it from all else. As a feature it would have every crate above this one built twice.
mod emulator;
mod event;
pub mod exchange;
pub mod heads;
mod pinned;
mod program;
pub mod scan;
mod staging;
mod stream;
mod tables;
mod transfer;

pub use array::DeviceArray;
pub use buffer::{DeviceBuffer, Ptr, Slab};
pub use driver::{DeviceInfo, compile, devices, has_cached_kernels, look_for_nvrtc_in};
pub use event::Event;
pub use pinned::PinnedBlock;
pub use program::{DeviceType, Jobs, Kernel, Program, ProgramBuilder};
pub use stream::{Stream, Usage};
pub use tables::{PlacedJobs, Tables};

/// Kernel source that measures one character of UTF-8.
pub const UTF8_SOURCE: &str = include_str!("utf8.cuh");

/// Why device work failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum DeviceError {
    /// There is no GPU that we can use.
    #[error("{0}")]
    Unavailable(String),
    /// There was no room for what is named.
    #[error("the GPU has no room for {0}")]
    OutOfMemory(String),
    /// A kernel cannot be compiled or loaded. The device and its memory are still in order.
    #[error("{0}")]
    Kernels(String),
    /// The driver reported a fault.
    #[error("{0}")]
    Failed(String),
}

impl DeviceError {
    /// The message without the rest of a compiler's log, for a warning.
    pub fn first_line(&self) -> String {
        self.to_string().lines().next().unwrap_or_default().to_owned()
    }

    pub(crate) fn no_room_for(bytes: usize) -> Self {
        Self::OutOfMemory(format!("{bytes} more bytes"))
    }
}

/// The result of device work.
pub type Result<T> = std::result::Result<T, DeviceError>;
