//! The runtime by itself. The `protolane` crate tests whole flows.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use protolane_io::StopFlag;

use crate::*;

const FOR_EVER: Duration = Duration::from_secs(600);

fn runtime(cores: usize, host: usize) -> Runtime {
    let pool = MemoryPool::new(&Budget { host, undecoded: host, gpus: Vec::new() });
    Runtime::start(cores, &Gpus::new(Vec::new()), 0, pool, StopFlag::default()).unwrap()
}

/// Spawns them from a job, so that the run cannot end in between.
fn spawn_all(runtime: &Runtime, jobs: Vec<Job>) {
    runtime.spawner().spawn(Job::new(Position::default(), move |lane, _| {
        for job in jobs {
            lane.spawn(job);
        }
        Ok(())
    }));
}

#[test]
fn one_lane_takes_jobs_by_position() {
    let (runtime, order) = (runtime(1, 0), Arc::new(Mutex::new(Vec::new())));
    let job = |split| {
        let order = order.clone();
        Job::new(Position::start_of(split), move |_, _| {
            lock(&order).push(split);
            Ok(())
        })
    };
    spawn_all(&runtime, [3, 1, 4, 2].map(job).into());
    runtime.wait(FOR_EVER).unwrap().unwrap();
    assert_eq!(*lock(&order), [1, 2, 3, 4]);
}

#[test]
fn what_waits_for_a_slow_caller_stays_within_the_pool() {
    let (runtime, (sender, receiver)) = (runtime(8, 100), channel());
    let in_order = Arc::new(InOrder::new(Position::default(), sender));
    let (held, peak) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    // Some need more than there is.
    let bytes = |split: u64| if split % 50 == 9 { 150 } else { 30 };
    let job = |split: u64| {
        let (held, peak) = (held.clone(), peak.clone());
        let (in_order, span) = (in_order.clone(), Position::start_of(split)..Position::start_of(split + 1));
        let job = Job::new(span.start, move |lane, memory| {
            peak.fetch_max(held.fetch_add(bytes(split), SeqCst) + bytes(split), SeqCst);
            in_order.put(span, (split, memory), |sender, (split, memory)| {
                sender.send((split, memory, lane.spawner().hold(Position::start_of(split)))).unwrap();
                Ok(())
            })
        });
        job.needs(Footprint::host(bytes(split)))
    };
    spawn_all(&runtime, (0..300).map(job).collect());
    for expected in 0..300 {
        let (split, memory, hold) = receiver.recv().unwrap();
        assert_eq!(split, expected);
        held.fetch_sub(bytes(split), SeqCst);
        drop(memory);
        drop(hold);
    }
    runtime.wait(FOR_EVER).unwrap().unwrap();
    assert!((150..=250).contains(&peak.load(SeqCst)));
}

#[test]
fn a_job_that_must_be_alone_is() {
    let (runtime, running) = (runtime(4, 0), Arc::new(AtomicUsize::new(0)));
    let job = |split: u64| {
        let (running, is_alone) = (running.clone(), split % 7 == 3);
        let job = Job::new(Position::start_of(split), move |_, _| {
            let others = running.fetch_add(1, SeqCst);
            std::thread::sleep(Duration::from_micros(200));
            let others = others + running.fetch_sub(1, SeqCst) - 1;
            if is_alone && others > 0 { Err("it had company".into()) } else { Ok(()) }
        });
        if is_alone { job.alone() } else { job }
    };
    spawn_all(&runtime, (0..100).rev().map(job).collect());
    runtime.wait(FOR_EVER).unwrap().unwrap();
}

#[test]
fn an_error_drops_the_jobs_that_wait() {
    let (runtime, ran) = (runtime(1, 0), Arc::new(AtomicUsize::new(0)));
    let job = |split| {
        let ran = ran.clone();
        Job::new(Position::start_of(split), move |_, _| match ran.fetch_add(1, SeqCst) {
            2 => Err("the disk is full".into()),
            _ => Ok(()),
        })
    };
    spawn_all(&runtime, (0..10).map(job).collect());
    assert_eq!(runtime.wait(FOR_EVER).unwrap().unwrap_err().to_string(), "the disk is full");
    assert_eq!((ran.load(SeqCst), Arc::strong_count(&ran)), (3, 1));
}

#[test]
#[should_panic(expected = "a fault in a lane")]
fn a_panic_reaches_the_caller() {
    let runtime = runtime(3, 0);
    spawn_all(&runtime, vec![Job::new(Position::default(), |_, _| panic!("a fault in a lane"))]);
    runtime.wait(FOR_EVER);
}

#[test]
fn idle_lanes_help_with_the_loops_of_a_busy_one() {
    let runtime = runtime(2, 0);
    let both_at_once = |_: &Lane, _| {
        let (sender, receiver) = channel();
        let (received, _) = rayon::join(move || receiver.recv_timeout(FOR_EVER), move || sender.send(()));
        Ok(received?)
    };
    spawn_all(&runtime, vec![Job::new(Position::default(), both_at_once)]);
    runtime.wait(FOR_EVER).unwrap().unwrap();
}
