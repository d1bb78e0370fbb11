// One block finds what one list or string column gains from one checkpoint to the next.

KERNEL(measure_growth, TILE, 2048, u64, GrowthJob) {
  u32 start = block ? job.ends[block - 1] : 0, end = job.ends[block];
  u64 sum = 0, total;
#pragma unroll 4
  for (u32 at = start + threadIdx.x; at < end; at += TILE)
    sum += job.entries ? global(job.entries)[at].index != NONE : global(job.lengths)[at];
  block_sum_before<TILE>(sum, total);
  if (threadIdx.x == 0) job.growth[block] = total;
}
