// From an Arrow array of rows to the spans of their messages.

// Reads one of Confluent's varints. A zigzag one may not be negative.
INLINE u64 read_index(const RowsJob& job, Reader& reader) {
  u32 size;
  u64 raw = reader.varint(size);
  if (job.envelope == CONFLUENT_UNSIGNED) return raw;
  if (raw % 2) reader.fail();
  return raw / 2;
}

// `header.rs` is its twin.
INLINE void pass_confluent_header(const Context& context, const RowsJob& job, Reader& reader) {
  u32 magic = u8(reader.peek(reader.at));
  if (magic > 1) reader.fail();
  reader.skip(magic == 0 ? 1 + 4 : 1 + 16);
  if (job.envelope == CONFLUENT_NO_INDEXES) return;
  const u32* wanted = context.indexes;
  u64 count = read_index(job, reader);
  // A count of zero stands for the one index 0.
  if (count == 0 ? job.index_count != 1 || wanted[0] != 0 : count != job.index_count) reader.fail();
  for (u32 at = 0; at < count && !reader.failed; at++)
    if (read_index(job, reader) != wanted[at]) reader.fail();
}

INLINE Span row_span(const Context& context, const RowsJob& job, u32 row) {
  i64 start, length;
  if (job.layout == LARGE_OFFSETS) {
    start = ((const i64*)job.starts)[row];
    length = ((const i64*)job.starts)[row + 1] - start;
  } else {
    start = ((const i32*)job.starts)[row];
    length = job.layout == STARTS_AND_SIZES ? job.sizes[row] : ((const i32*)job.starts)[row + 1] - start;
  }
  if (start >= job.first_byte && length >= 0 && length <= job.end_byte - start)
    return {u32(start - job.first_byte) + job.misalignment, u32(length)};
  context.status->has_invalid_input = 1;
  return {};
}

KERNEL(find_rows, TILE, 1024, Context, RowsJob) {
  u32 row = block * TILE + threadIdx.x;
  u64 bit = job.first_bit + row;
  bool is_present = row < job.count && (!job.validity || job.validity[bit / 8] >> bit % 8 & 1);
  Reader reader(common, is_present ? row_span(common, job, row) : Span{});
  if (is_present && job.envelope != FIXED_HEADER) pass_confluent_header(common, job, reader);
  else if (is_present) reader.skip(job.header_bytes);
  if (reader.failed) mark_row(common, nullptr, row, MALFORMED);
  u32 present = ballot(is_present && !reader.failed);
  if (row >= job.count) return;
  job.spans[row] = {reader.at, reader.end - reader.at};
  if (lane() == 0) job.present[row / WARP] = present;
}

// Copies the values of a view array into one buffer, a warp sharing each value.
KERNEL(gather_views, TILE, 1024, u64, ViewsJob) {
  constexpr u32 LONGEST_INLINE = 12;
  u32 row = block * TILE + threadIdx.x, tile_total;
  const u32* view = job.views + 4ull * row;
  u32 length = row < job.count ? view[0] : 0;
  u32 start = u32(job.tile_starts[block]) + block_sum_before<TILE>(length, tile_total);
  if (row < job.count) job.offsets[row] = start;
  if (row == job.count - 1) job.offsets[job.count] = start + length;
  u64 source = length > LONGEST_INLINE ? job.buffers[view[2]] + view[3] : u64(view + 1);
  for (u32 owner = 0; owner < WARP; owner++) {
    const u8* from = (const u8*)from_lane(source, owner);
    u8* to = job.bytes + from_lane(start, owner);
    for (u32 byte = lane(), count = from_lane(length, owner); byte < count; byte += WARP) to[byte] = from[byte];
  }
}
