//! State that a forked child must not take over.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering};

/// A static of which each process has its own, made on first use.
///
/// A forked child has none of its parent's other threads. So it can neither use their pools and connections nor wait
/// for a lock that one of them held. It leaves the parent's value alone, and does not even drop it.
pub struct PerProcess<T> {
    /// Null, or a value that is never freed, with the id of the process that made it.
    current: AtomicPtr<(u32, T)>,
    shares: PhantomData<T>,
}

impl<T: Default + Send + Sync> PerProcess<T> {
    /// One that has no value yet.
    #[allow(clippy::new_without_default, reason = "it is only ever a static")]
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), shares: PhantomData }
    }

    /// The value of this process.
    pub fn get(&'static self) -> &'static T {
        let process = std::process::id();
        loop {
            let current = self.current.load(Ordering::Acquire);
            // SAFETY: the pointer is null or comes from a box that is never freed, and only shared references are made.
            if let Some((owner, value)) = unsafe { current.as_ref() }
                && *owner == process
            {
                return value;
            }
            // If another thread is quicker, this one is never used.
            let own = Box::into_raw(Box::new((process, T::default())));
            let _ = self.current.compare_exchange(current, own, Ordering::AcqRel, Ordering::Acquire);
        }
    }
}
