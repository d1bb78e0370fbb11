//! Rows for the caller's thread, in order and in whatever form the lanes have given them.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};

use protolane_pipeline::{Failure, Footprint, Hold, Lane, Position, Reservation, Sink, SinkWriter, SplitFacts, Table};

use crate::Result;
use crate::scan::{PATIENCE, Run};

/// Makes an item of a table, and says how much memory that takes.
type Convert<T> = Box<dyn Fn(Table) -> Result<(T, usize)> + Send + Sync>;

pub(crate) struct Item<T> {
    value: T,
    at: Position,
    _memory: Reservation,
}

/// An item that waits for the caller. Until it is taken, no job may go past the memory pool's limit.
type Sent<T> = (Item<T>, Hold);

pub(crate) struct ToCaller<T> {
    convert: Convert<T>,
    sender: Sender<Sent<T>>,
}

impl<T: Send + 'static> ToCaller<T> {
    /// `start` is given the sink, and must be its only owner: the items end when it is dropped.
    pub fn deliver(convert: Convert<T>, start: impl FnOnce(Arc<Self>) -> Result<Run>) -> Result<Delivery<T>> {
        let (sender, items) = channel();
        Ok(Delivery { run: start(Arc::new(Self { convert, sender }))?, items })
    }
}

impl<T: Send + 'static> Sink for ToCaller<T> {
    type Prepared = Item<T>;
    type Writer = CallerWriter<T>;

    fn starts_writer(&self, _: &SplitFacts) -> bool {
        false
    }

    fn writer(self: &Arc<Self>, _: &SplitFacts, _: &Lane) -> std::result::Result<CallerWriter<T>, Failure> {
        Ok(CallerWriter(self.sender.clone()))
    }

    fn prepare(
        &self,
        table: Table,
        at: Position,
        mut memory: Reservation,
        _: &Lane,
    ) -> std::result::Result<Item<T>, Failure> {
        let (value, bytes) = (self.convert)(table)?;
        memory.resize(Footprint::host(bytes));
        Ok(Item { value, at, _memory: memory })
    }
}

pub(crate) struct CallerWriter<T>(Sender<Sent<T>>);

impl<T: Send> SinkWriter<Item<T>> for CallerWriter<T> {
    fn write(&mut self, item: Item<T>, lane: &Lane) -> std::result::Result<(), Failure> {
        let hold = lane.spawner().hold(item.at);
        // This fails only when the caller has gone, which stops the run anyway.
        let _ = self.0.send((item, hold));
        Ok(())
    }

    fn finish(&mut self, _: Position, _: &Lane) -> std::result::Result<(), Failure> {
        Ok(())
    }
}

/// The items of a run. Dropping it stops the run.
pub(crate) struct Delivery<T> {
    pub run: Run,
    items: Receiver<Sent<T>>,
}

pub(crate) enum Polled<T> {
    Item(T),
    NotYet,
    End,
}

impl<T> Delivery<T> {
    /// Waits only for a moment. A failure comes after all the items before it.
    pub fn poll(&mut self) -> Result<Polled<T>> {
        self.run.watch()?;
        match self.items.recv_timeout(PATIENCE) {
            Ok((Item { value, _memory: memory, .. }, hold)) => {
                drop(memory);
                drop(hold);
                Ok(Polled::Item(value))
            }
            Err(RecvTimeoutError::Timeout) => Ok(Polled::NotYet),
            Err(RecvTimeoutError::Disconnected) => self.run.wait().map(|()| Polled::End),
        }
    }

    pub fn next(&mut self) -> Result<Option<T>> {
        loop {
            match self.poll()? {
                Polled::Item(item) => return Ok(Some(item)),
                Polled::NotYet => {}
                Polled::End => return Ok(None),
            }
        }
    }
}
