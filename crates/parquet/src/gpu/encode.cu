// Encodes the sections of all pages: levels, and values in each encoding. cpu/packing.rs writes the same bytes.
//
// A block takes one tile of one section. The kernel runs twice: first to measure each tile, then to write it in place.

constexpr u32 STAGED_BYTES = TILE_VALUES * 8 + TILE_VALUES / DELTA_BLOCK * 16;

// Appends `groups` groups of eight values, each from `get(index)`.
template <typename Get>
INLINE void pack(u8* out, u32 groups, u32 width, Get get) {
  u64 pending = 0;
  u32 bits = 0;
  for (u32 index = 0; index < groups * 8; index++) {
    u64 value = get(index);
    pending |= value << bits;
    if (bits + width >= 64) {
      out = put_bytes(out, pending, 8);
      pending = bits ? value >> (64 - bits) : 0;
    }
    bits = (bits + width) % 64;
  }
  put_bytes(out, pending, bits / 8);
}

// A level, or a key by first appearance.
INLINE u32 symbol_at(const EncodeJob& job, u32 index) {
  return job.kind == LEVELS ? job.symbols[index] : ((const u32*)job.symbols)[index];
}

// One thread takes one unit. Consecutive units of one value make an RLE run, and the others make bit-packed runs.
INLINE u32 encode_hybrid(const EncodeJob& job, u32 tile, u8* out) {
  __shared__ u32 only_values[TILE_UNITS], run_starts[TILE_UNITS / WARP];
  u32 unit = job.width >= WIDE_KEYS ? 8 : 32, tile_start = tile * TILE_UNITS * unit;
  u32 tile_count = smaller(job.count - tile_start, TILE_UNITS * unit), first = tile_start + threadIdx.x * unit;
  u32 count = smaller(tile_count - smaller(threadIdx.x * unit, tile_count), unit), differing = 0;
  u32 first_value = count ? symbol_at(job, first) : 0;
#pragma unroll 8
  for (u32 at = 0; at < count; at++) differing |= symbol_at(job, first + at) ^ first_value;
  only_values[threadIdx.x] = differing ? NONE : first_value;
  __syncthreads();
  bool starts_run = count && (threadIdx.x == 0 || only_values[threadIdx.x - 1] != only_values[threadIdx.x]);
  u32 starts = ballot(starts_run), warp = threadIdx.x / WARP;
  if (lane() == 0) run_starts[warp] = starts;
  __syncthreads();
  for (starts &= ~(lanes_below() | lane_bit()); !starts && ++warp < TILE_UNITS / WARP;) starts = run_starts[warp];
  u32 run = smaller(starts ? (warp * WARP + lowest_lane(starts)) * unit : NONE, tile_count) - threadIdx.x * unit;

  u32 header = differing ? (run + 7) / 8 * 2 + 1 : run * 2, groups = (count + 7) / 8, total;
  u32 body = differing ? groups * job.width : starts_run ? (job.width + 7) / 8 : 0;
  u32 start = block_sum_before<TILE>(body + (starts_run ? varint_size(header) : 0), total);
  if (!out) return total;
  out = starts_run ? put_varint(out + start, header) : out + start;
  auto renumbered = [&](u32 symbol) { return job.order ? job.order[symbol] : symbol; };
  if (differing)
    pack(out, groups, job.width, [&](u32 at) { return at < count ? renumbered(symbol_at(job, first + at)) : 0; });
  else if (starts_run) put_bytes(out, renumbered(first_value), body);
  return total;
}

