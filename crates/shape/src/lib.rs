//! Shapes decoded columns into the table that the user asked for.
//!
//! [`Steps`] are the user's words. [`Shape::new`] checks them against the decoder's columns, by running them on a batch
//! with no rows. A batch then takes two calls: [`Shape::convert`] casts and pivots, and finds the values that do not fit;
//! [`Shape::rows`] explodes and filters, a bounded number of bytes at a time.
//!
//! Pivots run before lists are exploded. The result is the same, and a parent's entries are matched once and not once
//! for each of its rows.
//!
//! Which rows go where is worked out on the host, from offsets and bitmaps. Values are touched only by five
//! `primitives`, which `host` and `gpu` each implement, so columns stay where they were decoded.

mod cast;
mod columns;
mod conform;
mod digits;
mod explode;
mod features;
mod filter;
pub mod flatten;
mod gpu;
mod host;
mod keys;
pub mod partition;
mod path;
mod pivot;
mod primitives;
mod projection;
mod rearrange;
mod rows;
mod shape;
mod steps;

use arrow_schema::ArrowError;
pub use cast::Misfit;
pub use conform::{Conformance, plain_type};
pub use features::TF_EXAMPLE_SOURCE;
pub use gpu::programs;
pub use keys::KeySearch;
pub use pivot::REST;
pub use primitives::NONE;
use protolane_cuda::DeviceError;
pub use rearrange::{Rearrangement, Slot, rearrange, rearranged_fields};
pub use rows::{Records, ShapedRows};
pub use shape::{Inputs, RowShape, Shape, Target};
pub use steps::{FoundKeys, Steps};

/// Why shaping failed.
#[derive(Debug, thiserror::Error)]
pub enum ShapeError {
    /// The steps are invalid, or do not fit the schema.
    #[error("{0}")]
    Usage(String),
    /// The columns would pass a size limit. Fewer records at a time may fit.
    #[error("the shaped columns take more memory than one batch may have")]
    TooLarge,
    /// A value does not fit the column of a table that it is meant for.
    #[error("{0}")]
    Misfit(String),
    /// Device work failed.
    #[error(transparent)]
    Device(#[from] DeviceError),
    /// One of Arrow's kernels refused its input.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

/// The result of shaping.
pub type Result<T> = std::result::Result<T, ShapeError>;

/// A refusal of `subject`, which is the value or a path of the option that has the name `option`.
fn refusal(option: &str, subject: impl std::fmt::Display, why: impl std::fmt::Display) -> ShapeError {
    ShapeError::Usage(format!("`.{option}({subject})`: {why}"))
}
