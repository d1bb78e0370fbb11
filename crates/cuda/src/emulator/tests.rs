//! Each mistake is caught for some seed, and the same code without the mistake passes for all.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::memory::POISON;
use crate::scan::{Items, TileStarts};
use crate::{DeviceBuffer, Stream};

const SEEDS: u64 = 32;

/// Runs `case` with each seed, and gives the messages of its panics.
fn failures(case: impl Fn(Stream)) -> Vec<String> {
    let mut messages = Vec::new();
    for seed in 0..SEEDS {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| case(Stream::emulated(0, seed)))) {
            messages.push(*panic.downcast::<String>().unwrap());
        }
    }
    messages
}

/// `case` is told whether to wait where it must.
#[track_caller]
fn assert_needs_its_wait(symptom: &str, case: impl Fn(Stream, bool)) {
    assert_eq!(failures(|stream| case(stream, true)), [""; 0]);
    let caught = failures(|stream| case(stream, false));
    assert!(!caught.is_empty(), "no seed caught the mistake");
    assert!(caught.iter().all(|message| message.contains(symptom)), "{caught:?}");
}

#[track_caller]
fn assert_always_fails(symptom: &str, case: impl Fn(Stream)) {
    let caught = failures(case);
    assert_eq!(caught.len() as u64, SEEDS);
    assert!(caught.iter().all(|message| message.contains(symptom)), "{caught:?}");
}

fn pinned(stream: &Stream, bytes: usize) -> &'static mut [u8] {
    // SAFETY: the emulator's pinned memory is new, initialized and never freed.
    unsafe { std::slice::from_raw_parts_mut(stream.backend.pin(bytes).unwrap(), bytes) }
}

/// Queues kernels that add up `words`, and gives the buffer for their sum.
fn queue_sum(stream: &Stream, words: &DeviceBuffer) -> DeviceBuffer {
    let total = stream.allocate(8).unwrap();
    let column = (words.ptr(), words.len() / 4);
    // SAFETY: the column has that many words, and there is room for one total.
    unsafe { TileStarts::scan(stream, &[column], Items::Words { stride: 1 }, total.ptr()) }.unwrap();
    total
}

#[test]
fn reading_what_another_stream_writes_needs_a_wait() {
    assert_needs_its_wait("stale", |writer, waits| {
        let words = writer.zeroed(12).unwrap();
        let reader = writer.fork().unwrap();
        writer.write(&words, bytemuck::bytes_of(&[1u32, 2, 3])).unwrap();
        if waits {
            writer.record().unwrap().wait().unwrap();
        }
        assert_eq!(reader.download::<u64>(&queue_sum(&reader, &words)).unwrap(), [6], "stale");
    });
}

#[test]
fn overwriting_what_another_stream_reads_needs_a_wait() {
    assert_needs_its_wait("overwritten", |writer, waits| {
        let words = writer.upload(&[1u32, 2, 3]).unwrap();
        let reader = writer.fork().unwrap();
        let total = queue_sum(&reader, &words);
        if waits {
            reader.wait().unwrap();
        }
        writer.zero(&words).unwrap();
        assert_eq!(reader.download::<u64>(&total).unwrap(), [6], "overwritten");
    });
}

#[test]
fn using_what_another_stream_allocates_needs_a_wait() {
    assert_needs_its_wait("before another stream has allocated it", |owner, waits| {
        let user = owner.fork().unwrap();
        let buffer = owner.allocate(8).unwrap();
        if waits {
            owner.wait().unwrap();
        }
        user.zero(&buffer).unwrap();
        user.wait().unwrap();
    });
}

#[test]
fn freeing_what_another_stream_copies_needs_a_wait() {
    assert_needs_its_wait("a copy on gpu:0 touches an allocation of 64 bytes after it was freed", |owner, waits| {
        let original = owner.upload(&[7u64]).unwrap();
        let user = owner.fork().unwrap();
        let copy = user.allocate(8).unwrap();
        user.copy(&copy, &original).unwrap();
        if waits {
            user.wait().unwrap();
        }
        drop(original);
        assert_eq!(user.download::<u64>(&copy).unwrap(), [7]);
    });
}

#[test]
fn freeing_what_the_kernel_of_another_stream_reads_needs_a_wait() {
    // The quarantine is shared with the tests that run beside this one, and none of them frees enough to empty it.
    assert_needs_its_wait("sum_tiles on gpu:0 touches an allocation of 64 bytes after it was freed", |owner, waits| {
        let words = owner.upload(&[1u32, 2, 3]).unwrap();
        let user = owner.fork().unwrap();
        let total = queue_sum(&user, &words);
        if waits {
            user.wait().unwrap();
        }
        drop(words);
        assert_eq!(user.download::<u64>(&total).unwrap(), [6]);
    });
}

#[test]
fn reusing_a_pinned_block_needs_a_wait() {
    assert_needs_its_wait("reused", |stream, waits| {
        let (block, buffer) = (pinned(&stream, 4), stream.allocate(4).unwrap());
        block.fill(1);
        // SAFETY: the block is pinned and fits. If it changes too soon, the emulator reads it on this thread.
        unsafe { stream.backend.upload_pinned(buffer.address(), block) }.unwrap();
        if waits {
            stream.record().unwrap().wait().unwrap();
        }
        block.fill(2);
        assert_eq!(stream.download::<u8>(&buffer).unwrap(), [1; 4], "reused");
    });
}

