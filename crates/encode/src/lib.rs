//! Arrow columns to rows of bytes, by generated code: protobuf messages, and packed rows, which can be read back too.

mod column;
mod packed;
mod protobuf;

pub use packed::PackedRows;
pub use protobuf::{Encoder, SparkEncoder};
use protolane_codegen::CodegenError;

/// Why encoding stopped.
#[derive(Debug, thiserror::Error)]
pub enum EncodeError {
    /// The columns do not fit the message or the layout.
    #[error("{0}")]
    Usage(String),
    /// The first value that does not fit.
    #[error("row {row}, field {path}: {cause}")]
    Misfit {
        /// Its row.
        row: usize,
        /// Its field's dotted path; empty for a whole row.
        path: String,
        /// What is wrong with it.
        cause: String,
    },
    /// There is no code to run.
    #[error(transparent)]
    Codegen(#[from] CodegenError),
}

impl From<arrow_schema::ArrowError> for EncodeError {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::Usage(error.to_string())
    }
}

/// The result of encoding.
pub type Result<T> = std::result::Result<T, EncodeError>;
