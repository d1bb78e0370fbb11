//! Streams.

use std::path::PathBuf;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use protolane::{Stats, StreamEvent};
use protolane_alloc::LowMemoryMode;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

use crate::failure::{Failure, Outcome, guarded};
use crate::options::{Options, with_keyword_names};
use crate::threads::Threads;
use crate::work::waiting;

/// How often Python gets to handle signals.
const INTERVAL: Duration = Duration::from_millis(100);
/// The levels of Python's `logging`.
const INFO: u8 = 20;
const WARNING: u8 = 30;

enum News {
    Line(u8, String),
    End(Box<Outcome<Stats>>),
}

fn line_of(event: StreamEvent) -> News {
    let level = if matches!(event, StreamEvent::Warning(_) | StreamEvent::Outage { .. }) { WARNING } else { INFO };
    News::Line(level, with_keyword_names(&event.to_string()))
}

/// Gives the stats as JSON. The stream has a thread of its own, so that this one can log and handle signals.
#[pyfunction]
pub fn stream(
    py: Python,
    inputs: [PathBuf; 1],
    descriptor_set: Option<&[u8]>,
    options: &Options,
    output: PathBuf,
    log: Py<PyAny>,
    should_stop: Option<Py<PyAny>>,
) -> Outcome<String> {
    let (started, [url], options) = (Instant::now(), inputs, &options.0);
    let mode = LowMemoryMode::for_limit(options.resources.memory_limit);
    let mut stats = waiting(py, || {
        let schema = descriptor_set.map(|bytes| options.schema_builder().read_descriptor_set(bytes)).transpose()?;
        let (sender, news) = channel();
        let lines = sender.clone();
        let stream =
            options.stream(url, schema.as_ref(), output)?.on_event(move |event| drop(lines.send(line_of(event))));
        let handle = stream.handle();
        std::thread::spawn(move || {
            let outcome = guarded(|| Ok(Threads::for_waiting()?.run(|| stream.run())?));
            drop(mode);
            drop(sender.send(News::End(Box::new(outcome))));
        });

        // The first exception, which waits for the last commit.
        let mut raised: Option<PyErr> = None;
        loop {
            let line = match news.recv_timeout(INTERVAL) {
                Ok(News::End(outcome)) => {
                    let is_ctrl_c =
                        |error: &PyErr| Python::attach(|py| error.is_instance_of::<PyKeyboardInterrupt>(py));
                    return match raised.filter(|error| !is_ctrl_c(error)) {
                        Some(error) => Err(Failure::Python(error)),
                        None => *outcome,
                    };
                }
                Ok(News::Line(level, text)) => Some((level, text)),
                Err(_) => None,
            };
            match Python::attach(|py| attend(py, line, &log, should_stop.as_ref().filter(|_| raised.is_none()))) {
                Ok(false) => {}
                Ok(true) => handle.stop(),
                // A second Ctrl-C does not wait. The stream ends by itself, with its commit or without.
                Err(error) if raised.is_some() => return Err(Failure::Python(error)),
                Err(error) => {
                    handle.stop();
                    raised = Some(error);
                }
            }
        }
    })?;
    stats.warnings = stats.warnings.iter().map(|warning| with_keyword_names(warning)).collect();
    Ok(stats.to_json(started.elapsed()).to_string())
}

/// Logs a line and runs the handlers of signals. Says whether the caller wants the stream to stop.
fn attend(py: Python, line: Option<(u8, String)>, log: &Py<PyAny>, should_stop: Option<&Py<PyAny>>) -> PyResult<bool> {
    if let Some(line) = line {
        log.call1(py, line)?;
    }
    py.check_signals()?;
    match should_stop {
        Some(should_stop) => should_stop.call0(py)?.is_truthy(py),
        None => Ok(false),
    }
}