// One thread takes eight deltas, four threads a miniblock, and sixteen a block.
INLINE u32 encode_deltas(const EncodeJob& job, u32 tile, u8* out) {
  constexpr u32 MINIBLOCK_THREADS = MINIBLOCK / 8, BLOCK_THREADS = DELTA_BLOCK / 8,
                MINIBLOCKS = DELTA_BLOCK / MINIBLOCK;
  u32 first = 1 + tile * TILE_VALUES + threadIdx.x * 8, count = smaller(job.count - smaller(first, job.count), 8u);
  auto delta = [&](u32 at) { return delta_at(job.values.bits, first + at, job.width == 32); };
  i64 least = LARGEST_DELTA;
  for (u32 at = 0; at < count; at++) least = smaller(least, delta(at));
  least = warp_combine(least, Smaller(), BLOCK_THREADS);
  auto excess = [&](u32 at) { return at < count ? u64(delta(at)) - least : 0; };
  u64 bits = 0, zigzag = u64(least) << 1 ^ least >> 63;
  for (u32 at = 0; at < count; at++) bits |= excess(at);
  u32 width = bit_width(warp_combine(bits, Either(), MINIBLOCK_THREADS));
  u32 widths = warp_combine(width << threadIdx.x % BLOCK_THREADS / MINIBLOCK_THREADS * 8, Either(), BLOCK_THREADS);

  bool starts_block = count && threadIdx.x % BLOCK_THREADS == 0;
  u32 total, start = block_sum_before<TILE>(width + (starts_block ? varint_size(zigzag) + MINIBLOCKS : 0), total);
  if (out)
    pack(starts_block ? put_bytes(put_varint(out + start, zigzag), widths, MINIBLOCKS) : out + start, 1, width, excess);
  return total;
}

// In a dictionary's page, `order` names the value of each entry.
INLINE Value plain_value(const EncodeJob& job, u32 index) {
  return value_at(job.values, job.order ? job.order[index] : index);
}

INLINE u32 encode_numbers(const EncodeJob& job, u32 tile, u8* out) {
  u32 first = tile * TILE_VALUES, count = smaller(job.count - first, TILE_VALUES);
  if (job.width == 1) {
    u32 own = threadIdx.x * 8;
    if (out && own < count)
      pack(out + threadIdx.x, 1, 1, [&](u32 at) { return own + at < count ? job.values.bits[first + own + at] : 0; });
    return (count + 7) / 8;
  }
#pragma unroll 4
  for (u32 at = threadIdx.x; out && at < count; at += TILE) {
    if (job.width == 32) ((u32*)out)[at] = plain_value(job, first + at).bits;
    else ((u64*)out)[at] = plain_value(job, first + at).bits;
  }
  return count * (job.width / 8);
}

// One thread takes one string, and a warp shares a long one.
INLINE u64 encode_strings(const EncodeJob& job, u32 tile, u8* out) {
  constexpr u32 LONG_STRING = 96;
  u32 index = tile * TILE + threadIdx.x;
  Value value = index < job.count ? plain_value(job, index) : Value{};
  u64 total, start = block_sum_before<TILE, u64>(index < job.count ? 4 + value.length : 0, total);
  if (!out) return total;
  if (index < job.count) out = put_bytes(out + start, value.length, 4);
  for (u32 at = 0; value.length <= LONG_STRING && at < value.length; at += 8) {
    u32 count = smaller(value.length - at, 8u);
    put_bytes(out + at, load_bytes(value.bytes() + at, count), count);
  }
  for (u32 lanes = ballot(value.length > LONG_STRING); lanes; lanes &= lanes - 1) {
    u32 owner = lowest_lane(lanes);
    copy_together((u8*)from_lane(u64(out), owner), (const u8*)from_lane(value.bits, owner),
                  from_lane(value.length, owner), lane(), WARP);
  }
  return total;
}

KERNEL(encode_tiles, TILE, 1024, Pass, EncodeJob) {
  __shared__ u64 staged_words[STAGED_BYTES / 8];
  u64& size_or_start = common.tiles[job.first_tile + block];
  u8* out = common.pages ? common.pages + size_or_start : nullptr;
  // Tiles are made in shared memory, and copied out in words. Strings may be too large for that.
  u8* staged = out ? (u8*)staged_words : nullptr;
  u64 size = job.kind == STRINGS   ? encode_strings(job, block, out)
             : job.kind == NUMBERS ? encode_numbers(job, block, staged)
             : job.kind == DELTAS  ? encode_deltas(job, block, staged)
                                   : encode_hybrid(job, block, staged);
  if (!out) {
    if (threadIdx.x == 0) size_or_start = size;
    return;
  }
  __syncthreads();
  if (job.kind != STRINGS) copy_together(out, staged, size, threadIdx.x, TILE);
  if (block == 0 && threadIdx.x < job.prefix_size)
    (out - job.prefix_size)[threadIdx.x] = common.prefixes[job.prefix_at + threadIdx.x];
}
