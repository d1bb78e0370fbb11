// The first two steps of a prefix sum over many columns: sum each tile, then scan each column's tile sums.
// The kernel that needs the offsets does the third step, within its own tile.

INLINE u32 item_at(const ScanJob& job, u32 index) {
  u32 word = job.items[u64(index) * job.stride];
  return job.count_bits ? __popc(word) : word;
}

// One warp sums one tile.
KERNEL(sum_tiles, TILE, 1024, u64, ScanJob) {
  u32 tile = block * (TILE / WARP) + threadIdx.x / WARP;
  u64 sum = 0;
#pragma unroll
  for (u32 step = 0; step < TILE; step += WARP) {
    u32 index = tile * TILE + step + lane();
    if (index < job.count) sum += item_at(job, index);
  }
  sum = warp_sum(sum);
  if (lane() == 0 && tile * TILE < job.count) job.tile_starts[tile] = sum;
}

// One block scans one column. Each thread takes a run of tiles, so the block synchronizes once.
KERNEL(scan_tiles, TILE, 1024, u64, ScanJob) {
  u32 tiles = (job.count + TILE - 1) / TILE;
  u32 run = (tiles + TILE - 1) / TILE;
  u32 first = smaller(threadIdx.x * run, tiles), last = smaller(first + run, tiles);
  u64* sums = job.tile_starts;
  u64 own = 0, total;
#pragma unroll 8
  for (u32 tile = first; tile < last; tile++) own += sums[tile];
  u64 start = block_sum_before<TILE>(own, total);
#pragma unroll 8
  for (u32 tile = first; tile < last; tile++) {
    u64 sum = sums[tile];
    sums[tile] = start;
    start += sum;
  }
  if (threadIdx.x == 0) *job.total = total;
}
