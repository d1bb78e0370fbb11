//! Puts what lanes finish in any order back into the order of the input.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use crate::{Position, Result, lock};

/// Gives items to a consumer in order, one at a time, on whichever lane brings the one that was missing.
pub struct InOrder<T, C>(Mutex<Waiting<T, C>>);

struct Waiting<T, C> {
    next: Position,
    /// By their starts, each with its end.
    items: BTreeMap<Position, (Position, T)>,
    /// `None` while a lane uses it, and after it has failed.
    consumer: Option<C>,
}

impl<T, C> InOrder<T, C> {
    /// The first item must start at `start`, and each other where one ends.
    pub fn new(start: Position, consumer: C) -> Self {
        Self(Mutex::new(Waiting { next: start, items: BTreeMap::new(), consumer: Some(consumer) }))
    }

    /// Adds an item, and consumes all whose turn has come, unless another lane is doing so. This never waits.
    pub fn put(&self, span: Range<Position>, item: T, mut consume: impl FnMut(&mut C, T) -> Result<()>) -> Result<()> {
        let mut waiting = lock(&self.0);
        waiting.items.insert(span.start, (span.end, item));
        let Some(mut consumer) = waiting.consumer.take() else { return Ok(()) };
        loop {
            let next = waiting.next;
            let Some((end, item)) = waiting.items.remove(&next) else {
                waiting.consumer = Some(consumer);
                return Ok(());
            };
            waiting.next = end;
            drop(waiting);
            consume(&mut consumer, item)?;
            waiting = lock(&self.0);
        }
    }
}
