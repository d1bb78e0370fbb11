//! One stream's work, which runs in order, and as late as a seed says.
//!
//! No thread stands behind a queue: its work runs inside the calls that add to it, ask about it or wait for it. The work
//! of two queues changes places when the earlier is held back and the later is not, so each has a pace of its own.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use fastrand::Rng;

use super::Fault;
use super::work::Work;

/// A queue holds no more than this, as a driver's does not. That bounds the memory that waits to be freed.
const MOST_PENDING: u64 = 1024;

static ALL_QUEUES: Mutex<Vec<Weak<Queue>>> = Mutex::new(Vec::new());

/// When work runs that nobody waits for.
#[derive(Clone, Copy)]
enum Pace {
    Never,
    NowAndThen,
    AtOnce,
}

pub(super) struct Queue {
    pub device: usize,
    pace: Pace,
    state: Mutex<State>,
    /// Held while work runs. Other threads may add to the queue meanwhile.
    running: Mutex<()>,
}

struct State {
    pending: VecDeque<Work>,
    /// How much work has ever been queued, and how much of it has run. A position in the queue is such a count.
    queued: u64,
    finished: u64,
    rng: Rng,
    /// The first fault. After it, memory is still allocated and freed, and all other work is passed over.
    fault: Option<Fault>,
}

impl Queue {
    pub fn new(device: usize, mut rng: Rng) -> Arc<Self> {
        // Most mistakes show when work is late, so that is the most likely pace.
        let pace = [Pace::Never, Pace::Never, Pace::NowAndThen, Pace::AtOnce][rng.usize(..4)];
        let state = State { pending: VecDeque::new(), queued: 0, finished: 0, rng, fault: None };
        let queue = Arc::new(Self { device, pace, state: Mutex::new(state), running: Mutex::new(()) });
        let mut all = ALL_QUEUES.lock().unwrap();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&queue));
        queue
    }

    /// Adds `work`, and gives the position just after it.
    ///
    /// # Safety
    /// The work must be safe to [run](Work::run) from now until something has waited for it.
    pub unsafe fn push(&self, work: Work) -> u64 {
        let mut state = self.state.lock().unwrap();
        state.pending.push_back(work);
        state.queued += 1;
        let (finished, position) = (state.finished, state.queued);
        let due = match self.pace {
            Pace::AtOnce => position,
            Pace::NowAndThen if state.rng.usize(..4) == 0 => state.rng.u64(finished..=position),
            Pace::NowAndThen | Pace::Never => 0,
        };
        drop(state);
        self.run_to(due.max(position.saturating_sub(MOST_PENDING)));
        position
    }

    /// Whether the work before `position` has run. It may run now, so that whoever keeps asking is told yes in the end.
    pub fn poll(&self, position: u64) -> bool {
        let mut state = self.state.lock().unwrap();
        if state.finished >= position {
            return true;
        }
        let is_due = state.rng.usize(..8) == 0;
        drop(state);
        if is_due {
            self.run_to(position);
        }
        is_due
    }

    /// Runs the work before `position`, and none after it.
    pub fn run_to(&self, position: u64) {
        while self.state.lock().unwrap().finished < position {
            let _running = self.running.lock().unwrap();
            let mut state = self.state.lock().unwrap();
            // Another thread may have run it while this one waited for its turn.
            if state.finished >= position {
                return;
            }
            let work = state.pending.pop_front().unwrap();
            let is_passed_over = state.fault.is_some() && !matches!(work, Work::Allocate(_) | Work::Free(_));
            drop(state);
            // SAFETY: by the contract of `push`.
            if !is_passed_over && let Err(fault) = unsafe { work.run(self.device) } {
                self.fail(work.name(), fault);
            }
            self.state.lock().unwrap().finished += 1;
        }
    }

    /// Runs all that has been queued so far.
    pub fn run_all(&self) {
        let end = self.state.lock().unwrap().queued;
        self.run_to(end);
    }

    /// Runs all that has been queued so far on any queue of this one's device.
    pub fn run_all_on_device(&self) {
        let all: Vec<_> = ALL_QUEUES.lock().unwrap().iter().filter_map(Weak::upgrade).collect();
        for queue in all.iter().filter(|queue| queue.device == self.device) {
            queue.run_all();
        }
    }

    /// Notes that the work with this name met a fault.
    pub fn fail(&self, name: &str, fault: Fault) {
        self.state.lock().unwrap().fault.get_or_insert_with(|| format!("{name} on gpu:{} {fault}", self.device));
    }

    pub fn fault(&self) -> Option<Fault> {
        self.state.lock().unwrap().fault.clone()
    }
}
