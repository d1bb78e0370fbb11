// What the writer's kernels share: reading, comparing and writing values.

// In a kernel whose warps each take a tile, the index of this warp's.
INLINE u32 warp_tile(u32 block) { return block * (TILE / WARP) + threadIdx.x / WARP; }

struct Value {
  u64 bits;
  u32 length;

  INLINE const u8* bytes() const { return (const u8*)bits; }
};

INLINE Value value_at(const Values& values, u32 index) {
  return {global(values.bits)[index], values.lengths ? values.lengths[index] : 0};
}

INLINE u32 hash_of(const Values& values, Value value, u64 seed) {
  return (values.lengths ? hash_bytes(seed, value.bytes(), value.length) : mix(seed, value.bits)) >> 32;
}

INLINE bool is_value_at(const Values& values, u32 index, Value value) {
  Value other = value_at(values, index);
  if (!values.lengths) return other.bits == value.bits;
  return other.length == value.length && are_equal_bytes(other.bytes(), value.bytes(), value.length);
}

// The difference from the value before `index`, with wrapping at the number's width.
INLINE i64 delta_at(const u64* bits, u32 index, bool is_narrow) {
  u64 delta = bits[index] - bits[index - 1];
  return is_narrow ? i64(i32(delta)) : i64(delta);
}

constexpr i64 LARGEST_DELTA = ~0ull >> 1;

struct Smaller {
  template <typename T>
  INLINE T operator()(T a, T b) const {
    return smaller(a, b);
  }
};
struct Larger {
  template <typename T>
  INLINE T operator()(T a, T b) const {
    return larger(a, b);
  }
};
struct Either {
  template <typename T>
  INLINE T operator()(T a, T b) const {
    return a | b;
  }
};

// These return the end of what they wrote.
INLINE u8* put_varint(u8* out, u64 value) {
  for (; value >= 0x80; value >>= 7) *out++ = u8(value) | 0x80;
  *out = u8(value);
  return out + 1;
}

INLINE u8* put_bytes(u8* out, u64 bits, u32 count) {
  for (u32 byte = 0; byte < count; byte++) out[byte] = u8(bits >> byte * 8);
  return out + count;
}
