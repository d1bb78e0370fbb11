// Fills in the offsets and items of repeated fields, which the walk has counted.
//
// One lane takes one field of one message. It starts at the field's first record and stops at its last item.

struct Filler {
  const Context& context;
  const FillJob& job;
  const FieldRule field;
  Reader reader;
  u32 next, end;

  INLINE void add(u64 bits) {
    if (store_of(field) != STORE_BOOL) put(global(job.items), store_of(field), next, bits);
    else if (bits) set_bit((u32*)job.items, next);
    next++;
  }

  INLINE void add_number() {
    u64 raw = reader.number(wire_type_of(field));
    if (!reader.failed && !is_unlisted(context, field, raw)) add(convert(context, field, raw));
  }

  INLINE void add_packed() {
    u32 outer_end = reader.enter(reader.delimited());
    while (next < end && !reader.is_done()) add_number();
    reader.leave(outer_end);
  }

  INLINE void add_contents(u32 tag) {
    Span span = read_contents(context, reader, tag, job.depth);
    if (field.flags & (VERIFY_TEXT | REPAIR_TEXT) && !is_text(context, span))
      span = mend_text(context, reader, field, span);
    add(span_bits(span));
    if (reader.end - reader.at > PREFETCH_DISTANCE) prefetch((const u8*)reader.words + reader.at + PREFETCH_DISTANCE);
  }

  INLINE void run() {
    for (u32 tag; next < end && (tag = reader.tag()) != NO_TAG;) {
      if (tag / 8 != field.number || !fits(field, tag)) skip_record(context, reader, tag, job.depth);
      else if (is_packed(field, tag)) add_packed();
      else if (has_contents(tag)) add_contents(tag);
      else add_number();
    }
    // Only in a bad row.
    while (next < end) add(0);
  }
};

KERNEL(fill_lists, TILE, 1024, Context, FillJob) {
  u32 index = block * TILE + threadIdx.x, tile_total;
  Span cell = index < job.count ? job.cells[index] : Span{};
  u32 first = u32(job.tile_starts[block]) + block_sum_before<TILE>(cell.length, tile_total), end = first + cell.length;
  if (index < job.count) job.offsets[index] = first;
  if (index == job.count - 1) job.offsets[job.count] = end;
  if (!cell.length) return;

  Span message = job.spans[index];
  Span rest = {cell.start, message.start + message.length - cell.start};
  Filler filler = {common, job, common.fields[job.field], Reader(common, rest), first, end};
  filler.run();
  if (filler.reader.failed) mark_row(common, job.space, index, MALFORMED);
}
