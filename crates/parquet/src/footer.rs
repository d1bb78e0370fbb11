//! One correction to the footer that the `parquet` crate writes.
//!
//! It declares floats to be in IEEE 754 total order, with no way to choose. Readers that do not know that order, such as
//! pyarrow 27, then ignore their statistics. Our bounds follow the older type-defined order, so the footer is made to say so.

use std::io::{Result, Write};

/// A `ColumnOrder` in Thrift's compact protocol: the union's field, which is an empty struct, and two ends.
const TYPE_ORDER: [u8; 3] = [0x1c, 0, 0];
const TOTAL_ORDER: [u8; 3] = [0x2c, 0, 0];
/// The list of orders is the footer's last field. Its end, its length and the magic number follow.
const AFTER_ORDERS: usize = 1 + 4 + 4;

/// Passes bytes on, until it is told to hold the rest back.
pub struct Sink<W> {
    inner: W,
    held: Option<Vec<u8>>,
}

impl<W: Write> Sink<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, held: None }
    }

    pub fn hold_back(&mut self) {
        self.held = Some(Vec::new());
    }

    /// Writes the end of the file. `is_native` says, for each leaf, whether its statistics are ours.
    pub fn finish(mut self, is_native: &[bool]) -> Result<W> {
        let mut tail = self.held.unwrap_or_default();
        let end = tail.len().saturating_sub(AFTER_ORDERS);
        let orders = tail[end.saturating_sub(3 * is_native.len())..end].as_chunks_mut().0;
        // Should the footer ever end otherwise, it is left as it is, and is still valid.
        if orders.iter().all(|order| [TYPE_ORDER, TOTAL_ORDER].contains(order)) {
            orders.iter_mut().zip(is_native).filter(|leaf| *leaf.1).for_each(|(order, _)| *order = TYPE_ORDER);
        }
        self.inner.write_all(&tail)?;
        self.inner.flush()?;
        Ok(self.inner)
    }
}

impl<W: Write> Write for Sink<W> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        match &mut self.held {
            Some(held) => held.write(bytes),
            None => self.inner.write(bytes),
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.inner.flush()
    }
}
