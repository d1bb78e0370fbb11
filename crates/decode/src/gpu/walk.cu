// The walk over the messages of one level: one lane for each message, and the lanes of a warp in lockstep.
//
// Each lane holds its next tag. The warp takes the smallest, looks that field up once, and the lanes that hold it
// decode together. Their stores coalesce, and the warp owns one word of every bitmap, unless it is a Spread. Outputs
// start as zeros.

INLINE u32 next_power_of_two(u32 value) { return value <= 1 ? 1 : 2u << (31 - __clz(value - 1)); }

// Joins two fragments of a sub-message at `depth`. Parsing the result merges them, provided that each is whole
// records; if not, the result's length is NONE. Joined spans have room up to a power of two, to take more fragments.
COLD Span join(const Context& context, Span first, bool is_joined, Span second, bool is_parsed, u32 depth) {
  if (!first.length || !second.length) return first.length ? first : second;
  if (is_parsed && ((!is_joined && check_message(context, first, NO_TABLE, depth, 0).verdict != GOOD) ||
                    check_message(context, second, NO_TABLE, depth, 0).verdict != GOOD))
    return {0, NONE};
  Span joined = {first.start, first.length + second.length};
  if (!is_joined || joined.length > next_power_of_two(first.length)) {
    joined.start = reserve(context, next_power_of_two(joined.length));
    if (!joined.start) return {};
    copy_span(context, joined.start, first);
  }
  copy_span(context, joined.start + first.length, second);
  return joined;
}

// Without the code for lists and for a Spread, the walk fits its registers better.
template <bool HAS_LISTS>
struct Walker {
  const Context& context;
  const WalkJob& job;
  const TableRule table;
  const u32 index, owned_lanes;
  Reader reader;
  // The lane's next tag, and where it starts.
  u32 tag, tag_at;
  // The largest field number that the warp has visited. Above it, no lane can have an earlier value.
  u32 highest = 0;
  // A bit for each oneof, modulo 32, of which this lane has had a member.
  u32 oneofs = 0;
  // A bit for each field that the warp has met, among those whose index is this lane's, modulo 32.
  u32 occupied = 0;
  u32 unknown_fields = 0, unknown_bytes = 0;

  INLINE Walker(const Context& context, const WalkJob& job, const TableRule& table, u32 index, u32 owned_lanes,
                Span message)
      : context(context), job(job), table(table), index(index), owned_lanes(owned_lanes), reader(context, message) {
    next_tag();
  }

  INLINE void next_tag() {
    reader.look_near();
    tag_at = reader.at;
    tag = reader.tag();
  }

  INLINE const FieldRule* rule(u32 field) const { return global(context.fields) + table.first_field + field; }
  // A unit is under 2 ** 28, and a product of two 32-bit numbers is one instruction.
  INLINE u64 vector_at(u32 place) const { return u64(place) * u32(job.unit); }
  INLINE u32* seen_word(const FieldRule& field) const {
    return (u32*)global(job.kept + vector_at(field.seen_at)) + index / WARP;
  }
  INLINE u8* values(const FieldRule& field) const {
    return global((field.flags & IN_SCRATCH ? job.scratch : job.kept) + vector_at(field.values_at));
  }
  INLINE u32* bool_word(const FieldRule& field) const { return (u32*)values(field) + index / WARP; }
  INLINE Span& span_of(const FieldRule& field) const { return ((Span*)values(field))[index]; }

  // Writes the warp's own bits of a word of a bitmap.
  INLINE void set_owned(u32* word, u32 bits) const {
    if (!HAS_LISTS || owned_lanes == ALL_LANES) {
      *word = bits;
    } else {
      atomicAnd(word, ~owned_lanes | bits);
      atomicOr(word, owned_lanes & bits);
    }
  }

  INLINE void run() {
    for (u32 current; (current = warp_min(tag)) != NO_TAG;) {
      u32 found = find_field(context, table, current / 8);
      while (found != NONE && take_plain(found, current)) {
        if ((current = warp_min(tag)) == NO_TAG) return;
        found = find_field(context, table, current / 8);
      }
      bool is_mine = tag == current;
      if (found == NONE) {
        if (is_mine) skip_unknown(false);
        continue;
      }
      const FieldRule field = *rule(found);
      if (!fits(field, current)) {
        if (is_mine) skip_unknown(field.flags & STRICT);
        continue;
      }
      bool is_revisit = field.number <= highest;
      highest = larger(highest, field.number);
      note_occupied(found);
      if (field.flags & HAS_SEEN) take_single(field, found, current, is_mine, is_revisit);
      else if (HAS_LISTS && field.flags & BUILT) count_items(field, current, is_mine, is_revisit);
      else if (is_mine) pass_over(field, found);
    }
  }

