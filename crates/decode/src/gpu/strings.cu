// From spans to the offsets and bytes of string columns.
//
// A warp takes a tile of values. Each lane then makes whole words of the tile's output, so stores coalesce and the work
// is even however the lengths vary. Several warps share each tile of a column of long values.

// The values of a tile that are not empty.
struct TileValues {
  // Where each starts in the column's bytes. The other places hold where the last ends.
  u32 starts[TILE + 1];
  // What to add to a place in the column's bytes, to get the position of that byte's source.
  u32 shifts[TILE];
};

// Fills in `values` and gives their count. The tile's first warp also writes its offsets. The whole warp must call
// this.
INLINE u32 list_values(const StringJob& job, u32 tile, bool writes_offsets, TileValues& values) {
  constexpr u32 STEPS = TILE / WARP;
  u32 first = tile * TILE + lane(), end = u32(job.tile_starts[tile]), count = 0;
  // These loads do not wait for each other.
  Span spans[STEPS];
#pragma unroll
  for (u32 step = 0; step < STEPS; step++)
    spans[step] = first + step * WARP < job.count ? global(job.spans)[first + step * WARP] : Span{};
  if (writes_offsets && first == 0) job.offsets[0] = 0;
#pragma unroll
  for (u32 step = 0; step < STEPS; step++) {
    u32 index = first + step * WARP, length = spans[step].length;
    u32 own_end = end + warp_running_sum(length), lanes = ballot(length != 0);
    if (writes_offsets && index < job.count) global(job.offsets)[index + 1] = own_end;
    if (length) {
      u32 value = count + __popc(lanes & lanes_below());
      values.starts[value] = own_end - length;
      values.shifts[value] = spans[step].start - (own_end - length);
    }
    count += __popc(lanes);
    end = from_lane(own_end, WARP - 1);
  }
  for (u32 value = count + lane(); value <= TILE; value += WARP) values.starts[value] = end;
  __syncwarp();
  return count;
}

// The value that has this byte of the column.
INLINE u32 value_at(const TileValues& values, u32 place) {
  u32 value = 0;
#pragma unroll
  for (u32 step = TILE / 2; step; step /= 2)
    if (values.starts[value + step] <= place) value += step;
  return value;
}

// Gives the column's bytes `from` to `to`, at most 8, of which the first is in `value`. Any after them are arbitrary.
INLINE u64 collect_bytes(const Context& context, const TileValues& values, u32 value, u32 from, u32 to) {
  u64 bytes = 0;
  for (u32 at = from; at < to; at = values.starts[++value]) {
    Reader source(context, {at + values.shifts[value], smaller(to, values.starts[value + 1]) - at});
    u32 filled_bits = (at - from) * 8;
    bytes = (bytes & ~(~0ull << filled_bits)) | source.peek(source.at) << filled_bits;
  }
  return bytes;
}

KERNEL(copy_strings, STRING_WARPS* WARP, 1536, Context, StringJob) {
  __shared__ TileValues all_values[STRING_WARPS];
  TileValues& values = all_values[threadIdx.x / WARP];
  u32 warp = block * STRING_WARPS + threadIdx.x / WARP;
  u32 tile = warp >> job.share_bits, share = warp - (tile << job.share_bits);
  if (tile * TILE >= job.count) return;
  u32 count = list_values(job, tile, share == 0, values);
  if (!count) return;

  u32 start = values.starts[0], end = values.starts[count], value = 0;
  for (u32 word = start / 8 + share * WARP + lane(); word * 8 < end; word += WARP << job.share_bits) {
    u32 from = larger(word * 8, start), to = smaller(word * 8 + 8, end);
    if (values.starts[value + 1] <= from) value = value_at(values, from);
    u64 bytes = collect_bytes(common, values, value, from, to);
    // The words at the tile's ends are shared with its neighbours.
    if (to - from == 8) global(job.bytes)[word] = bytes;
    else
      for (; from < to; from++, bytes >>= 8) ((u8*)job.bytes)[from] = u8(bytes);
  }
}
