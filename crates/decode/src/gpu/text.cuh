// Checking and repairing UTF-8.

// Strings longer than this are checked by a whole warp.
constexpr u32 LONG_TEXT = 512;

INLINE bool is_text(const Context& context, Span span) {
  const u64* words = words_of(context, span.start);
  for (u32 at = span.start, end = at + span.length; at < end;) {
    u64 non_ascii = (words[at / 8] & HIGH_BITS) >> at % 8 * 8;
    if (!non_ascii) {
      at = (at | 7) + 1;
      continue;
    }
    at += __ffsll(non_ascii) / 8 - 1;
    if (at >= end) break;
    i32 size = character_size((const u8*)words, at, end, false);
    if (size < 0) return false;
    at += size;
  }
  return true;
}

// Where the `part`th of 32 parts of a string starts: a few bytes late, if that avoids splitting a character.
INLINE u32 part_start(const Context& context, Span span, u32 part) {
  u32 offset = u64(span.length) * part / WARP, last = smaller(offset + 3, span.length);
  while (part > 0 && offset < last && (bytes_of(context, span)[offset] & 0xc0) == 0x80) offset++;
  return span.start + offset;
}

// Checks each lane's string. The whole warp must call this.
INLINE bool is_text_in_warp(const Context& context, Span span) {
  bool valid = span.length > LONG_TEXT || is_text(context, span);
  for (u32 lanes = ballot(span.length > LONG_TEXT); lanes; lanes &= lanes - 1) {
    u32 owner = lowest_lane(lanes);
    Span whole = {from_lane(span.start, owner), from_lane(span.length, owner)};
    u32 start = part_start(context, whole, lane()), end = part_start(context, whole, lane() + 1);
    bool has_fault = any_lane(!is_text(context, {start, end - start}));
    if (lane() == owner) valid = !has_fault;
  }
  return valid;
}

// A copy in the arena, with U+FFFD for each longest run that starts a character and does not finish it.
COLD Span repair_text(const Context& context, Span span) {
  atomicAdd(&context.status->strings_repaired, 1ull);
  Span repaired = {reserve(context, 3ull * span.length), 0};
  if (!repaired.start) return {};
  const u8* bytes = bytes_of(context, span);
  u8* out = bytes_of(context, repaired);
  for (u32 at = 0; at < span.length;) {
    i32 size = bytes[at] < 0x80 ? 1 : character_size(bytes, at, span.length, context.java_text);
    if (size < 0) {
      out[repaired.length++] = 0xef, out[repaired.length++] = 0xbf, out[repaired.length++] = 0xbd;
      at -= size;
    }
    for (; size > 0; size--) out[repaired.length++] = bytes[at++];
  }
  return repaired;
}
