// From wire values to what columns hold.

INLINE bool is_32_bits(u32 store) { return store == STORE_BITS32 || store == STORE_ZIGZAG32; }

INLINE u64 span_bits(Span span) { return span.start | u64(span.length) << 32; }

// A copy in the arena of the enum's prefix and then `number` in decimal.
COLD Span spell_unlisted(const Context& context, u32 enumeration, i32 number) {
  Span prefix = context.enums[enumeration].unlisted_prefix;
  u32 magnitude = number < 0 ? 0 - u32(number) : number, length = prefix.length + (number < 0) + 1;
  for (u32 rest = magnitude; rest >= 10; rest /= 10) length++;
  Span text = {reserve(context, length), length};
  if (!text.start) return {};
  copy_span(context, text.start, prefix);
  u8* out = bytes_of(context, text);
  if (number < 0) out[prefix.length] = '-';
  do out[--length] = '0' + magnitude % 10;
  while (magnitude /= 10);
  return text;
}

// The bits that the column holds for `raw`. They are zero for zero, unless the column holds enum names.
INLINE u64 convert(const Context& context, const FieldRule& field, u64 raw) {
  switch (store_of(field)) {
    case STORE_BITS32:
    case STORE_WIDEN32:
      return u32(raw);
    case STORE_ZIGZAG32:
      return u32(raw) >> 1 ^ (0 - (u32(raw) & 1));
    case STORE_ZIGZAG64:
      return raw >> 1 ^ (0 - (raw & 1));
    case STORE_ENUM_NAME: {
      if (field.flags & ZERO_IS_NULL && u32(raw) == 0) return 0;
      const EnumValue* listed = find_enum_value(context, field, i32(raw));
      return span_bits(listed ? listed->name : spell_unlisted(context, field.target, i32(raw)));
    }
    default:
      return raw;
  }
}

// Writes converted bits, of any store but booleans.
INLINE void put(u8* values, u32 store, u32 index, u64 bits) {
  if (is_32_bits(store)) {
    ((u32*)values)[index] = u32(bits);
  } else if (store == STORE_WIDEN64) {
    ((u64*)values)[2ull * index] = bits;
    ((u64*)values)[2ull * index + 1] = 0;
  } else {
    ((u64*)values)[index] = bits;
  }
}

// Converts a wire value and writes it. The usual stores come first, since they need no jump.
INLINE void put_raw(const Context& context, const FieldRule& field, u8* values, u32 index, u64 raw) {
  if (store_of(field) == STORE_BITS32) ((u32*)values)[index] = u32(raw);
  else if (store_of(field) == STORE_BITS64) ((u64*)values)[index] = raw;
  else put(values, store_of(field), index, convert(context, field, raw));
}

// Makes an invalid string valid, or its row bad.
INLINE Span mend_text(const Context& context, Reader& reader, const FieldRule& field, Span span) {
  if (field.flags & REPAIR_TEXT) return repair_text(context, span);
  reader.fail();
  return {};
}

// Returns false when the time is out of range. `TimeRule::combine` is its twin.
INLINE bool combine_time(u32 rule, i64 seconds, i32 nanos, i64& time) {
  i64 scale = rule == TIME_NANOS ? 1000000000 : 1000000, part = rule == TIME_NANOS ? nanos : nanos / 1000;
  if (rule == TIME_SPARK) seconds = u64(seconds) * 1000, scale = 1000;
  u64 whole = u64(seconds) * scale;
  i64 high = __mul64hi(seconds, scale);
  time = whole + part;
  if (rule == TIME_SPARK) return high == i64(whole) >> 63;
  return high + (part >> 63) + (u64(time) < whole) == time >> 63;
}
