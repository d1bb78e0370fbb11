//! The threads of a run.
//!
//! They are the threads of one `rayon` pool, so the parallel loops inside a job start no others. Jobs themselves are
//! never given to `rayon`: a thread that waits in a loop would take on a whole job, and the loop would end late. A busy
//! lane runs its loops alone, and only a lane with no job helps.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use protolane_io::StopFlag;
use rayon::{ThreadPool, ThreadPoolBuilder, Yield};

use crate::schedule::{Schedule, Ticket};
use crate::{Failure, Gpus, Job, Lane, LaneKind, MemoryPool, Position, Reservation, Result, fork, lock};

/// `rayon` cannot wake a lane that waits for a job, so it looks for a loop to help with, less and less often.
const SHORTEST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(4);

#[derive(Default)]
struct RunState {
    schedule: Schedule,
    running: usize,
    has_started: bool,
    /// Jobs from here on are not wanted.
    cutoff: Option<Position>,
    failure: Option<Failure>,
    panic: Option<Box<dyn Any + Send>>,
    /// Counts what could let a job start.
    changes: u64,
}

impl RunState {
    fn is_over(&self) -> bool {
        self.has_started && self.running == 0 && !self.schedule.has_queued_jobs()
    }
}

struct Scheduler {
    /// No job may be dropped while this is locked, since what a job owns may spawn or release.
    state: Mutex<RunState>,
    changed: Condvar,
    ended: Condvar,
    pool: MemoryPool,
    stop: StopFlag,
}

/// Queues jobs for a [`Runtime`], from any thread.
#[derive(Clone)]
pub struct Spawner(Arc<Scheduler>);

impl Spawner {
    /// Queues a job, unless the run has no more use for it.
    pub fn spawn(&self, job: Job) {
        let mut state = lock(&self.0.state);
        if state.is_over() || state.cutoff.is_some_and(|cutoff| job.position >= cutoff) {
            drop(state);
            return drop(job);
        }
        state.has_started = true;
        state.schedule.push(job);
        self.announce(state);
    }

    /// Says that there is work at `position` outside the runtime, so that no later job starts without room.
    pub fn hold(&self, position: Position) -> Hold {
        Hold { ticket: lock(&self.0.state).schedule.hold(position), spawner: self.clone() }
    }

    /// The run's memory.
    pub fn pool(&self) -> &MemoryPool {
        &self.0.pool
    }

    /// Ends the run with an error, as soon as the jobs that are running have ended. The first error counts.
    pub fn fail(&self, failure: Failure) {
        lock(&self.0.state).failure.get_or_insert(failure);
        self.stop();
    }

    /// Drops the jobs from `position` on, now and when they come.
    pub(crate) fn cut_off(&self, position: Position) {
        let mut state = lock(&self.0.state);
        state.cutoff = Some(state.cutoff.map_or(position, |cutoff| cutoff.min(position)));
        let unwanted = state.schedule.remove_from(position);
        // What they hold, such as partial files, must be gone by the time that the run is over.
        state.running += 1;
        drop(state);
        drop(unwanted);
        let mut state = lock(&self.0.state);
        state.running -= 1;
        self.announce(state);
    }

    fn stop(&self) {
        self.0.stop.raise();
        lock(&self.0.state).has_started = true;
        self.cut_off(Position::default());
    }

    fn announce(&self, mut state: MutexGuard<RunState>) {
        state.changes += 1;
        let is_over = state.is_over();
        drop(state);
        self.0.changed.notify_all();
        if is_over {
            self.0.ended.notify_all();
        }
    }

    fn work_as(&self, lane: &Lane) {
        while let Some((ticket, job, memory)) = self.next_job(lane.kind) {
            let _step = fork::Step::start();
            match catch_unwind(AssertUnwindSafe(|| (job.work)(lane, memory))) {
                Ok(Ok(())) => {}
                Ok(Err(failure)) => self.fail(failure),
                Err(panic) => {
                    lock(&self.0.state).panic.get_or_insert(panic);
                    self.stop();
                }
            }
            let mut state = lock(&self.0.state);
            state.schedule.release(ticket);
            state.running -= 1;
            self.announce(state);
        }
    }

