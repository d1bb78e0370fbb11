// From spans to the offsets and bytes of string columns.
//
// A block takes a tile of values. Each thread then makes whole words of the tile's output, so stores coalesce and the
// work is even however the lengths vary. Several blocks share each tile of a column of long values.

// `starts` are the values' offsets in the tile, and `sources` their positions. Gives bytes `at` to `end`, at most 8, of
// which the first is in `value`.
INLINE u64 collect_bytes(const Context& context, const u32* starts, const u32* sources, u32 value, u32 at, u32 end) {
  u64 bytes = 0;
  for (u32 shift = 0;;) {
    u32 count = smaller(end, starts[value + 1]) - at;
    bytes |= load_bytes(bytes_of(context, {sources[value] + (at - starts[value]), count}), count) << shift;
    at += count;
    shift += count * 8;
    if (at == end) return bytes;
    if (starts[++value + 1] == at) value = last_at_most(starts, TILE, at);
  }
}

KERNEL(copy_strings, TILE, 1024, Context, StringJob) {
  __shared__ u32 starts[TILE + 1], sources[TILE];
  u32 tile = block >> job.share_bits, share = block - (tile << job.share_bits);
  u32 index = tile * TILE + threadIdx.x, base = u32(job.tile_starts[tile]), total;
  Span span = index < job.count ? job.spans[index] : Span{};
  u32 start = block_sum_before<TILE>(span.length, total);
  if (share == 0 && index < job.count) job.offsets[index] = base + start;
  if (share == 0 && index == job.count - 1) job.offsets[job.count] = base + total;
  starts[threadIdx.x] = start;
  sources[threadIdx.x] = span.start;
  if (threadIdx.x == 0) starts[TILE] = total;
  __syncthreads();

  u32 value = 0, stride = TILE << job.share_bits;
  for (u32 word = base / 8 + share * TILE + threadIdx.x; total && word * 8 < base + total; word += stride) {
    u32 from = larger(word * 8, base), to = smaller(word * 8 + 8, base + total);
    if (starts[value + 1] <= from - base) value = last_at_most(starts, TILE, from - base);
    u64 bytes = collect_bytes(common, starts, sources, value, from - base, to - base);
    // The words at the tile's ends are shared with its neighbours.
    if (to - from == 8) global(job.bytes)[word] = bytes;
    else
      for (; from < to; from++, bytes >>= 8) ((u8*)job.bytes)[from] = u8(bytes);
  }
}
