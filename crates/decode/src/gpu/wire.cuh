// The wire format, as one lane reads it.

constexpr u32 VARINT = 0, FIXED64 = 1, LENGTH = 2, GROUP_START = 3, GROUP_END = 4, FIXED32 = 5;
// In place of a tag, at the end of a message or after a fault. It sorts after every valid tag.
constexpr u32 NO_TAG = 0xffffffffu;
constexpr u64 HIGH_BITS = 0x8080808080808080ull;

// The 7-bit groups of four bytes, side by side.
INLINE u32 gather_groups(u32 bytes) {
  u32 pairs = (bytes & 0x007f007f) | (bytes & 0x7f007f00) >> 1;
  return (pairs & 0x3fff) | (pairs & 0x3fff0000) >> 2;
}

// A varint whose size is known. `Reader::number` is its twin.
INLINE u64 whole_varint(const u8* bytes, u32 size, bool java_varints) {
  if (size <= 3) {
    u32 value = bytes[size - 1];
    if (size > 1) value = value << 7 | (bytes[size - 2] & 0x7f);
    return size > 2 ? value << 7 | (bytes[0] & 0x7f) : value;
  }
  u64 low = load_bytes(bytes, smaller(size, 8u)), value = gather_groups(u32(low));
  if (size > 4) value |= u64(gather_groups(low >> 32)) << 28;
  if (size > 8) value |= u64(bytes[8] & 0x7f) << 56 | u64(size > 9 && (java_varints || bytes[9] & 1)) << 63;
  return value;
}

// A position in one message. A fault moves it to the end and sets `failed`, so callers need not stop at once.
struct Reader {
  const u8* bytes;
  u32 at, end;
  bool java_varints, failed;

  INLINE Reader(const Context& context, Span span)
      : bytes((const u8*)words_of(context, span.start)),
        at(span.start),
        end(span.start + span.length),
        java_varints(context.java_varints),
        failed(false) {}

  INLINE bool is_done() const { return at == end; }

  INLINE void fail() {
    failed = true;
    at = end;
  }

  // Eight bytes from `position`. Those past the end are arbitrary, and no aligned word that lies past it is read.
  INLINE u64 peek(u32 position) const {
    u32 aligned = position / 4 * 4;
    const u32* words = (const u32*)(bytes + aligned);
    u32 first = aligned < end ? words[0] : 0;
    u32 second = aligned + 4 < end ? words[1] : 0;
    u32 third = aligned + 8 < end ? words[2] : 0;
    return u64(__funnelshift_r(second, third, position * 8)) << 32 | __funnelshift_r(first, second, position * 8);
  }

  // Asks for the bytes of the next few fields. Otherwise some lane of the warp would wait for memory at each field.
  INLINE void look_near() const {
    constexpr u32 DISTANCE = 48;
    if (end - at > DISTANCE) prefetch_near(bytes + at + DISTANCE);
  }

  // Asks for bytes that a long run of items will come to.
  INLINE void look_ahead() const {
    constexpr u32 DISTANCE = 512;
    if (end - at > DISTANCE) prefetch(bytes + at + DISTANCE);
  }

  INLINE void skip(u32 count) {
    if (count <= end - at) at += count;
    else fail();
  }

  // Sets `size` to the number of bytes read.
  INLINE u64 varint(u32& size) {
    u64 next = peek(at);
    if (!(next & 0x80)) {
      size = 1;
      skip(size);
      return u8(next);
    }
    u64 ends = ~next & HIGH_BITS;
    next &= ends ^ (ends - 1);
    u64 value = gather_groups(u32(next)) | u64(gather_groups(next >> 32)) << 28;
    size = __ffsll(ends) / 8;
    if (!ends) {
      u32 rest = peek(at + 8);
      size = rest & 0x80 ? 10 : 9;
      value |= u64(rest & 0x7f) << 56 | u64(size == 10 && (rest & 0x100)) << 63;
      if ((rest & 0x8080) == 0x8080) fail();
    }
    skip(size);
    return value;
  }

  // A tag or a length.
  INLINE u32 prefix() {
    u32 next = peek(at), size;
    if ((next & 0x8080) != 0x8080) {
      bool is_two = next & 0x80;
      skip(1 + is_two);
      return (next & 0x7f) | (is_two ? (next & 0x7f00) >> 1 : 0);
    }
    u64 value = varint(size);
    if (!java_varints && (size > 5 || value >> 32)) fail();
    return u32(value);
  }

  INLINE u32 tag() {
    if (is_done()) return NO_TAG;
    u32 first = bytes[at];
    if (first >= 8 && first < 0x80 && first % 8 <= FIXED32) {
      at++;
      return first;
    }
    u32 tag = prefix();
    if (tag < 8 || tag % 8 > FIXED32) fail();
    return failed ? NO_TAG : tag;
  }

  INLINE u64 number(u32 wire_type) {
    if (wire_type == VARINT) {
      u32 size;
      u64 value = varint(size);
      return value | u64(java_varints && size == 10) << 63;
    }
    u64 next = peek(at);
    skip(wire_type == FIXED32 ? 4 : 8);
    return wire_type == FIXED32 ? u32(next) : next;
  }

  INLINE Span delimited() {
    u32 first = is_done() ? 0 : bytes[at];
    if (first < 0x80 && first < end - at) {
      at += 1 + first;
      return {at - first, first};
    }
    u32 length = prefix(), start = at;
    skip(length);
    return failed ? Span{} : Span{start, length};
  }

  // Reads `run`, which must be what was just passed, as if it were all that is left. Returns the end to restore.
  INLINE u32 enter(Span run) {
    u32 outer_end = end;
    if (!failed) at = run.start, end = run.start + run.length;
    return outer_end;
  }

  INLINE void leave(u32 outer_end) {
    at = failed ? outer_end : end;
    end = outer_end;
  }
};
