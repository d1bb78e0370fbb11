// Marks the map entries whose key comes again in their map.
//
// One thread takes one entry. In a small map it compares with the later entries; a large map has a hash table.

constexpr u32 FEW_ENTRIES = 8;

struct Keys {
  const Context& context;
  const MapJob& job;

  INLINE u64 bits(u32 entry) const {
    if (job.store == STORE_BOOL) return bit_at((const u32*)job.keys, entry);
    return is_32_bits(job.store) ? ((const u32*)job.keys)[entry] : ((const u64*)job.keys)[entry];
  }

  INLINE bool are_equal(u32 first, u32 second) const {
    if (job.store != STORE_SPAN) return bits(first) == bits(second);
    Span left = ((const Span*)job.keys)[first], right = ((const Span*)job.keys)[second];
    return left.length == right.length &&
           are_equal_bytes(bytes_of(context, left), bytes_of(context, right), left.length);
  }

  INLINE u32 hash(u32 entry) const {
    if (job.store != STORE_SPAN) return mix(job.seed, bits(entry)) >> 32;
    Span key = ((const Span*)job.keys)[entry];
    return hash_bytes(job.seed, bytes_of(context, key), key.length) >> 32;
  }
};

// Each slot ends up with the last entry that has its key, plus one. Every entry that loses a slot is dropped.
INLINE void insert_entry(const Keys& keys, u32 entry, u32* slots, u32 slot_count) {
  for (u32 slot = u64(keys.hash(entry)) * slot_count >> 32;; slot = slot + 1 == slot_count ? 0 : slot + 1) {
    u32 holder = atomicCAS(&slots[slot], 0u, entry + 1);
    if (!holder) return;
    if (!keys.are_equal(entry, holder - 1)) continue;
    return drop_entry(keys.context, keys.job.space, smaller(atomicMax(&slots[slot], entry + 1) - 1, entry));
  }
}

// The message that owns `entry`, where the lanes' entries ascend. The whole warp must call this.
INLINE u32 find_owner(const Space& space, u32 entry) {
  // All lanes narrow the search for the warp's first entry, 32 ways at a time.
  u32 first = from_lane(entry, 0), low = 0, count = u32(space.parent_count);
  while (count > 1) {
    u32 step = (count + WARP - 1) / WARP, probe = lane() * step;
    u32 passed = (__popc(ballot(probe < count && space.offsets[low + probe] <= first)) - 1) * step;
    low += passed;
    count = smaller(step, count - passed);
  }
  u32 reach = 1, left = u32(space.parent_count) - low;
  while (reach < left && space.offsets[low + reach] <= entry) reach *= 2;
  return low + last_at_most(space.offsets + low, smaller(reach, left), entry);
}

KERNEL(drop_replaced_entries, TILE, 1024, Context, MapJob) {
  const Space space = *job.space;
  u32 entry = block * TILE + threadIdx.x;
  u32 owner = find_owner(space, smaller(entry, job.count - 1));
  // The walk has dropped the entries with an unlisted value, and those replace nothing. An entry that this kernel drops
  // meanwhile may be passed over too, since a still later one has its key.
  if (entry >= job.count || bit_at(space.dropped, entry)) return;
  u32 first = space.offsets[owner], end = space.offsets[owner + 1];
  Keys keys = {common, job};
  if (end - first > FEW_ENTRIES) return insert_entry(keys, entry, job.slots + 2ull * first, 2 * (end - first));
  for (u32 later = entry + 1; later < end; later++)
    if (keys.are_equal(entry, later) && !bit_at(space.dropped, later)) return drop_entry(common, job.space, entry);
}
