//! What a job can use of the lane that runs it.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

use protolane_cuda::{DeviceError, Stream};

use crate::{Job, LaneKind, Spawner};

/// The GPUs of a run. They may start after it has, and be left before it ends.
#[derive(Debug)]
pub struct Gpus {
    pub(crate) ordinals: Vec<usize>,
    /// One for each GPU. Those of the lanes are forked from these, and share their limits and counts.
    streams: OnceLock<Vec<Stream>>,
    why_abandoned: OnceLock<String>,
}

impl Gpus {
    /// GPUs that have not started.
    pub fn new(ordinals: Vec<usize>) -> Arc<Self> {
        Arc::new(Self { ordinals, streams: OnceLock::new(), why_abandoned: OnceLock::new() })
    }

    /// Lets jobs use them, given a stream on each.
    pub fn start(&self, streams: Vec<Stream>) {
        assert!(streams.iter().map(Stream::device).eq(self.ordinals.iter().copied()), "these are other GPUs");
        self.streams.get_or_init(|| streams);
    }

    /// A stream on each, once they have started.
    pub fn streams(&self) -> &[Stream] {
        self.streams.get().map_or(&[], Vec::as_slice)
    }

    /// Whether they have started, and the CPU has not taken over.
    pub fn are_usable(&self) -> bool {
        self.streams.get().is_some() && self.why_abandoned.get().is_none()
    }

    /// Leaves all work that has not begun to the CPU.
    pub fn abandon(&self, why: &dyn std::fmt::Display) {
        self.why_abandoned.get_or_init(|| why.to_string());
    }

    /// The first reason for which the CPU has taken over, if it has.
    pub fn why_abandoned(&self) -> Option<&str> {
        self.why_abandoned.get().map(String::as_str)
    }
}

/// One thread of a [`Runtime`](crate::Runtime): a core, or the driver of one stream of a GPU.
pub struct Lane {
    pub(crate) kind: LaneKind,
    spawner: Spawner,
    gpus: Arc<Gpus>,
    streams: RefCell<Vec<Stream>>,
}

impl Lane {
    pub(crate) fn new(kind: LaneKind, spawner: Spawner, gpus: Arc<Gpus>) -> Self {
        Self { kind, spawner, gpus, streams: RefCell::default() }
    }

    /// Queues a job.
    pub fn spawn(&self, job: Job) {
        self.spawner.spawn(job);
    }

    /// The way to the runtime, for use after this job.
    pub fn spawner(&self) -> &Spawner {
        &self.spawner
    }

    /// The run's GPUs.
    pub fn gpus(&self) -> &Gpus {
        &self.gpus
    }

    /// This lane's own stream on one of the run's GPUs. A core has one too, for its copies.
    ///
    /// Device memory passes from lane to lane, so a job waits for the stream before it hands on or drops what it used.
    pub fn stream(&self, ordinal: usize) -> Result<Stream, DeviceError> {
        let mut streams = self.streams.borrow_mut();
        if let Some(own) = streams.iter().find(|stream| stream.device() == ordinal) {
            return Ok(own.clone());
        }
        let Some(shared) = self.gpus.streams().iter().find(|stream| stream.device() == ordinal) else {
            return Err(DeviceError::Failed(format!("gpu:{ordinal} is not one of this run's GPUs")));
        };
        let own = shared.fork()?;
        streams.push(own.clone());
        Ok(own)
    }
}
