// What the writer's and the reader's kernels share.

INLINE u32 bit_width(u64 largest) { return 64 - __clzll(largest); }

// `threads` threads, of which this is number `thread`, copy bytes in words that are aligned at `to`.
INLINE void copy_together(u8* to, const u8* from, u32 count, u32 thread, u32 threads) {
  u32 head = smaller(u32(0 - u64(to)) % 8, count), words = (count - head) / 8, tail = head + words * 8;
  if (thread < head) to[thread] = from[thread];
#pragma unroll 4
  for (u32 word = thread; word < words; word += threads)
    ((u64*)(to + head))[word] = load_bytes(from + head + word * 8ull, 8);
  if (thread < count - tail) to[tail + thread] = from[tail + thread];
}

INLINE u32 varint_size(u64 value) { return (bit_width(value | 1) + 6) / 7; }
