//! Carries rows from a [`Source`] to a [`Sink`], on all cores and GPUs, in bounded memory.
//!
//! ```text
//! Source ─ splits ─ read ─ chunks ─ decode (Schemas) ─ tables ─ Transform ─ Sink
//! ```
//!
//! Each step is a [`Job`] at a [`Position`] in the input. A [`Lane`] is a thread that takes the earliest job for which
//! the [`MemoryPool`] has room. No job waits for another: work that must be done in order is left with an [`InOrder`],
//! and whichever lane brings the missing piece does it.

mod flow;
pub mod fork;
mod in_order;
mod lane;
mod memory;
mod row_limit;
mod runtime;
mod schedule;
mod seams;
#[cfg(test)]
mod tests;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use flow::{Flow, FlowSettings, Totals};
pub use in_order::InOrder;
pub use lane::{Gpus, Lane};
pub use memory::{Budget, Footprint, MemoryPool, Reservation};
pub use runtime::{Hold, Runtime, Spawner};
pub use schedule::{Job, LaneKind, Position};
pub use seams::{
    Chunk, Decoded, Schemas, Sink, SinkWriter, Source, Split, SplitFacts, SplitReader, Table, Transform, Wanted,
};

/// An error of one of the seams, which the run passes on unchanged.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The result of a job.
pub type Result<T> = std::result::Result<T, Failure>;

/// A panic ends the whole run, so what it left half done is only ever dropped.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