#[test]
fn reading_a_download_needs_a_wait() {
    assert_needs_its_wait(&format!("[{POISON}, {POISON}]"), |stream, waits| {
        let (block, buffer) = (pinned(&stream, 2), stream.upload(&[1u8, 2]).unwrap());
        // SAFETY: both sides have this length, and the block is never freed.
        unsafe { stream.backend.download(block.as_mut_ptr(), buffer.address(), 2) }.unwrap();
        if waits {
            stream.wait().unwrap();
        }
        assert_eq!(block, [1, 2]);
    });
}

#[test]
fn write_is_done_with_its_bytes_when_it_returns() {
    for seed in 0..SEEDS {
        let stream = Stream::emulated(0, seed);
        for bytes in [pinned(&stream, 4), &mut [0; 4]] {
            bytes.fill(1);
            let buffer = stream.upload(bytes).unwrap();
            bytes.fill(2);
            assert_eq!(stream.download::<u8>(&buffer).unwrap(), [1; 4]);
        }
    }
}

#[test]
fn pinned_memory_is_known_to_every_device() {
    let (first, second) = (Stream::emulated(0, 0), Stream::emulated(1, 0));
    let block = pinned(&first, 100);
    assert!(second.backend.is_pinned(&block[0]) && second.backend.is_pinned(&block[99]));
    assert!(!second.backend.is_pinned(block.as_ptr_range().end) && !second.backend.is_pinned(&0));
    assert_always_fails("takes memory for pinned that is not", |stream| {
        let buffer = stream.allocate(4).unwrap();
        // SAFETY: the emulator refuses the copy.
        let _ = unsafe { stream.backend.upload_pinned(buffer.address(), &[0; 4]) };
    });
}

#[test]
fn the_memory_of_another_device_is_refused() {
    let other = Stream::emulated(1, 0);
    let foreign = other.upload(&[1u32, 2]).unwrap();
    other.wait().unwrap();
    let symptom = "on gpu:0 touches the memory of gpu:1";
    assert_always_fails(symptom, |stream| _ = stream.copy(&stream.allocate(8).unwrap(), &foreign));
    assert_always_fails(symptom, |stream| _ = stream.copy(&foreign, &stream.allocate(8).unwrap()));
    assert_always_fails(symptom, |stream| _ = stream.write(&foreign, &[0]));
    assert_always_fails(symptom, |stream| _ = stream.zero(&foreign));
    assert_always_fails(symptom, |stream| _ = stream.download::<u8>(&foreign));
    assert_always_fails(symptom, |stream| _ = stream.download::<u8>(&queue_sum(&stream, &foreign)));
    assert_eq!(other.download::<u64>(&queue_sum(&other, &foreign)).unwrap(), [3]);
}

#[test]
fn a_write_just_outside_a_buffer_is_caught() {
    assert_always_fails("wrote outside a buffer of 64 bytes", |stream| {
        let buffer = stream.allocate(64).unwrap();
        // SAFETY: the byte is in the guard, which is part of the host allocation.
        unsafe { (buffer.address() as *mut u8).add(64).write(0) };
    });
}

#[test]
fn an_event_that_is_polled_happens_in_the_end_and_only_after_its_work() {
    let mut polls = 0;
    for seed in 0..SEEDS {
        let stream = Stream::emulated(0, seed);
        let reader = stream.fork().unwrap();
        let buffer = stream.upload(&[5u8]).unwrap();
        let event = stream.record().unwrap();
        while !event.has_happened() {
            polls += 1;
            assert!(polls < 10_000);
        }
        assert_eq!(reader.download::<u8>(&buffer).unwrap(), [5]);
    }
    assert!(polls > 0);
}

#[test]
fn waiting_for_the_device_runs_all_its_streams() {
    for seed in 0..SEEDS {
        // A device of its own, so that the work of other tests stays late.
        let stream = Stream::emulated(2, seed);
        let buffer = stream.fork().unwrap().upload(&[5u8]).unwrap();
        stream.wait_for_device().unwrap();
        assert_eq!(stream.download::<u8>(&buffer).unwrap(), [5]);
    }
}

#[test]
fn a_seed_fixes_the_order() {
    let polls_for_each_event = |seed| {
        let stream = Stream::emulated(0, seed).fork().unwrap();
        let polls = |_| {
            let event = stream.record().unwrap();
            (0..).take_while(|_| !event.has_happened()).count()
        };
        (0..20).map(polls).collect::<Vec<_>>()
    };
    let orders: Vec<_> = (0..SEEDS).map(polls_for_each_event).collect();
    assert_eq!(orders, (0..SEEDS).map(polls_for_each_event).collect::<Vec<_>>());
    assert!(orders.iter().any(|order| *order != orders[0]));
}

#[test]
fn many_threads_share_a_stream() {
    for seed in 0..8 {
        let stream = &Stream::emulated(0, seed);
        std::thread::scope(|scope| {
            for thread in 0..4u32 {
                scope.spawn(move || {
                    for round in 0..10 {
                        let total = queue_sum(stream, &stream.upload(&[thread, round]).unwrap());
                        assert_eq!(stream.download::<u64>(&total).unwrap(), [u64::from(thread + round)]);
                    }
                });
            }
        });
    }
}

#[test]
fn free_memory_counts_allocations_and_the_limit() {
    // A device of its own, so that no other test takes from it.
    let stream = Stream::emulated(3, 0);
    let limited = stream.limited(4096);
    let buffer = limited.allocate(1024).unwrap();
    assert_eq!(stream.free_memory().unwrap(), stream.total_memory() - 1024);
    assert_eq!(limited.free_memory().unwrap(), 3072);
    drop(buffer);
    stream.wait().unwrap();
    assert_eq!(stream.free_memory().unwrap(), stream.total_memory());
    assert_eq!(limited.free_memory().unwrap(), 4096);
}
