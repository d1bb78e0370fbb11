//! The count of the memory that a run holds.
//!
//! Lanes can read far faster than a sink may write, so something must hold them back. A job starts only when the pool
//! has room for what it expects to need. It then corrects its [`Reservation`] to what it really made, and passes that on
//! with the data. Nothing waits once it has started.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const UNDECODED: usize = 0;
const HOST: usize = 1;
const FIRST_GPU: usize = 2;

/// How many bytes a run may hold.
#[derive(Clone, Debug)]
pub struct Budget {
    /// In host memory.
    pub host: usize,
    /// Of input that is read and not yet decoded, wherever it is. This is how far reading runs ahead.
    pub undecoded: usize,
    /// The ordinals of the GPUs, whose limits are [set](MemoryPool::set_gpu_limit) when they start.
    pub gpus: Vec<usize>,
}

/// Some bytes, by where they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    host: usize,
    undecoded: usize,
    gpu: Option<(usize, usize)>,
}

impl Footprint {
    /// Bytes in host memory.
    pub fn host(bytes: usize) -> Self {
        Self { host: bytes, ..Self::default() }
    }

    /// Bytes on the GPU with this ordinal, or else in host memory.
    pub fn on(gpu: Option<usize>, bytes: usize) -> Self {
        match gpu {
            Some(ordinal) => Self { gpu: Some((ordinal, bytes)), ..Self::default() },
            None => Self::host(bytes),
        }
    }

    /// These, and more in host memory.
    pub fn and_host(self, bytes: usize) -> Self {
        Self { host: self.host + bytes, ..self }
    }

    /// The same, of which this many are input that is not decoded yet.
    pub fn with_undecoded(self, bytes: usize) -> Self {
        Self { undecoded: bytes, ..self }
    }

    /// The bytes in host and device memory together.
    pub fn total(self) -> usize {
        self.host + self.gpu.map_or(0, |(_, bytes)| bytes)
    }

    /// The index of each account that it draws on, with the bytes.
    pub(crate) fn accounts(self) -> impl Iterator<Item = (usize, usize)> {
        let on_gpu = self.gpu.map(|(ordinal, bytes)| (FIRST_GPU + ordinal, bytes));
        [(UNDECODED, self.undecoded), (HOST, self.host)].into_iter().chain(on_gpu).filter(|&(_, bytes)| bytes > 0)
    }
}

#[derive(Debug, Default)]
struct Account {
    limit: AtomicUsize,
    used: AtomicUsize,
}

/// What a run holds, against its [`Budget`]. Clones share the count.
#[derive(Clone, Debug)]
pub struct MemoryPool(Arc<[Account]>);

impl MemoryPool {
    /// An empty pool.
    pub fn new(budget: &Budget) -> Self {
        let gpus = budget.gpus.iter().map(|ordinal| ordinal + 1).max().unwrap_or(0);
        let accounts: Vec<Account> = (0..FIRST_GPU + gpus).map(|_| Account::default()).collect();
        accounts[UNDECODED].limit.store(budget.undecoded, Relaxed);
        accounts[HOST].limit.store(budget.host, Relaxed);
        Self(accounts.into())
    }

    /// Sets how many bytes the run may hold on one of its GPUs.
    pub fn set_gpu_limit(&self, ordinal: usize, bytes: usize) {
        self.0[FIRST_GPU + ordinal].limit.store(bytes, Relaxed);
    }

    /// What that was set to.
    pub fn gpu_limit(&self, ordinal: usize) -> usize {
        self.0[FIRST_GPU + ordinal].limit.load(Relaxed)
    }

    /// Counts these bytes, whether or not there is room.
    pub fn reserve(&self, footprint: Footprint) -> Reservation {
        self.add(footprint);
        Reservation { pool: self.clone(), footprint }
    }

    /// Whether an account has room for `bytes` more. With `leave_spare`, its last quarter does not count.
    pub(crate) fn has_room(&self, account: usize, bytes: usize, leave_spare: bool) -> bool {
        let Account { limit, used, .. } = &self.0[account];
        let limit = limit.load(Relaxed);
        let spare = if leave_spare { limit / 4 } else { 0 };
        used.load(Relaxed).saturating_add(bytes) <= limit - spare
    }

    fn add(&self, footprint: Footprint) {
        for (index, bytes) in footprint.accounts() {
            self.0[index].used.fetch_add(bytes, Relaxed);
        }
    }

    fn remove(&self, footprint: Footprint) {
        for (index, bytes) in footprint.accounts() {
            self.0[index].used.fetch_sub(bytes, Relaxed);
        }
    }
}

/// Bytes that count against a pool until this is dropped.
#[derive(Debug)]
pub struct Reservation {
    pool: MemoryPool,
    footprint: Footprint,
}

impl Reservation {
    /// Changes it to what is really held, whether or not there is room.
    pub fn resize(&mut self, footprint: Footprint) {
        self.pool.add(footprint);
        self.pool.remove(std::mem::replace(&mut self.footprint, footprint));
    }

    /// A reservation for something that was made out of this one. What this one lacks for it is added to the pool.
    pub fn split_off(&mut self, made: Footprint) -> Reservation {
        let mut rest = self.footprint;
        rest.host = rest.host.saturating_sub(made.host);
        rest.undecoded = rest.undecoded.saturating_sub(made.undecoded);
        if let (Some((_, bytes)), Some((_, taken))) = (&mut rest.gpu, made.gpu) {
            *bytes = bytes.saturating_sub(taken);
        }
        let part = self.pool.reserve(made);
        self.resize(rest);
        part
    }

    /// What it holds.
    pub fn footprint(&self) -> Footprint {
        self.footprint
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.pool.remove(self.footprint);
    }
}
