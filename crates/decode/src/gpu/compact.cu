// Removes bad rows and dropped map entries, with everything below them, from finished vectors.

// Marks the items of removed messages. One thread takes one word of the messages' bitmap.
KERNEL(spread_removal, TILE, 1024, u64, SpreadJob) {
  u32 word = block * TILE + threadIdx.x;
  for (u32 owners = word < job.words ? job.owners[word] : 0; owners; owners &= owners - 1) {
    u32 owner = word * 32 + __ffs(owners) - 1;
    for (u32 item = job.offsets[owner], end = job.offsets[owner + 1]; item < end;) {
      u32 count = smaller(end - item, 32 - item % 32);
      atomicOr(&job.items[item / 32], ~0u >> (32 - count) << item % 32);
      item += count;
    }
  }
}

KERNEL(rank_removal, TILE, 1024, u64, RankJob) {
  u32 word = block * TILE + threadIdx.x, tile_total;
  u32 before = block_sum_before<TILE, u32>(word < job.words ? __popc(job.removal.bitmap[word]) : 0, tile_total);
  if (word < job.words) job.removal.before[word] = u32(job.tile_starts[block]) + before;
}

// Where the first item from `index` on that stays will be.
INLINE u32 new_index(const Removal& removal, u32 index) {
  if (!removal.before) return index;
  return index - removal.before[index / 32] - __popc(removal.bitmap[index / 32] & ~(~0u << index % 32));
}

INLINE void compact_word(const CompactJob& job, u32 word) {
  u32 removed = job.removal.bitmap[word];
  u32 bits = ((const u32*)job.from)[word] & ~removed & ~0u >> (32 - smaller(job.count - word * 32, 32u));
  while (job.removal.before && removed) {
    u32 highest = 31 - __clz(removed), below = (1u << highest) - 1;
    bits = (bits & below) | (bits >> 1 & ~below);
    removed &= below;
  }
  u32 first = new_index(job.removal, word * 32);
  u64 shifted = u64(bits) << first % 32;
  if (u32(shifted)) atomicOr((u32*)job.to + first / 32, u32(shifted));
  if (shifted >> 32) atomicOr((u32*)job.to + first / 32 + 1, u32(shifted >> 32));
}

template <typename T>
INLINE void compact_values(const CompactJob& job, u32 first) {
#pragma unroll
  for (u32 step = 0; step < COMPACT_ITEMS; step += TILE) {
    u32 index = first + step;
    if (index < job.count && !bit_at(job.removal.bitmap, index))
      ((T*)job.to)[new_index(job.removal, index)] = ((const T*)job.from)[index];
  }
}

struct Wide {
  u64 low, high;
};

// The output starts as zeros, which is what a row that stays as a null must hold.
KERNEL(compact, TILE, 1024, u64, CompactJob) {
  u32 first = block * COMPACT_ITEMS + threadIdx.x;
  if (job.width == 32) return compact_values<u32>(job, first);
  if (job.width == 64) return compact_values<u64>(job, first);
  if (job.width == 128) return compact_values<Wide>(job, first);
  for (u32 index = first; index < first + COMPACT_ITEMS; index += TILE) {
    if (job.width == 1 && index < (job.count + 31) / 32) compact_word(job, index);
    if (job.width == OFFSETS_WIDTH && index <= job.count && !(job.removal.before && bit_at(job.removal.bitmap, index)))
      ((u32*)job.to)[new_index(job.removal, index)] = new_index(job.item_removal, ((const u32*)job.from)[index]);
  }
}
