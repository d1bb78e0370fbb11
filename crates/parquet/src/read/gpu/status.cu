// A batch's status, and the kernels that only check.
//
// A kernel relies on what those before it checked, so each starts by looking for a fault.

// The tile, fragment or segment of this warp.
INLINE u32 warp_in_job(u32 block) { return block * WARPS + threadIdx.x / WARP; }

INLINE bool is_damaged(const Status& status) { return any_lane(*(volatile u32*)status.fault != 0); }

INLINE void report(const Status& status, u32 column, u32 cause) {
  atomicCAS(status.fault, 0u, column << CAUSE_BITS | cause);
}

KERNEL(verify_checksums, THREADS, 1024, Status, VerifyJob) {
  u32 page = block * THREADS + threadIdx.x;
  if (page < job.count && job.remainders[page].bits) report(common, job.remainders[page].column, BAD_CHECKSUM);
}

// One warp takes all sums of a page.
KERNEL(total_sums, THREADS, 1024, Status, TotalJob) {
  if (warp_in_job(block) > 0 || is_damaged(common)) return;
  u64 total = 0;
  for (u32 base = 0; base < job.count; base += WARP) {
    u32 at = base + lane();
    u64 own = at < job.count ? job.sums[at] : 0, running = total + warp_running_sum(own);
    if (at < job.count) job.sums[at] = running - own;
    total = from_lane(running, WARP - 1);
  }
  if (job.expected != ~0ull && total != job.expected) report(common, job.column, BAD_COUNTS);
}

// Zeros are valid arrays, so kernels that were queued behind a damaged batch stay in bounds.
KERNEL(clear_if_damaged, THREADS, 1024, Status, ClearJob) {
  if (!is_damaged(common)) return;
  for (u64 word = block * THREADS + threadIdx.x; word < job.count; word += CLEARING_BLOCKS * THREADS)
    job.words[word] = 0;
}