  // The usual case of `take_single`: a plain field that no lane has had, nor any rival of. Returns whether it is that.
  // The whole warp must call this.
  INLINE bool take_plain(u32 found, u32 current) {
    const FieldRule field = *rule(found);
    u32 flags = field.flags, wire_type = current % 8;
    if ((flags & (PLAIN | WIRE_TYPE_MASK)) != (PLAIN | wire_type) || current / 8 <= highest) return false;
    bool is_mine = tag == current;
    if (field.oneof != NONE) {
      u32 own = u32(is_mine) << field.oneof % 32;
      if (any_lane(oneofs & own)) return false;
      oneofs |= own;
    }
    highest = current / 8;
    note_occupied(found);

    if (wire_type == LENGTH) {
      Span span = is_mine ? reader.delimited() : Span{};
      if (flags & (VERIFY_TEXT | REPAIR_TEXT) && !is_text_in_warp(context, span))
        span = mend_text(context, reader, field, span);
      if (span.length) span_of(field) = span;
    } else {
      u64 bits = is_mine ? reader.number(wire_type) : 0;
      if ((flags & STORE_MASK) == STORE_BOOL) store(field, ALL_LANES, reader.failed ? 0 : bits, false);
      else if (is_mine && !reader.failed) put_raw(context, field, values(field), index, bits);
    }
    u32 taken = ballot(is_mine && !reader.failed);
    if (lane() == 0) set_owned(seen_word(field), taken);
    if (is_mine) next_tag();
    return true;
  }

  INLINE void note_occupied(u32 found) {
    if (found / WARP < 32) occupied |= u32(found % WARP == lane()) << found / WARP;
    else if (lane() == 0) report_occupied(found);
  }

  // All warps report to the same few bytes. Stores to one place queue up, and loads do not.
  INLINE void report_occupied(u32 found) const {
    if (!job.occupied[found]) job.occupied[found] = 1;
  }

  INLINE void count_unknown(u32 bytes, bool is_strict) {
    unknown_fields++;
    unknown_bytes += bytes;
    if (is_strict) reader.fail();
  }

  INLINE void skip_unknown(bool is_strict) {
    skip_record(context, reader, tag, job.depth);
    count_unknown(reader.at - tag_at, is_strict);
    next_tag();
  }

  // Reads a number, and returns whether it counts as a value of the field.
  INLINE bool read_number(const FieldRule& field, u64& raw) {
    raw = reader.number(wire_type_of(field));
    if (reader.failed || !is_unlisted(context, field, raw)) return !reader.failed;
    count_unknown(0, field.flags & STRICT);
    if (table.flags & PRUNED) drop_entry(context, job.space, index);
    return false;
  }

  INLINE void validate(const FieldRule& field, u32 found, Span contents) {
    if (reader.failed || !(field.flags & (HAS_CHILD | VERIFY_TEXT))) return;
    u32 verdict = check_contents(context, rule(found), contents, job.depth);
    if (verdict != GOOD) mark_row(context, job.space, index, verdict);
  }

  // Takes a record of a field that has no column and leaves no trace.
  INLINE void pass_over(const FieldRule& field, u32 found) {
    u64 raw;
    if (is_packed(field, tag) && field.flags & INSPECTED) read_packed(field);
    else if (has_contents(tag)) validate(field, found, read_contents(context, reader, tag, job.depth));
    else read_number(field, raw);
    next_tag();
  }

  // Reads every value of a packed run, and gives their count.
  INLINE u32 read_packed(const FieldRule& field) {
    u32 count = 0, outer_end = reader.enter(reader.delimited());
    for (u64 raw; !reader.is_done();) count += read_number(field, raw);
    reader.leave(outer_end);
    return count;
  }

