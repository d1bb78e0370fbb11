//! Host memory in huge pages, where the system has them. Pinning costs by the page.

use std::ptr::null_mut;

const HUGE_PAGE_BYTES: usize = 2 << 20;
const SMALL_PAGE_BYTES: usize = 4 << 10;

/// Zeros, which are unmapped when this is dropped.
pub(super) struct HugePages {
    mapping: *mut u8,
    mapped_bytes: usize,
}

impl HugePages {
    pub fn new(bytes: usize) -> Option<Self> {
        let mapped_bytes = bytes.checked_next_multiple_of(HUGE_PAGE_BYTES)?.checked_add(HUGE_PAGE_BYTES)?;
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping replaces nothing.
        let mapping = unsafe { libc::mmap(null_mut(), mapped_bytes, access, kind, -1, 0) };
        if mapping == libc::MAP_FAILED {
            return None;
        }
        let pages = Self { mapping: mapping.cast(), mapped_bytes };
        #[cfg(target_os = "linux")]
        // SAFETY: the range is the mapping, and the advice does not change its contents.
        unsafe {
            libc::madvise(mapping, mapped_bytes, libc::MADV_HUGEPAGE)
        };
        // Each thread faults in its own pages here, where the driver would do it under a lock.
        for at in (0..bytes).step_by(SMALL_PAGE_BYTES) {
            // SAFETY: the mapping has `bytes` after the start.
            unsafe { pages.start().add(at).write_volatile(0) };
        }
        Some(pages)
    }

    pub fn start(&self) -> *mut u8 {
        self.mapping.map_addr(|address| address.next_multiple_of(HUGE_PAGE_BYTES))
    }

    /// Gives the start, and leaves the memory mapped for good.
    pub fn keep(self) -> *mut u8 {
        std::mem::ManuallyDrop::new(self).start()
    }
}

impl Drop for HugePages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and only `keep` lets a pointer into it outlive this value.
        unsafe { libc::munmap(self.mapping.cast(), self.mapped_bytes) };
    }
}
