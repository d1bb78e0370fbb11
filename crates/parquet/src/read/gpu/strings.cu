// Measures and copies the strings of data pages. One warp takes one tile.

INLINE Span string_at(const StringsJob& job, u32 index) {
  return index < job.count ? global(job.spans)[job.keys ? global(job.keys)[index] : index] : Span{};
}

// A page with no strings still has a tile.
INLINE bool has_tile(const StringsJob& job, u32 tile) { return tile == 0 || tile * STRING_TILE < job.count; }

KERNEL(measure_page_strings, THREADS, 2048, Status, StringsJob) {
  u32 tile = warp_in_job(block);
  if (!has_tile(job, tile) || is_damaged(common)) return;
  u64 bytes = 0;
#pragma unroll
  for (u32 step = 0; step < STRING_TILE; step += WARP)
    bytes += string_at(job, tile * STRING_TILE + step + lane()).length;
  bytes = warp_sum(bytes);
  if (lane() == 0) job.tile_sums[tile] = bytes;
}

// Where a tile's strings are in their page, and among the bytes of the page's strings.
struct Placement {
  u32 sources[STRING_TILE], positions[STRING_TILE + 1];
};

INLINE void place_strings(const StringsJob& job, u32 tile, Placement& placement) {
  u32 position = job.tile_sums[tile];
#pragma unroll
  for (u32 step = 0; step < STRING_TILE; step += WARP) {
    u32 own = step + lane(), index = tile * STRING_TILE + own;
    Span span = string_at(job, index);
    u32 end = position + warp_running_sum(span.length);
    placement.sources[own] = span.start;
    placement.positions[own] = end - span.length;
    if (index < job.count) global(job.positions)[index] = end - span.length;
    position = from_lane(end, WARP - 1);
  }
  if (lane() == 0) placement.positions[STRING_TILE] = position;
  if (lane() == 0 && (tile + 1) * STRING_TILE >= job.count) job.positions[job.count] = position;
  __syncwarp();
}

// From 1 to 8 bytes of the tile's strings, as if they were joined.
INLINE u64 joined_bytes(const u8* page, const Placement& placement, u32 position, u32 count) {
  u64 word = 0;
  for (u32 index = last_at_most(placement.positions, STRING_TILE, position), done = 0; done < count; index++) {
    u32 taken = smaller(placement.positions[index + 1] - position - done, count - done);
    if (taken)
      word |= load_bytes(page + placement.sources[index] + (position + done - placement.positions[index]), taken)
              << done * 8;
    done += taken;
  }
  return word;
}

constexpr u64 HIGH_BITS = 0x8080808080808080ull;

INLINE bool is_text(const u8* bytes, u32 length) {
  for (u32 at = 0; at < length;) {
    u32 count = smaller(length - at, 8u);
    u64 high = load_bytes(bytes + at, count) & HIGH_BITS;
    at += high ? __ffsll(high) / 8 - 1 : count;
    i32 size = high ? character_size(bytes, at, length, false) : 0;
    if (size < 0) return false;
    at += size;
  }
  return true;
}

// Each lane makes one aligned word of the output at a time, from as many strings as that takes.
KERNEL(copy_page_strings, THREADS, 2048, Status, StringsJob) {
  __shared__ Placement placements[WARPS];
  Placement& placement = placements[threadIdx.x / WARP];
  u32 tile = warp_in_job(block);
  if (!has_tile(job, tile) || is_damaged(common)) return;
  place_strings(job, tile, placement);

  auto in_batch = [&](u32 position) {
    return u32(smaller<i64>(larger<i64>(i64(position) + job.first_byte, 0), job.bytes));
  };
  u32 start = in_batch(placement.positions[0]), end = in_batch(placement.positions[STRING_TILE]);
  const u8* page = global(job.page);
  u64 seen = 0;
  for (u32 word = start / 8 + lane(); start < end && word * 8 < end; word += WARP) {
    u32 first = larger(word * 8, start), count = smaller(word * 8 + 8, end) - first;
    u64 bytes = joined_bytes(page, placement, first - job.first_byte, count);
    seen |= bytes;
    if (count == 8) ((u64*)global(job.out))[word] = bytes;
    for (u32 byte = 0; count < 8 && byte < count; byte++) job.out[first + byte] = bytes >> byte * 8;
  }

  if (!any_lane(job.is_text && seen & HIGH_BITS)) return;
  for (u32 own = lane(); own < STRING_TILE; own += WARP)
    if (!is_text(page + placement.sources[own], placement.positions[own + 1] - placement.positions[own]))
      report(common, job.column, BAD_TEXT);
}