  // The fill is left to find varints that are too long. The whole warp must call this.
  INLINE u32 count_packed(const FieldRule& field, bool is_mine) {
    if (field.flags & CLOSED) return is_mine ? read_packed(field) : 0;
    Span run = is_mine ? reader.delimited() : Span{};
    if (wire_type_of(field) == VARINT) {
      if (run.length && bytes_of(context, run)[run.length - 1] & 0x80) reader.fail();
      return count_varints(context, run);
    }
    u32 shift = wire_type_of(field) == FIXED32 ? 2 : 3;
    if (run.length >> shift << shift != run.length) reader.fail();
    return run.length >> shift;
  }

  // Passes over the records that have the `current` tag. The whole warp must call this.
  INLINE u32 count_records(u32 current) {
    for (u32 count = 0;;) {
      u32 start = tag_at;
      for (u32 taken = 0; tag == current && taken < OWN_RECORDS; taken++, next_tag()) {
        read_contents(context, reader, current, job.depth);
        count += !reader.failed;
        reader.look_ahead();
      }
      if (!any_lane(tag == current)) return count;
      Span rest = {tag_at, tag == current ? reader.end - tag_at : 0};
      Records more = count_long_runs(context, rest, current, tag_at - start);
      if (!more.count) continue;
      count += more.count;
      reader.at = more.end;
      next_tag();
    }
  }

  // Counts the items in a run of records with one tag, and notes where the field's first record is. The whole warp
  // must call this.
  INLINE void count_items(const FieldRule& field, u32 current, bool is_mine, bool is_revisit) {
    Span cell = is_mine && is_revisit ? span_of(field) : Span{};
    if (!cell.length) cell.start = tag_at;
    if (is_packed(field, current)) {
      cell.length += count_packed(field, is_mine);
      if (is_mine) next_tag();
    } else if (has_contents(current)) {
      cell.length += count_records(current);
    } else {
      for (u64 raw; tag == current; next_tag()) cell.length += read_number(field, raw);
    }
    if (is_mine) span_of(field) = cell;
  }

  // Takes a record of a singular field, in the lanes that hold one. The whole warp must call this.
  INLINE void take_single(const FieldRule& field, u32 found, u32 current, bool is_mine, bool is_revisit) {
    u32 seen = 0;
    if (is_revisit) {
      __syncwarp();
      seen = *seen_word(field);
    }
    u64 bits = 0;
    bool is_taken = false;
    if (has_contents(current)) {
      Span span = take_contents(field, found, is_mine, seen & lane_bit());
      is_taken = is_mine && !reader.failed;
      bits = span.length ? span_bits(span) : 0;
    } else if (is_mine) {
      is_taken = read_number(field, bits);
      if (is_taken) bits = convert(context, field, bits);
    }
    if (field.oneof != NONE) claim_oneof(field, is_taken);

    u32 taken = ballot(is_taken), valid = taken;
    if (field.flags & ZERO_IS_NULL) valid = ballot(is_taken && bits);
    if (lane() == 0) set_owned(seen_word(field), (seen & ~taken) | valid);
    if (field.flags & BUILT) store(field, taken, bits, is_revisit);
    if (is_mine) next_tag();
  }

  // The span to store for a string or sub-message. The whole warp must call this.
  INLINE Span take_contents(const FieldRule& field, u32 found, bool is_mine, bool has_earlier) {
    Span span = is_mine ? read_contents(context, reader, tag, job.depth) : Span{};
    if (!(field.flags & BUILT)) {
      if (is_mine) validate(field, found, span);
    } else if (field.flags & (VERIFY_TEXT | REPAIR_TEXT)) {
      if (!is_text_in_warp(context, span)) span = mend_text(context, reader, field, span);
    } else if (field.flags & MERGES && is_mine && has_earlier) {
      Span earlier = span_of(field), own = job.spans[index];
      bool is_joined = earlier.start - own.start >= own.length;
      span = join(context, earlier, is_joined, span, field.flags & HAS_CHILD, job.depth + 1);
      if (span.length == NONE) reader.fail();
    }
    return span;
  }

  // Stores `bits` in the given lanes. The whole warp must call this.
  INLINE void store(const FieldRule& field, u32 lanes, u64 bits, bool keep_others) {
    if (store_of(field) == STORE_BOOL) {
      u32 ones = ballot(bits != 0) & lanes;
      if (lane() == 0) set_owned(bool_word(field), (keep_others ? *bool_word(field) & ~lanes : 0) | ones);
    } else if (lanes & lane_bit()) {
      put(values(field), store_of(field), index, bits);
    }
  }

