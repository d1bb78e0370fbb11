// The size of the character that starts with the non-ASCII byte at `at`, or minus the bytes to replace.
// Java replaces an encoded surrogate as a whole.
INLINE i32 character_size(const u8* bytes, u32 at, u32 end, bool java_text) {
  u32 first = bytes[at];
  if (first < 0xc2 || first > 0xf4) return -1;
  i32 size = first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
  u32 lowest = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
  u32 highest = first == 0xed && !java_text ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
  for (i32 done = 1; done < size; done++, lowest = 0x80, highest = 0xbf)
    if (at + done == end || bytes[at + done] < lowest || bytes[at + done] > highest) return -done;
  return first == 0xed && bytes[at + 1] > 0x9f ? -size : size;
}
