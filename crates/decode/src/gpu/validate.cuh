// One lane checks a message that is not built, or finds the end of a group. `validate.rs` is its twin.

// In place of a table: check the framing only.
constexpr u32 NO_TABLE = (1 << 24) - 1;

// A message or group that is open.
struct Frame {
  // For a group, its field number; otherwise the end of the message around it.
  u32 closer;
  u32 table : 24;
  u32 is_group : 1;
  // How many of its required fields have come, in order.
  u32 required_seen : 7;
};

struct Checked {
  u32 verdict;
  // For a group: where its end tag starts and ends.
  u32 body_end, end;
};

// Checks the bytes of a string or packed run.
INLINE bool is_valid_leaf(const Context& context, const FieldRule& field, Span span) {
  if (field.flags & VERIFY_TEXT) return is_text(context, span);
  if (!(field.flags & PACKABLE && field.flags & INSPECTED)) return true;
  Reader run(context, span);
  while (!run.is_done()) run.number(wire_type_of(field));
  return !run.failed;
}

INLINE bool leaves_doubt(const Context& context, Frame frame) {
  if (frame.table == NO_TABLE) return false;
  const TableRule& table = context.tables[frame.table];
  return table.flags & ALWAYS_UNSURE || frame.required_seen != table.required_count;
}

INLINE bool is_extreme_time(const Context& context, Frame frame, i64 value) {
  return context.tables[frame.table].flags & TIME_MASK &&
         (value < 0 ? 0 - u64(value) : u64(value)) >> SAFE_SECONDS_BITS;
}

// The field that a record belongs to, or null.
INLINE const FieldRule* field_of(const Context& context, Frame frame, u32 tag) {
  if (frame.table == NO_TABLE) return nullptr;
  const TableRule& table = context.tables[frame.table];
  u32 index = find_field(context, table, tag / 8);
  if (index == NONE) return nullptr;
  const FieldRule* field = context.fields + table.first_field + index;
  return fits(*field, tag) ? field : nullptr;
}

// Checks the message in `span`, which lies `depth` levels below the root. With a `group` number, the message is a
// group's body, which ends somewhere in `span`.
COLD Checked check_message(const Context& context, Span span, u32 table, u32 depth, u32 group) {
  Frame frames[MAX_DEPTH + 2];
  Frame* frame = frames;
  *frame = {group, table, group != 0, 0};
  Reader reader(context, span);
  u32 verdict = GOOD;
  while (depth + (frame - frames) <= MAX_DEPTH) {
    u32 tag_at = reader.at, tag = reader.tag();
    if (reader.failed) break;
    if (tag == NO_TAG || tag % 8 == GROUP_END) {
      if (tag != (frame->is_group ? frame->closer * 8 + GROUP_END : NO_TAG)) break;
      if (leaves_doubt(context, *frame)) verdict = UNSURE;
      if (frame == frames) return {verdict, tag_at, reader.at};
      if (!frame->is_group) reader.leave(frame->closer);
      frame--;
      continue;
    }
    const FieldRule* field = field_of(context, *frame, tag);
    u32 child = field && field->flags & HAS_CHILD ? field->target : NO_TABLE;
    Frame* owner = frame;
    if (tag % 8 == GROUP_START) {
      *++frame = {tag / 8, child, true, 0};
    } else if (tag % 8 == LENGTH) {
      Span contents = reader.delimited();
      if (child != NO_TABLE) *++frame = {reader.enter(contents), child, false, 0};
      else if (field && !is_valid_leaf(context, *field, contents)) break;
    } else {
      u64 raw = reader.number(tag % 8);
      if (!field || is_unlisted(context, *field, raw)) continue;
      if (is_extreme_time(context, *frame, raw)) verdict = UNSURE;
    }
    if (field && field->flags & REQUIRED && field->flags >> RANK_SHIFT == owner->required_seen) owner->required_seen++;
  }
  return {MALFORMED, 0, 0};
}

// Reads the contents of a length-delimited record or a group, in a message at `depth`.
INLINE Span read_contents(const Context& context, Reader& reader, u32 tag, u32 depth) {
  if (tag % 8 == LENGTH) return reader.delimited();
  u32 start = reader.at;
  if (tag % 8 == GROUP_START) {
    Checked group = check_message(context, {start, reader.end - start}, NO_TABLE, depth + 1, tag / 8);
    reader.at = group.end;
    if (group.verdict == GOOD) return {start, group.body_end - start};
  }
  reader.fail();
  return {};
}

INLINE bool has_contents(u32 tag) { return tag % 8 >= LENGTH && tag % 8 <= GROUP_END; }

INLINE void skip_record(const Context& context, Reader& reader, u32 tag, u32 depth) {
  if (has_contents(tag)) read_contents(context, reader, tag, depth);
  else reader.number(tag % 8);
}

// The verdict on the contents of one record of `field`, in a message at `depth`.
COLD u32 check_contents(const Context& context, const FieldRule* field, Span span, u32 depth) {
  if (field->flags & HAS_CHILD) return check_message(context, span, field->target, depth + 1, 0).verdict;
  return is_valid_leaf(context, *field, span) ? GOOD : MALFORMED;
}