  // Erases the other members of the field's oneof, in the lanes that take it. The whole warp must call this.
  INLINE void claim_oneof(const FieldRule& field, bool is_taken) {
    u32 bit = 1u << field.oneof % 32, contested = ballot(is_taken && oneofs & bit);
    if (is_taken) oneofs |= bit;
    for (u32 other = 0; contested && other < table.field_count; other++) {
      const FieldRule& rival = *rule(other);
      if (rival.oneof != field.oneof || rival.number == field.number || !(rival.flags & BUILT)) continue;
      __syncwarp();
      u32 seen = *seen_word(rival), erased = seen & contested;
      // An erased message is never walked, but must still have been well formed.
      if (erased & lane_bit() && rival.flags & HAS_CHILD &&
          check_contents(context, &rival, span_of(rival), job.depth) == MALFORMED)
        mark_row(context, job.space, index, MALFORMED);
      store(rival, erased, 0, true);
      __syncwarp();
      if (lane() == 0) set_owned(seen_word(rival), seen & ~erased);
    }
  }

  // Fills in defaults, and returns whether the lane has all required fields. The whole warp must call this.
  INLINE bool complete(u32 present) {
    __syncwarp();
    u32 lacking = 0;
    for (u32 first = 0; first < table.completed_count; first += WARP) {
      // Each lane looks at one field, and the warp then visits only the fields that some message lacks.
      u32 own_field = 0, own_absent = 0;
      if (first + lane() < table.completed_count) {
        own_field = context.indexes[table.first_completed + first + lane()];
        own_absent = present & ~*seen_word(*rule(own_field));
      }
      for (u32 owners = ballot(own_absent); owners; owners &= owners - 1) {
        const FieldRule field = *rule(from_lane(own_field, lowest_lane(owners)));
        u32 absent = from_lane(own_absent, lowest_lane(owners));
        if (field.flags & REQUIRED) lacking |= absent;
        else store(field, absent, field.default_bits, true);
      }
    }
    return !(lacking & lane_bit());
  }

  // Replaces the seconds by the whole time, and returns whether it is in range. The whole warp must call this.
  INLINE bool finish_time(bool is_present) {
    u32 rule_of_time = table.flags & TIME_MASK, seconds_field = table.flags & NANOS_FIRST ? 1 : 0;
    i64* time = (i64*)values(*rule(seconds_field)) + index;
    i32 nanos = is_present ? ((i32*)values(*rule(1 - seconds_field)))[index] : 0;
    add_to_status(&context.status->times_truncated, rule_of_time != TIME_NANOS && nanos % 1000 != 0);
    return !is_present || combine_time(rule_of_time, *time, nanos, *time);
  }
};

template <bool HAS_LISTS>
INLINE void walk_block(const Context& common, const WalkJob& job, u32 block) {
  Spread spread(block, HAS_LISTS ? job.spread_bits : 0);
  u32 index = spread.block * WALK_THREADS + threadIdx.x;
  // These loads do not wait for each other.
  const TableRule table = common.tables[job.table];
  Span message = index < job.count ? job.spans[index] : Span{};
  bool is_present =
      index < job.count && spread.owned_lanes & lane_bit() && (!job.present || bit_at(job.present, index));
  u32 present = ballot(is_present);
  if (!present) return;

  Walker<HAS_LISTS> walker(common, job, table, index, spread.owned_lanes, is_present ? message : Span{});
  walker.run();
  for (u32 rest = walker.occupied; rest; rest &= rest - 1) walker.report_occupied((__ffs(rest) - 1) * WARP + lane());
  bool is_settled = walker.complete(present);
  if (walker.table.flags & TIME_MASK) is_settled &= walker.finish_time(is_present);
  if (walker.reader.failed || !is_settled)
    mark_row(common, job.space, index, walker.reader.failed ? MALFORMED : UNSETTLED);
  add_to_status(&common.status->unknown_fields, walker.unknown_fields);
  add_to_status(&common.status->unknown_bytes, walker.unknown_bytes);
}

KERNEL(walk_with_lists, WALK_THREADS, 1152, Context, WalkJob) { walk_block<true>(common, job, block); }
KERNEL(walk_without_lists, WALK_THREADS, 1024, Context, WalkJob) { walk_block<false>(common, job, block); }
