//! The memory of all emulated devices, and the host memory that they have pinned.
//!
//! Device memory is host memory here, so nothing but this record tells a good address from a bad one.

use std::alloc::{Layout, alloc, dealloc};
use std::collections::{BTreeMap, VecDeque};
use std::slice;
use std::sync::{Arc, Mutex};

use super::Fault;

/// The bytes on each side of a region that no work may write.
const GUARD: usize = 256;
/// What new memory, freed memory and guards hold.
pub(super) const POISON: u8 = 0xcd;
/// This much freed memory is kept from reuse, so that a late use of it is known for what it is.
const QUARANTINE_BYTES: usize = 32 << 20;

static DEVICE_MEMORY: Mutex<DeviceMemory> =
    Mutex::new(DeviceMemory { regions: BTreeMap::new(), quarantine: VecDeque::new(), quarantined_bytes: 0 });
/// The size of each piece of pinned memory, by its address. It is pinned for all devices.
static PINNED: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

struct DeviceMemory {
    regions: BTreeMap<u64, Arc<Region>>,
    /// The addresses of freed regions, oldest first.
    quarantine: VecDeque<u64>,
    quarantined_bytes: usize,
}

/// Allocating and freeing are work of a stream: each takes effect when its turn comes.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Promised,
    Usable,
    Freed,
}

/// One allocation. Work holds the regions that it touches, so a late use is a fault to report and not a crash.
pub(super) struct Region {
    device: usize,
    pub address: u64,
    bytes: usize,
    stage: Mutex<Stage>,
}

fn layout(bytes: usize) -> Layout {
    Layout::from_size_align(bytes + 2 * GUARD, 64).unwrap()
}

impl Region {
    /// Poisoned memory, which no work may use before [`Self::make_usable`].
    pub fn promise(device: usize, bytes: usize) -> Arc<Self> {
        // SAFETY: the layout is not empty, and the write stays inside it.
        let address = unsafe {
            let start = alloc(layout(bytes));
            assert!(!start.is_null());
            start.write_bytes(POISON, layout(bytes).size());
            start.add(GUARD) as u64
        };
        let region = Arc::new(Self { device, address, bytes, stage: Mutex::new(Stage::Promised) });
        DEVICE_MEMORY.lock().unwrap().regions.insert(address, region.clone());
        region
    }

    /// The region that holds the byte at `address`, whatever its device and its stage.
    pub fn at(address: u64) -> Option<Arc<Self>> {
        let memory = DEVICE_MEMORY.lock().unwrap();
        let (_, region) = memory.regions.range(..=address).next_back()?;
        (address - region.address < region.bytes as u64).then(|| region.clone())
    }

    /// The region of `device` that holds all these bytes, of which there must be some.
    pub fn holding(device: usize, address: u64, bytes: usize) -> Result<Arc<Self>, Fault> {
        let Some(region) = Self::at(address) else {
            return Err(format!("touches {address:#x}, which is not device memory"));
        };
        region.check_device(device)?;
        if bytes > region.bytes - (address - region.address) as usize {
            return Err(format!("passes the end of an allocation of {} bytes", region.bytes));
        }
        Ok(region)
    }

    pub fn check_device(&self, device: usize) -> Result<(), Fault> {
        if self.device != device {
            return Err(format!("touches the memory of gpu:{}", self.device));
        }
        Ok(())
    }

    pub fn check_usable(&self) -> Result<(), Fault> {
        let when = match *self.stage.lock().unwrap() {
            Stage::Usable => return Ok(()),
            Stage::Promised => "before another stream has allocated it",
            Stage::Freed => "after it was freed",
        };
        Err(format!("touches an allocation of {} bytes {when}", self.bytes))
    }

    pub fn check_guards(&self) -> Result<(), Fault> {
        for guard in [self.address - GUARD as u64, self.address + self.bytes as u64] {
            // SAFETY: the guards are part of the host allocation, which lives as long as this value.
            if unsafe { slice::from_raw_parts(guard as *const u8, GUARD) } != [POISON; GUARD] {
                return Err(format!("finds that a kernel wrote outside a buffer of {} bytes", self.bytes));
            }
        }
        Ok(())
    }

    pub fn make_usable(&self) {
        *self.stage.lock().unwrap() = Stage::Usable;
    }

    pub fn free(&self) {
        *self.stage.lock().unwrap() = Stage::Freed;
        // SAFETY: the bytes are part of the host allocation, which lives as long as this value.
        unsafe { (self.address as *mut u8).write_bytes(POISON, self.bytes) };

        let mut memory = DEVICE_MEMORY.lock().unwrap();
        // Room is made first, so that even a region larger than the quarantine stays for a while.
        while memory.quarantined_bytes > QUARANTINE_BYTES {
            let oldest = memory.quarantine.pop_front().unwrap();
            let oldest = memory.regions.remove(&oldest).unwrap();
            memory.quarantined_bytes -= layout(oldest.bytes).size();
        }
        memory.quarantine.push_back(self.address);
        memory.quarantined_bytes += layout(self.bytes).size();
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: `promise` made this allocation, with this layout.
        unsafe { dealloc((self.address as *mut u8).sub(GUARD), layout(self.bytes)) };
    }
}

/// The bytes that `device` has given out, and that no free has yet taken back.
pub(super) fn used_by(device: usize) -> usize {
    let mut used = 0;
    for region in DEVICE_MEMORY.lock().unwrap().regions.values() {
        if region.device == device && *region.stage.lock().unwrap() != Stage::Freed {
            used += region.bytes;
        }
    }
    used
}

/// Poisoned host memory that starts on a page, as the driver's does, and is never freed.
pub(super) fn pin(bytes: usize) -> *mut u8 {
    let layout = Layout::from_size_align(bytes.max(1), 4096).unwrap();
    // SAFETY: the layout is not empty, and the write stays inside it.
    let start = unsafe {
        let start = alloc(layout);
        assert!(!start.is_null());
        start.write_bytes(POISON, bytes);
        start
    };
    PINNED.lock().unwrap().insert(start as usize, bytes);
    start
}

/// Whether all these bytes lie in one piece of pinned memory.
pub(super) fn is_pinned(address: *const u8, bytes: usize) -> bool {
    let address = address as usize;
    match PINNED.lock().unwrap().range(..=address).next_back() {
        Some((start, size)) => address + bytes <= start + size,
        None => false,
    }
}
