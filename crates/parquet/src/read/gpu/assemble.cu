// Turns levels and values into Arrow buffers. One warp takes one segment of one page, for one array.
//
// A page may reach outside the batch. Its slots there get numbers that are too large, by wrapping if they come before.

struct Entry {
  bool is_slot, is_item, is_valid;
};

INLINE Entry entry_at(const ArrayJob& job, u32 index) {
  if (index >= job.entries) return {};
  u8 rep = job.rep ? global(job.rep)[index] : 0, def = job.def ? global(job.def)[index] : 0xff;
  return {rep <= job.slot_rep && def >= job.slot_def, rep <= job.item_rep && def >= job.item_def, def >= job.valid_def};
}

KERNEL(count_segments, THREADS, 2048, Status, ArrayJob) {
  u32 segment = warp_in_job(block), counts = 0;
  if (!job.counts || segment * SEGMENT >= job.entries || is_damaged(common)) return;
#pragma unroll 8
  for (u32 step = 0; step < SEGMENT; step += WARP) {
    Entry entry = entry_at(job, segment * SEGMENT + step + lane());
    counts += entry.is_slot | entry.is_item << 16;
  }
  counts = warp_sum(counts);
  if (lane() == 0) job.counts[segment] = u16(counts) | u64(counts >> 16) << 32;
}

// Each lane may set the bit of its `slot`, which is within a warp's width from `first`.
INLINE void set_bits(u32* bitmap, u32 first, u32 slot, bool is_set) {
  u32 bits = warp_or(is_set ? 1u << (slot - first) : 0);
  u32 part = u64(bits) << first % 32 >> lane() % 2 * 32;
  if (lane() < 2 && part) atomicOr(&bitmap[(first + lane() * 32) / 32], part);
}

INLINE u64 number_at(const ArrayJob& job, u32 item) {
  const PageValues& values = job.values;
  if (values.deltas) return global(values.tile_sums)[item / DELTA_TILE] + global(values.deltas)[item];
  return load_bytes(global(values.plain) + u64(values.keys ? global(values.keys)[item] : item) * job.stored_bytes,
                    job.stored_bytes);
}

INLINE void store(const ArrayJob& job, u32 slot, u64 value) {
  u8* out = global(job.out);
  if (job.out_bytes == 4) ((u32*)out)[slot] = value;
  else if (job.out_bytes == 8) ((u64*)out)[slot] = value;
  else if (job.out_bytes == 2) ((u16*)out)[slot] = value;
  else out[slot] = value;
}

// Returns whether the offset is right. Pages were checked whole, so only the ends of a batch inside one can be wrong.
INLINE bool store_offset(const ArrayJob& job, u32 slot, u32 item) {
  u32 offset = job.first_offset + (job.values.positions ? global(job.values.positions)[item] : item);
  if (slot < job.slots) store(job, slot, offset);
  return (slot != 0 || offset == 0) && (slot != job.slots || offset == job.last_offset);
}

KERNEL(assemble_segments, THREADS, 1536, Status, ArrayJob) {
  u32 segment = warp_in_job(block), start = segment * SEGMENT, end = smaller(start + SEGMENT, job.entries);
  if (start >= job.entries || is_damaged(common)) return;
  if (job.kind == OFFSETS && segment == 0 && lane() == 0) store(job, job.slots, job.last_offset);
  u64 before = job.counts ? job.counts[segment] : start | u64(start) << 32;
  u32 first_slot = job.first_slot + u32(before), first_item = before >> 32;
  bool is_right = true;
#pragma unroll 4
  for (u32 base = start; base < end; base += WARP) {
    Entry entry = entry_at(job, base + lane());
    u32 slots = ballot(entry.is_slot), items = ballot(entry.is_item);
    u32 slot = first_slot + __popc(slots & lanes_below()), item = first_item + __popc(items & lanes_below());
    bool is_inside = entry.is_slot && slot < job.slots;
    if (job.validity) set_bits(job.validity, first_slot, slot, is_inside && entry.is_valid);
    if (job.kind == BITS)
      set_bits((u32*)job.out, first_slot, slot,
               is_inside && entry.is_item && job.values.plain[item / 8] >> item % 8 & 1);
    if (job.kind == NUMBERS && is_inside) store(job, slot, entry.is_item ? number_at(job, item) : 0);
    if (job.kind == OFFSETS && entry.is_slot) is_right &= store_offset(job, slot, item);
    first_slot += __popc(slots);
    first_item += __popc(items);
  }
  if (!is_right) report(common, job.column, BAD_COUNTS);
}
