// Unpacks the sections of all pages at once: levels, dictionary keys, deltas, and the places of plain strings.
//
// The index says where each tile starts, so tiles do not wait for each other. Each must fill its bytes exactly.

// The bytes of a tile. Taking too many leaves it overrun for good.
struct Tile {
  const u8* page;
  u32 at, end;

  INLINE bool is_overrun() const { return at > end; }

  INLINE const u8* take(u64 count) {
    const u8* start = page + at;
    at = smaller(at + count, end + 1ull);
    return start;
  }

  // From 0 to 8 bytes.
  INLINE u64 number(u32 bytes) {
    const u8* start = take(bytes);
    return bytes == 0 || is_overrun() ? 0 : load_bytes(start, bytes);
  }

  INLINE u64 varint() {
    u64 value = 0;
    for (u32 shift = 0; shift < 70; shift += 7) {
      const u8* byte = take(1);
      if (is_overrun()) break;
      value |= u64(*byte & 0x7f) << shift;
      if (*byte < 0x80) return value;
    }
    at = end + 1;
    return 0;
  }

  INLINE u64 zigzag() {
    u64 value = varint();
    return value >> 1 ^ (0 - value % 2);
  }
};

// The value at `index` among those packed to `width` bits.
INLINE u64 packed_at(const u8* bytes, u32 index, u32 width) {
  if (width == 0) return 0;
  u32 skipped = index * width % 8, count = (skipped + width + 7) / 8;
  bytes += index * width / 8;
  u64 value = load_bytes(bytes, smaller(count, 8u)) >> skipped;
  if (count > 8) value |= u64(bytes[8]) << (64 - skipped);
  return value & ~0ull >> (64 - width);
}

// A run of the RLE and bit-packed encoding: `count` packed values, or else one value repeated.
struct Run {
  const u8* packed;
  u32 value, count;
};

// One lane takes eight levels. Returns this lane's largest.
INLINE u32 put_levels(const Run& run, u32 width, u64* out) {
  u32 largest = run.value;
  for (u32 group = lane(); group * 8 < run.count; group += WARP) {
    u64 levels = u8(run.value) * 0x0101010101010101ull,
        bits = run.packed ? load_bytes(run.packed + group * width, width) : 0;
    for (u32 at = 0; at < 8; at++) {
      u32 level = bits >> at * width & ~(~0ull << width);
      levels |= u64(level) << at * 8;
      if (group * 8 + at < run.count) largest = larger(largest, level);
    }
    out[group] = levels;
  }
  return largest;
}

// Returns this lane's largest key.
INLINE u32 put_keys(const Run& run, u32 width, u32* out) {
  u32 largest = 0;
#pragma unroll 4
  for (u32 at = lane(); at < run.count; at += WARP) {
    u32 key = run.packed ? packed_at(run.packed, at, width) : run.value;
    out[at] = key;
    largest = larger(largest, key);
  }
  return largest;
}

INLINE bool unpack_runs(const UnpackJob& job, u32 number, Tile& tile) {
  u32 size = TILE_UNITS * (job.width >= WIDE_KEYS ? 8 : 32), done = number * size,
      end = smaller(done + size, job.count), largest = 0;
  if (job.kind == LEVELS && job.width == 0) return false;
  if (number == 0 && job.kind == LEVELS && tile.number(4) != job.bounds[job.tiles] - job.bounds[0] - 4) return false;
  if (number == 0 && job.kind == KEYS && tile.number(1) != job.width) return false;
  while (done < end) {
    u64 header = tile.varint(), length = header / 2;
    if (length == 0 || length > size || done % 8) return false;
    Run run = header % 2 ? Run{tile.take(length * job.width), 0, u32(length * 8)}
                         : Run{nullptr, u32(tile.number((job.width + 7) / 8)), u32(length)};
    if (tile.is_overrun() || run.count > end - done + (run.packed ? 7 : 0)) return false;
    run.count = smaller(run.count, end - done);
    if (job.kind == LEVELS) largest = larger(largest, put_levels(run, job.width, (u64*)(global(job.out) + done)));
    else largest = larger(largest, put_keys(run, job.width, (u32*)global(job.out) + done));
    done += run.count;
  }
  return largest < job.limit;
}

// One lane takes one value of a miniblock, and the delta that leads to the next value.
INLINE bool unpack_deltas(const UnpackJob& job, u32 number, Tile& tile) {
  constexpr u32 MINIBLOCKS = DELTA_BLOCK / MINIBLOCK;
  if (number == 0 && (tile.varint() != DELTA_BLOCK || tile.varint() != MINIBLOCKS || tile.varint() != job.count))
    return false;
  u64 sum = number == 0 ? tile.zigzag() : 0, least = 0;
  u32 first = number * DELTA_TILE, end = smaller(first + DELTA_TILE, job.count), widths = 0;
  for (u32 base = first; base < end; base += MINIBLOCK, widths >>= 8) {
    if (base % DELTA_BLOCK == 0 && base + 1 < job.count) {
      least = tile.zigzag();
      widths = tile.number(MINIBLOCKS);
    }
    u32 width = base + 1 < job.count ? u8(widths) : 0;
    const u8* packed = tile.take(width * MINIBLOCK / 8);
    if (tile.is_overrun() || width > 64) return false;
    u64 delta = least + packed_at(packed, lane(), width), running = sum + warp_running_sum(delta);
    if (base + lane() < end) ((u64*)global(job.out))[base + lane()] = running - delta;
    sum = from_lane(running, WARP - 1);
  }
  if (lane() == 0) job.tile_sums[number] = sum;
  return true;
}

INLINE bool find_strings(const UnpackJob& job, u32 number, Tile& tile) {
  u32 first = number * STRING_TILE, end = smaller(first + STRING_TILE, job.count);
  for (u32 index = first; index < end; index++) {
    u32 length = tile.number(4);
    ((Span*)global(job.out))[index] = {tile.at, length};
    tile.take(length);
  }
  return true;
}

// Each string's length leads to the next, so a tile of strings takes one lane. Any other takes a warp.
KERNEL(unpack_tiles, THREADS, 1536, Status, UnpackJob) {
  u32 number = job.kind == STRINGS ? block * THREADS + threadIdx.x : warp_in_job(block);
  if (is_damaged(common) || number >= job.tiles) return;
  Tile tile{global(job.page), job.bounds[number], job.bounds[number + 1]};
  bool is_whole = job.kind == STRINGS  ? find_strings(job, number, tile)
                  : job.kind == DELTAS ? unpack_deltas(job, number, tile)
                                       : unpack_runs(job, number, tile);
  if (!is_whole || tile.at != tile.end) report(common, job.column, BAD_ENCODING);
}
