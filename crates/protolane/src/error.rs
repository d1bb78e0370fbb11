//! What can go wrong.

use std::fmt;

use protolane_codegen::CodegenError;
use protolane_cuda::DeviceError;
use protolane_decode::{DecodeError, Fault};
use protolane_encode::EncodeError;
use protolane_io::IoError;
use protolane_parquet::WriteError;
use protolane_plan::PlanError;

/// The result of this crate's functions.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure, with a message that is meant for the user.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    bad_row: Option<Box<BadRow>>,
}

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The options are invalid, or do not fit the schema or the input.
    Usage,
    /// The schema cannot be read, is invalid, or passes a limit.
    Schema,
    /// A row or a frame is bad, or passes a limit.
    Data,
    /// A file cannot be read or written.
    Io,
    /// A GPU was asked for, and none is usable.
    NoGpu,
    /// The GPU ran out of memory, or its driver reported a fault.
    Gpu,
    /// [`ScanHandle::cancel`](crate::ScanHandle::cancel) was called.
    Cancelled,
    /// A fault in this crate.
    Internal,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), bad_row: None }
    }

    pub(crate) fn usage(message: impl ToString) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    /// For a value that cannot be encoded, and so has no byte offset.
    pub(crate) fn misfit(bad: BadRow) -> Self {
        let file = bad.file.as_ref().map(|file| format!("{file}: ")).unwrap_or_default();
        let field = if bad.path.is_empty() { String::new() } else { format!(", field {}", bad.path) };
        Self {
            kind: ErrorKind::Data,
            message: format!("{file}row {}{field}: {}", bad.row, bad.cause),
            bad_row: Some(Box::new(bad)),
        }
    }

    /// Adds a line that leads to the fix.
    pub(crate) fn with_hint(self, hint: Option<impl fmt::Display>) -> Self {
        match hint {
            Some(hint) => Self { message: format!("{}\nhint: {hint}", self.message), ..self },
            None => self,
        }
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The row that stopped decoding, if one did.
    pub fn bad_row(&self) -> Option<&BadRow> {
        self.bad_row.as_deref()
    }
}

/// Where and why a row is bad.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BadRow {
    /// The file that it came from, if any.
    pub file: Option<String>,
    /// Its number in that file or in the array, from 0.
    pub row: u64,
    /// Where its frame starts in the file, after decompression.
    pub file_offset: Option<u64>,
    /// The position in the row of the field at fault, or of the message that lacks something. 0 when encoding.
    pub offset: usize,
    /// The field's dotted path. It is empty at the root, and ends in `#` and a number for an unknown field.
    pub path: String,
    /// What is wrong.
    pub cause: String,
}

impl BadRow {
    pub(crate) fn new(row: usize, Fault { offset, path, cause }: Fault) -> Self {
        Self { file: None, row: row as u64, file_offset: None, offset, path, cause: cause.to_string() }
    }
}

impl fmt::Display for BadRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.file.as_ref().map(|file| format!("{file}: ")).unwrap_or_default();
        let frame = self.file_offset.map(|offset| format!(" (at byte {offset} of the file)")).unwrap_or_default();
        let field = if self.path.is_empty() { String::new() } else { format!(", field {}", self.path) };
        write!(f, "{file}row {}{frame}, byte offset {}{field}: {}", self.row, self.offset, self.cause)
    }
}

// These are not `From` implementations, which would make the internal crates' errors part of the public API.
pub(crate) trait IntoError {
    fn into_error(self) -> Error;
}

pub(crate) trait Public<T> {
    /// The same result, with this crate's error.
    fn public(self) -> Result<T>;
}

impl<T, E: IntoError> Public<T> for std::result::Result<T, E> {
    fn public(self) -> Result<T> {
        self.map_err(IntoError::into_error)
    }
}

impl IntoError for BadRow {
    fn into_error(self) -> Error {
        Error { kind: ErrorKind::Data, message: self.to_string(), bad_row: Some(Box::new(self)) }
    }
}

impl IntoError for PlanError {
    fn into_error(self) -> Error {
        Error::new(if matches!(self, Self::Schema(_)) { ErrorKind::Schema } else { ErrorKind::Usage }, self)
    }
}

impl IntoError for DeviceError {
    fn into_error(self) -> Error {
        match self {
            Self::Unavailable(why) => Error::new(ErrorKind::NoGpu, format!("no GPU is usable: {why}")),
            Self::OutOfMemory(_) => Error::new(ErrorKind::Gpu, self)
                .with_hint(Some("--select and --row-group-rows need less memory; --device auto goes on with the CPU")),
            _ => Error::new(ErrorKind::Gpu, self),
        }
    }
}

impl IntoError for CodegenError {
    fn into_error(self) -> Error {
        match self {
            Self::Unavailable(_) => Error::usage(self).with_hint(Some("--engine auto does without it")),
            Self::Invalid { .. } => Error::new(ErrorKind::Internal, self),
        }
    }
}

impl IntoError for DecodeError {
    fn into_error(self) -> Error {
        match self {
            Self::BadRow { row, fault } => BadRow::new(row, fault).into_error(),
            Self::Device(error) => error.into_error(),
            Self::TooLarge(_) => Error::new(ErrorKind::Data, self).with_hint(Some("--select decodes fewer columns")),
            Self::Input(_) => Error::usage(self),
            Self::Disagreement(_) => Error::new(ErrorKind::Internal, self),
        }
    }
}

impl IntoError for EncodeError {
    fn into_error(self) -> Error {
        match self {
            Self::Usage(_) => Error::usage(self),
            Self::Misfit { row, path, cause } => {
                Error::misfit(BadRow { file: None, row: row as u64, file_offset: None, offset: 0, path, cause })
            }
            Self::Codegen(error) => error.into_error(),
        }
    }
}

impl IntoError for IoError {
    fn into_error(self) -> Error {
        let kind = match self {
            Self::Usage(_) => ErrorKind::Usage,
            Self::File { .. } => ErrorKind::Io,
            Self::Frame { .. } => ErrorKind::Data,
            Self::Device(error) => return error.into_error(),
        };
        Error::new(kind, self)
    }
}

impl IntoError for WriteError {
    fn into_error(self) -> Error {
        match self {
            Self::Unsupported(_) => Error::usage(self),
            Self::Parquet(_) => Error::new(ErrorKind::Io, self),
            Self::Device(error) => error.into_error(),
        }
    }
}

impl IntoError for arrow_schema::ArrowError {
    fn into_error(self) -> Error {
        Error::new(ErrorKind::Internal, self)
    }
}
