// A warp shares one lane's long run of records, or of packed values.
//
// Each record's length leads to the next, so a lane on its own waits on memory for every one. Instead each lane guesses
// where a record starts in its segment of the bytes. A guess counts only if the lane before it arrives there.

// A lane takes this many records on its own, before it asks for help.
constexpr u32 OWN_RECORDS = 32;
// While more lanes than this have records left, they are faster side by side.
constexpr u32 MOST_HELPED_LANES = 6;
// Help is worth it when the message has room for this many more records, of a mean size up to this.
constexpr u32 LEAST_SHARED_RECORDS = 64, LARGEST_SHARED_RECORD = 1024;
constexpr u32 RECORDS_PER_SEGMENT = 16, PLAUSIBLE_RECORDS = 3;

// The rest of a message, which starts at a record with this tag. A length of 0 asks for no help.
struct RecordRun {
  Span rest;
  u32 tag, segment_bytes;
};

// Some whole records, end to end.
struct Records {
  u32 start, end, count;
};

// `own_bytes` is the size of the OWN_RECORDS that the lane has just taken.
INLINE RecordRun ask_for_help(Span rest, u32 tag, u32 own_bytes) {
  u32 mean = own_bytes / OWN_RECORDS;
  bool is_worth = tag % 8 == LENGTH && mean <= LARGEST_SHARED_RECORD && rest.length > mean * LEAST_SHARED_RECORDS;
  return {is_worth ? rest : Span{}, tag, mean * RECORDS_PER_SEGMENT};
}

// The lanes to help. The whole warp must call this.
INLINE u32 helped_lanes(const RecordRun& run) {
  u32 lanes = ballot(run.rest.length != 0);
  return u32(__popc(lanes)) <= MOST_HELPED_LANES ? lanes : 0;
}

INLINE Span span_from_lane(Span span, u32 owner) {
  return {from_lane(span.start, owner), from_lane(span.length, owner)};
}

INLINE RecordRun run_from_lane(const RecordRun& run, u32 owner) {
  return {span_from_lane(run.rest, owner), from_lane(run.tag, owner), from_lane(run.segment_bytes, owner)};
}

// Up to `most` records of the run that start from `start` and before `limit`. It stops ahead of anything else.
INLINE Records follow(const Context& context, const RecordRun& run, u32 start, u32 limit, u32 most) {
  Reader reader(context, {start, run.rest.start + run.rest.length - start});
  Records records = {start, start, 0};
  while (records.end < limit && records.count < most && reader.tag() == run.tag) {
    reader.delimited();
    if (reader.failed) break;
    records.end = reader.at;
    records.count++;
  }
  return records;
}

// The first place before `limit` from which a few records follow, or else `limit`.
INLINE u32 guess_start(const Context& context, const RecordRun& run, u32 start, u32 limit) {
  const u8* bytes = (const u8*)words_of(context, run.rest.start);
  u8 first_byte = run.tag < 0x80 ? run.tag : run.tag | 0x80;
  for (;; start++) {
    while (start < limit && bytes[start] != first_byte) start++;
    if (start >= limit || follow(context, run, start, NONE, PLAUSIBLE_RECORDS).count == PLAUSIBLE_RECORDS) return start;
  }
}

// Takes some records off the front of `run`, and gives each lane its part of them. The whole warp must call this.
INLINE Records share_records(const Context& context, RecordRun& run) {
  auto boundary = [&](u32 segment) { return run.rest.start + smaller(segment * run.segment_bytes, run.rest.length); };
  u32 start = boundary(lane()), limit = boundary(lane() + 1);
  Span ahead = {boundary(lane() + WARP), boundary(lane() + WARP + 1) - boundary(lane() + WARP)};
  for (u32 line = 0; line < ahead.length; line += 128) prefetch(bytes_of(context, ahead) + line);
  if (lane() > 0) start = guess_start(context, run, start, limit);
  Records own = follow(context, run, start, limit, NONE);

  auto arrival = [&] {
    u32 before = __shfl_up_sync(ALL_LANES, own.end, 1);
    return lane() ? before : run.rest.start;
  };
  // A wrong guess often falls in with the true records, and then leaves the next lane's guess right.
  start = arrival();
  if (start != own.start && start >= boundary(lane())) own = follow(context, run, start, limit, NONE);
  u32 strays = ballot(arrival() != own.start), linked = strays ? lowest_lane(strays) : WARP;
  u32 end = from_lane(own.end, linked - 1);
  run.rest = {end, run.rest.start + run.rest.length - end};
  return lane() < linked ? own : Records{end, end, 0};
}

// Passes over the records that start each lane's `rest`, if they are to be shared. The whole warp must call this.
COLD Records count_long_runs(const Context& context, Span rest, u32 tag, u32 own_bytes) {
  RecordRun own = ask_for_help(rest, tag, own_bytes);
  Records passed = {};
  for (u32 lanes = helped_lanes(own); lanes; lanes &= lanes - 1) {
    RecordRun run = run_from_lane(own, lowest_lane(lanes));
    u32 count = 0;
    for (u32 part; any_lane((part = share_records(context, run).count) != 0);) count += part;
    count = warp_sum(count);
    if (lane() == lowest_lane(lanes)) passed = {rest.start, run.rest.start, count};
  }
  return passed;
}

// The varints that end in every `step`th word of `run`, from its `first`. The run may not be empty.
INLINE u32 count_varint_ends(const Context& context, Span run, u32 first, u32 step) {
  const u64* words = words_of(context, run.start);
  u32 last = run.start + run.length - 1, count = 0;
  for (u32 word = run.start / 8 + first; word <= last / 8; word += step) {
    u64 ends = ~words[word] & HIGH_BITS;
    if (word == run.start / 8) ends &= ~0ull << run.start % 8 * 8;
    if (word == last / 8) ends <<= (7 - last % 8) * 8;
    count += __popcll(ends);
  }
  return count;
}

// Counts each lane's packed varints. The whole warp must call this.
INLINE u32 count_varints(const Context& context, Span run) {
  constexpr u32 LONG_RUN = 1024;
  u32 count = run.length && run.length <= LONG_RUN ? count_varint_ends(context, run, 0, 1) : 0;
  for (u32 lanes = ballot(run.length > LONG_RUN); lanes; lanes &= lanes - 1) {
    u32 total = warp_sum(count_varint_ends(context, span_from_lane(run, lowest_lane(lanes)), lane(), WARP));
    if (lane() == lowest_lane(lanes)) count = total;
  }
  return count;
}
