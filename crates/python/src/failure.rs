//! Turns failures and panics into the package's exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use protolane::{BadRow, ErrorKind};
use protolane_io::{IoError, printable};
use pyo3::prelude::*;

use crate::options::with_keyword_names;

pub enum Failure {
    /// The name of an exception in `protolane._errors`, its message, and the row at fault.
    Own(&'static str, String, Option<Box<BadRow>>),
    Python(PyErr),
}

pub type Outcome<T> = Result<T, Failure>;

impl Failure {
    pub fn usage(message: impl ToString) -> Self {
        Self::Own("UsageError", printable(&message.to_string()), None)
    }

    /// Renumbers the row at fault, when this many came before its array.
    pub fn after_rows(self, before: usize) -> Self {
        let Self::Own(class, message, Some(mut bad)) = self else { return self };
        let message = message.replacen(&format!("row {}", bad.row), &format!("row {}", bad.row + before as u64), 1);
        bad.row += before as u64;
        Self::Own(class, message, Some(bad))
    }

    pub fn in_encoding(self) -> Self {
        if let Self::Own("DecodeError", message, bad) = self { Self::Own("EncodeError", message, bad) } else { self }
    }
}

impl From<protolane::Error> for Failure {
    fn from(error: protolane::Error) -> Self {
        let class = match error.kind() {
            ErrorKind::Usage | ErrorKind::Schema => "UsageError",
            ErrorKind::Data => "DecodeError",
            ErrorKind::Io => "FileError",
            ErrorKind::NoGpu | ErrorKind::Gpu => "GpuError",
            _ => "Error",
        };
        Self::Own(class, error.to_string(), error.bad_row().cloned().map(Box::new))
    }
}

impl From<IoError> for Failure {
    fn from(error: IoError) -> Self {
        Self::Own(
            if matches!(error, IoError::Usage(_)) { "UsageError" } else { "FileError" },
            printable(&error.to_string()),
            None,
        )
    }
}

impl From<arrow_schema::ArrowError> for Failure {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::usage(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        let (class, message, bad) = match failure {
            Failure::Own(class, message, bad) => (class, message, bad),
            Failure::Python(error) => return error,
        };
        let message = with_keyword_names(&message);
        let place = bad.map(|bad| (bad.row, bad.offset, bad.path, bad.file));
        Python::attach(|py| {
            py.import("protolane._errors")?.call_method1("make", (class, message, place)).map(PyErr::from_value)
        })
        .unwrap_or_else(|error| error)
    }
}

/// Catches a panic.
pub fn guarded<T>(work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Failure::Own(
            "Error",
            format!("this is a fault in protolane; please report it: {}", cause.unwrap_or_default()),
            None,
        ))
    })
}
