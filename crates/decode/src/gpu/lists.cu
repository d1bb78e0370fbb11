// Fills in the offsets and items of repeated fields, which the walk has counted.
//
// One lane takes one field of one message. It starts at the field's first record and stops at its last item. The warp
// shares long runs.

// From this size, a packed run is shared, so that its stores coalesce.
constexpr u32 SHARED_PACKED_BYTES = 16;

// Where some items go. None is written from `end` on.
struct Items {
  u32 next, end;
};

INLINE Items items_from_lane(Items items, u32 owner) {
  return {from_lane(items.next, owner), from_lane(items.end, owner)};
}

// A lane's field: the bytes from its first record on, and the room for its items.
struct Cell {
  Span rest;
  Items items;
  u32 index;
};

// Writes the offsets of a tile of messages, and gives the lane's cell. The whole block must call this.
INLINE Cell open_cell(const FillJob& job, u32 launched_block) {
  Spread spread(launched_block, job.spread_bits);
  u32 block = spread.block;
  u32 index = block * TILE + threadIdx.x, tile_start = u32(job.tile_starts[block]), tile_total;
  Span counted = index < job.count ? job.cells[index] : Span{}, message = index < job.count ? job.spans[index] : Span{};
  u32 first = tile_start + block_sum_before<TILE>(counted.length, tile_total), end = first + counted.length;
  if (!(spread.owned_lanes & lane_bit())) return {};
  if (index < job.count) job.offsets[index] = first;
  if (index == job.count - 1) job.offsets[job.count] = end;
  return {{counted.start, counted.length ? message.start + message.length - counted.start : 0}, {first, end}, index};
}

struct NumberFiller {
  const Context& context;
  const FillJob& job;
  const FieldRule field;
  Reader reader;
  Items items;

  INLINE bool is_busy() const { return items.next < items.end && !reader.is_done(); }

  INLINE void put_at(u32 index, u64 raw) const {
    if (store_of(field) != STORE_BOOL) put_raw(context, field, global(job.items), index, raw);
    else if (raw) set_bit((u32*)job.items, index);
  }

  // Only a bad row has items left over.
  INLINE void add_blanks() {
    for (; items.next < items.end; items.next++)
      if (store_of(field) != STORE_BOOL) put(global(job.items), store_of(field), items.next, 0);
  }

  // Takes records up to a packed run that is to be shared, and gives that.
  INLINE Span add_records() {
    for (u32 tag; items.next < items.end && (tag = reader.tag()) != NO_TAG;) {
      if (tag / 8 != field.number || !fits(field, tag)) {
        skip_record(context, reader, tag, job.depth);
      } else if (is_packed(field, tag)) {
        Span run = reader.delimited();
        if (run.length >= SHARED_PACKED_BYTES && !(field.flags & CLOSED)) return run;
        u32 outer_end = reader.enter(run);
        while (is_busy()) add_number();
        reader.leave(outer_end);
      } else {
        add_number();
      }
    }
    return {};
  }

  INLINE void add_number() {
    u64 raw = reader.number(wire_type_of(field));
    if (!reader.failed && !is_unlisted(context, field, raw)) put_at(items.next++, raw);
  }

  // A lane for each value. The whole warp must call this.
  INLINE bool share_fixed(Span run, Items& room) const {
    u32 shift = wire_type_of(field) == FIXED32 ? 2 : 3, count = smaller(run.length >> shift, room.end - room.next);
    for (u32 item = lane(); item < count; item += WARP) {
      Reader value(context, {run.start + (item << shift), 1u << shift});
      put_at(room.next + item, value.number(shift == 2 ? FIXED32 : FIXED64));
    }
    room.next += count;
    return true;
  }

  // A lane for each byte: those at which a varint ends decode it. Returns whether all were valid. The whole warp must
  // call this.
  INLINE bool share_varints(Span run, Items& room) const {
    const u8* bytes = bytes_of(context, run);
    bool failed = false;
    for (u32 at = 0; at < run.length;) {
      u32 ends = ballot(at + lane() < run.length && bytes[at + lane()] < 0x80);
      if (!ends) return false;
      u32 earlier = ends & lanes_below(), first = WARP - __clz(earlier), size = lane() + 1 - first;
      u32 index = room.next + __popc(earlier);
      if (ends & lane_bit() && index < room.end) {
        failed |= size > 10;
        put_at(index, whole_varint(bytes + at + first, size, context.java_varints));
      }
      room.next = smaller(room.next + __popc(ends), room.end);
      at += WARP - __clz(ends);
    }
    return !any_lane(failed);
  }

  // The whole warp must call this.
  INLINE void share(Span own) {
    for (u32 lanes = ballot(own.length != 0); lanes; lanes &= lanes - 1) {
      Span run = span_from_lane(own, lowest_lane(lanes));
      Items room = items_from_lane(items, lowest_lane(lanes));
      bool is_valid = wire_type_of(field) == VARINT ? share_varints(run, room) : share_fixed(run, room);
      if (lane() != lowest_lane(lanes)) continue;
      items = room;
      if (!is_valid) reader.fail();
    }
  }
};

