//! Device memory.

use std::any::Any;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use crate::{Result, Stream};

/// A shared range of device memory.
#[derive(Clone, Debug)]
pub struct DeviceBuffer {
    owner: Arc<dyn Any + Send + Sync>,
    address: u64,
    len: usize,
    is_aliased: bool,
}

impl DeviceBuffer {
    /// Wraps memory that `owner` keeps alive.
    ///
    /// # Safety
    /// The range must be device memory that stays allocated until `owner` is dropped. Buffers that share one `Arc` must lie
    /// in one allocation, since the bytes between them may be copied with them.
    pub unsafe fn from_raw(address: u64, len: usize, owner: Arc<dyn Any + Send + Sync>) -> Self {
        Self { owner, address, len, is_aliased: false }
    }

    /// Marks the same bytes as standing for several buffers, so that a write to one would change the others.
    pub fn aliased(self) -> Self {
        Self { is_aliased: true, ..self }
    }

    /// Whether this, or the buffer that it is a slice of, is [`aliased`](Self::aliased).
    pub fn is_aliased(&self) -> bool {
        self.is_aliased
    }

    /// The device address of the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes in `range`, which must lie inside the buffer.
    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len, "{range:?} is outside {} bytes", self.len);
        Self { address: self.address + range.start as u64, len: range.len(), ..self.clone() }
    }

    /// The address, as a kernel's pointer.
    pub fn ptr<T>(&self) -> Ptr<T> {
        Ptr::at(self.address)
    }

    /// Equal for the slices of one allocation.
    pub(crate) fn allocation(&self) -> usize {
        Arc::as_ptr(&self.owner).cast::<()>() as usize
    }

    /// The smallest buffer that holds both, which must be slices of one allocation.
    pub(crate) fn cover(&self, other: &Self) -> Self {
        assert_eq!(self.allocation(), other.allocation());
        let address = self.address.min(other.address);
        let end = (self.address + self.len as u64).max(other.address + other.len as u64);
        Self { address, len: (end - address) as usize, ..self.clone() }
    }
}

/// One allocation that is handed out in aligned pieces.
pub struct Slab {
    buffer: DeviceBuffer,
    used: usize,
}

impl Slab {
    /// The bytes that pieces of these sizes need.
    pub fn room(sizes: impl IntoIterator<Item = usize>) -> usize {
        sizes.into_iter().map(|bytes| bytes.next_multiple_of(64)).sum()
    }

    /// Allocates a slab, and adds it to `held` so that pointers into it stay valid.
    pub fn new(stream: &Stream, room: usize, zeroed: bool, held: &mut Vec<DeviceBuffer>) -> Result<Self> {
        let buffer = if zeroed { stream.zeroed(room)? } else { stream.allocate(room)? };
        held.push(buffer.clone());
        Ok(Self { buffer, used: 0 })
    }

    /// Hands out the pieces of `buffer`, which must be aligned as an allocation is.
    pub fn over(buffer: DeviceBuffer) -> Self {
        Self { buffer, used: 0 }
    }

    /// All that has not been handed out.
    pub fn rest(self) -> DeviceBuffer {
        self.buffer.slice(self.used..self.buffer.len())
    }

    /// The next piece, which must fit.
    pub fn take(&mut self, bytes: usize) -> DeviceBuffer {
        let start = self.advance(bytes);
        self.buffer.slice(start..start + bytes)
    }

    /// The next piece, which must fit, as a pointer to `count` values.
    pub fn take_array<T>(&mut self, count: usize) -> Ptr<T> {
        let start = self.advance(count.saturating_mul(size_of::<T>()));
        self.buffer.ptr::<u8>().offset(start).cast()
    }

    /// Gives where the next piece starts, and moves past it.
    fn advance(&mut self, bytes: usize) -> usize {
        let start = self.used;
        assert!(start.saturating_add(bytes) <= self.buffer.len(), "{bytes} more bytes do not fit the slab");
        self.used += Self::room([bytes]);
        start
    }
}

/// A device address in a kernel's arguments. The host never follows it.
#[derive(Debug)]
#[repr(transparent)]
pub struct Ptr<T>(u64, PhantomData<fn() -> T>);

impl<T> Ptr<T> {
    /// The null pointer.
    pub const NULL: Self = Self::at(0);

    /// A pointer to `address`.
    pub const fn at(address: u64) -> Self {
        Self(address, PhantomData)
    }

    /// The pointer `count` elements further on.
    pub fn offset(self, count: usize) -> Self {
        Self::at(self.0 + (count * size_of::<T>()) as u64)
    }

    /// The same address, holding another type.
    pub fn cast<U>(self) -> Ptr<U> {
        Ptr::at(self.0)
    }
}

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Default for Ptr<T> {
    fn default() -> Self {
        Self::NULL
    }
}

// SAFETY: a `Ptr` is a transparent `u64`, for which zero is valid.
unsafe impl<T> Zeroable for Ptr<T> {}
// SAFETY: a `Ptr` is a transparent `u64`, with no padding and no invalid bit pattern.
unsafe impl<T: 'static> Pod for Ptr<T> {}
