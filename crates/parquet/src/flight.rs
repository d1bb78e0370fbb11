//! A row group on its way through an encoder.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use rayon::ThreadPool;

use crate::Result;
use crate::encoder::{Encoded, Encoder, Group};

/// The outcome of encoding, or its panic.
type Landed = std::thread::Result<Result<Encoded>>;

pub struct Flight {
    pub group: Arc<Group>,
    pub ordinal: usize,
    arriving: Option<Receiver<Landed>>,
    landed: Option<Landed>,
}

impl Flight {
    pub fn new(group: Group, ordinal: usize) -> Self {
        Self { group: Arc::new(group), ordinal, arriving: None, landed: None }
    }

    /// Starts encoding on `pool`, or else on the global one.
    pub fn start(&mut self, encoder: &Arc<Encoder>, pool: Option<&ThreadPool>) {
        let (encoder, group, ordinal, (sender, receiver)) =
            (encoder.clone(), self.group.clone(), self.ordinal, channel());
        let encode = move || {
            let landed = catch_unwind(AssertUnwindSafe(|| encoder.encode(&group, ordinal)));
            // Their device memory must be gone by the time that the writer is.
            drop((encoder, group));
            let _ = sender.send(landed);
        };
        self.arriving = Some(receiver);
        match pool {
            Some(pool) => pool.spawn(encode),
            None => rayon::spawn(encode),
        }
    }

    pub fn has_begun(&self) -> bool {
        self.arriving.is_some() || self.landed.is_some()
    }

    /// Encodes on the current pool, unless that has begun.
    pub fn run(&mut self, encoder: &Encoder) {
        if !self.has_begun() {
            self.landed = Some(Ok(encoder.encode(&self.group, self.ordinal)));
        }
    }

    /// This never blocks.
    pub fn has_landed(&mut self) -> bool {
        if let Some(landed) = self.arriving.as_ref().and_then(|arriving| arriving.try_recv().ok()) {
            (self.arriving, self.landed) = (None, Some(landed));
        }
        self.landed.is_some()
    }

    /// Waits for the outcome, and takes it.
    pub fn take(&mut self, encoder: &Encoder) -> Result<Encoded> {
        match self.landed.take().or_else(|| self.arriving.take()?.recv().ok()) {
            Some(landed) => landed.unwrap_or_else(|panic| resume_unwind(panic)),
            None => encoder.encode(&self.group, self.ordinal),
        }
    }

    /// Waits for the work that has begun, and frees its result.
    pub fn abandon(&mut self) {
        self.landed = None;
        drop(self.arriving.take().map(|arriving| arriving.recv()));
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.abandon();
    }
}