    /// `None` when the run is over.
    fn next_job(&self, kind: LaneKind) -> Option<(Ticket, Job, Reservation)> {
        let mut nap = SHORTEST_NAP;
        loop {
            let mut state = lock(&self.0.state);
            if state.is_over() {
                return None;
            }
            let is_watched = state.schedule.may_need_help();
            if let Some(next) = state.schedule.take(kind, &self.0.pool) {
                state.running += 1;
                // Lanes that sleep must now look for its loops.
                if next.1.may_need_help && !is_watched {
                    self.announce(state);
                }
                return Some(next);
            }
            if !is_watched || kind != LaneKind::Core {
                drop(self.0.changed.wait(state));
                continue;
            }
            let seen = state.changes;
            drop(state);
            if rayon::yield_now() == Some(Yield::Executed) {
                nap = SHORTEST_NAP;
            } else {
                drop(self.0.changed.wait_timeout_while(lock(&self.0.state), nap, |state| state.changes == seen));
                nap = LONGEST_NAP.min(nap * 2);
            }
        }
    }
}

/// See [`Spawner::hold`]. Drop it after the memory that it stands for.
pub struct Hold {
    spawner: Spawner,
    ticket: Ticket,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut state = lock(&self.spawner.0.state);
        state.schedule.release(self.ticket);
        self.spawner.announce(state);
    }
}

/// The lanes of one run, which lasts from its first job until none is left. Dropping it stops the run.
pub struct Runtime {
    spawner: Spawner,
    _threads: ThreadPool,
    process: u32,
}

impl Runtime {
    /// Starts `cores` lanes, and `streams` more for each of `gpus`. `stop` is raised when the run ends early.
    pub fn start(cores: usize, gpus: &Arc<Gpus>, streams: usize, pool: MemoryPool, stop: StopFlag) -> Result<Self> {
        let mut kinds = vec![LaneKind::Core; cores];
        for &ordinal in &gpus.ordinals {
            kinds.extend(vec![LaneKind::Gpu(ordinal); streams]);
        }
        let named = kinds.clone();
        let name = move |index: usize| match named[index] {
            LaneKind::Core => format!("core {index}"),
            LaneKind::Gpu(ordinal) => format!("gpu:{ordinal} stream {}", (index - cores) % streams),
        };
        let threads = ThreadPoolBuilder::new().num_threads(kinds.len()).thread_name(name).build()?;
        let shared = Scheduler { state: Mutex::default(), changed: Condvar::new(), ended: Condvar::new(), pool, stop };
        let spawner = Spawner(Arc::new(shared));

        let (own, gpus) = (spawner.clone(), gpus.clone());
        let subscriber = tracing::dispatcher::get_default(Clone::clone);
        threads.spawn_broadcast(move |thread| {
            let lane = Lane::new(kinds[thread.index()], own.clone(), gpus.clone());
            tracing::dispatcher::with_default(&subscriber, || own.work_as(&lane));
        });
        Ok(Self { spawner, _threads: threads, process: std::process::id() })
    }

    /// The way to give it jobs.
    pub fn spawner(&self) -> &Spawner {
        &self.spawner
    }

    /// Waits up to `patience` for the run to be over, and then gives its outcome. A job's panic goes on here.
    pub fn wait(&self, patience: Duration) -> Option<Result<()>> {
        let shared = &self.spawner.0;
        let waited = shared.ended.wait_timeout_while(lock(&shared.state), patience, |state| !state.is_over());
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if !state.is_over() {
            return None;
        }
        if let Some(panic) = state.panic.take() {
            drop(state);
            resume_unwind(panic);
        }
        Some(state.failure.take().map_or(Ok(()), Err))
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        // A forked child has none of the lanes.
        if self.process != std::process::id() {
            return;
        }
        self.spawner.stop();
        let shared = &self.spawner.0;
        drop(shared.ended.wait_while(lock(&shared.state), |state| !state.is_over()));
    }
}
