//! What the package does around a fork, and what a child does with its parent's objects.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use protolane_pipeline::fork;
use pyo3::prelude::*;

use crate::failure::{Failure, Outcome};

static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// Whether this process was forked from one that had imported the package.
pub fn is_child() -> bool {
    IS_CHILD.load(Relaxed)
}

#[pyfunction]
pub fn before_fork(py: Python) {
    py.detach(fork::pause);
}

#[pyfunction]
pub fn after_fork_in_parent() {
    fork::resume();
}

#[pyfunction]
pub fn after_fork_in_child() {
    IS_CHILD.store(true, Relaxed);
}

/// A value that only the process which made it may use or drop. In a child, its threads are gone, and its unfinished
/// files are still the parent's.
pub struct Owned<T> {
    process: u32,
    /// `None` once it is being dropped.
    value: Option<T>,
}

impl<T> Owned<T> {
    pub fn new(value: T) -> Self {
        Self { process: std::process::id(), value: Some(value) }
    }

    pub fn get(&self) -> Outcome<&T> {
        match &self.value {
            Some(value) if self.process == std::process::id() => Ok(value),
            _ => Err(Failure::usage("this was started before the process forked; start it again in the child")),
        }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.value.take());
        }
    }
}