KERNEL(fill_numbers, TILE, 1024, Context, FillJob) {
  const FieldRule field = common.fields[job.field];
  Cell cell = open_cell(job, block);
  NumberFiller filler = {common, job, field, Reader(common, cell.rest), cell.items};
  while (any_lane(filler.is_busy())) filler.share(filler.add_records());
  filler.add_blanks();
  if (filler.reader.failed) mark_row(common, job.space, cell.index, MALFORMED);
}

// Strings and sub-messages.
struct SpanFiller {
  const Context& context;
  const FieldRule field;
  Span* spans;
  u32 depth;
  Reader reader;
  Items items;

  INLINE bool is_busy() const { return items.next < items.end && !reader.is_done(); }
  INLINE bool is_checked() const { return field.flags & (VERIFY_TEXT | REPAIR_TEXT); }
  INLINE u32 own_tag() const { return field.number * 8 + wire_type_of(field); }
  INLINE Span rest() const { return {reader.at, reader.end - reader.at}; }

  INLINE void add(Span span, bool is_valid) {
    spans[items.next++] = is_valid ? span : mend_text(context, reader, field, span);
  }

  // Takes up to `most` records. It stops early at a text longer than `longest`, which it gives and does not add.
  INLINE Span add_records(u32 most, u32 longest) {
    for (u32 tag; most > 0 && items.next < items.end && (tag = reader.tag()) != NO_TAG; most--) {
      if (tag != own_tag()) {
        skip_record(context, reader, tag, depth);
        continue;
      }
      Span span = read_contents(context, reader, tag, depth);
      if (is_checked() && span.length > longest) return span;
      add(span, !is_checked() || is_text(context, span));
      reader.look_ahead();
    }
    return {};
  }

  // Only a bad row has items left over.
  INLINE void add_blanks() {
    while (items.next < items.end) add({}, true);
  }

  // Takes the records of `run` for the lane that owns it. The whole warp must call this.
  INLINE void share(RecordRun run, u32 owner) {
    Items room = items_from_lane(items, owner);
    bool failed = false;
    for (Records own; own = share_records(context, run), any_lane(own.count);) {
      u32 end = smaller(room.next + warp_running_sum(own.count), room.end), before = __shfl_up_sync(ALL_LANES, end, 1);
      Reader own_reader(context, {own.start, own.end - own.start});
      SpanFiller part = {context, field, spans, depth, own_reader, {lane() ? before : room.next, end}};
      part.add_records(NONE, NONE);
      part.add_blanks();
      failed |= part.reader.failed;
      room.next = from_lane(end, WARP - 1);
    }
    failed = any_lane(failed);
    if (lane() != owner) return;
    items = room;
    reader.at = run.rest.start;
    if (failed) reader.fail();
  }
};

// Finishes cells that have a long text or many items. Returns whether the lane's is valid. The whole warp must call
// this.
COLD bool fill_long_cells(const Context& context, u32 field, Span* spans, u32 depth, Cell cell, Span long_text) {
  SpanFiller filler = {context, context.fields[field], spans, depth, Reader(context, cell.rest), cell.items};
  while (any_lane(long_text.length || filler.is_busy())) {
    bool is_valid = is_text_in_warp(context, long_text);
    if (long_text.length) filler.add(long_text, is_valid);
    u32 start = filler.reader.at;
    long_text = filler.add_records(OWN_RECORDS, LONG_TEXT);
    bool has_many = !long_text.length && filler.items.end - filler.items.next >= LEAST_SHARED_RECORDS;
    RecordRun own = ask_for_help(has_many ? filler.rest() : Span{}, filler.own_tag(), filler.reader.at - start);
    for (u32 lanes = helped_lanes(own); lanes; lanes &= lanes - 1)
      filler.share(run_from_lane(own, lowest_lane(lanes)), lowest_lane(lanes));
  }
  filler.add_blanks();
  return !filler.reader.failed;
}

KERNEL(fill_spans, TILE, 1024, Context, FillJob) {
  const FieldRule field = common.fields[job.field];
  Cell cell = open_cell(job, block);
  SpanFiller filler = {common, field, global((Span*)job.items), job.depth, Reader(common, cell.rest), cell.items};
  bool has_many = cell.items.end - cell.items.next > OWN_RECORDS + LEAST_SHARED_RECORDS;
  Span long_text = filler.add_records(has_many ? 0 : NONE, LONG_TEXT);
  bool is_valid = !filler.reader.failed;
  if (any_lane(filler.items.next < filler.items.end))
    is_valid &= fill_long_cells(common, job.field, filler.spans, job.depth, {filler.rest(), filler.items, cell.index},
                                long_text);
  if (!is_valid) mark_row(common, job.space, cell.index, MALFORMED);
}
