// Decodes a block's sequences (RFC 8878, section 3.1.1.3.2), with one warp.
//
// Only the chain of FSE states is serial. All lanes follow it for 32 sequences, each remembers one step, and they then
// read the extra bits side by side.

// The three codes of a sequence, in the order of their tables.
constexpr u32 LITERAL_LENGTH = 0, OFFSET = 1, MATCH_LENGTH = 2, CODES = 3;
// How a block gives a table.
constexpr u32 PREDEFINED_TABLE = 0, RLE_TABLE = 1, DESCRIBED_TABLE = 2, REPEATED_TABLE = 3;
constexpr u32 MOST_LENGTH_ACCURACY = 9, MOST_OFFSET_ACCURACY = 8;
// The extra bits of the three codes and those of their next states.
constexpr u32 MOST_SEQUENCE_BITS = 16 + 31 + 16 + 2 * MOST_LENGTH_ACCURACY + MOST_OFFSET_ACCURACY;
constexpr u32 STAGED_SEQUENCE_WORDS = 96;
static_assert(WARP * MOST_SEQUENCE_BITS <= (STAGED_SEQUENCE_WORDS - 2) * 32, "sequences pass the staged words");

// The least value of each symbol, and the end of the last one's values.
__device__ const u32 LITERAL_LENGTHS[] = {0,   1,   2,   3,    4,    5,    6,    7,     8,     9,     10,    11, 12,
                                          13,  14,  15,  16,   18,   20,   22,   24,    28,    32,    40,    48, 64,
                                          128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536, 131072};
__device__ const u32 MATCH_LENGTHS[] = {3,  4,   5,   6,   7,    8,    9,    10,   11,    12,    13,    14,    15, 16,
                                        17, 18,  19,  20,  21,   22,   23,   24,   25,    26,    27,    28,    29, 30,
                                        31, 32,  33,  34,  35,   37,   39,   41,   43,    47,    51,    59,    67, 83,
                                        99, 131, 259, 515, 1027, 2051, 4099, 8195, 16387, 32771, 65539, 131075};

__device__ const short PREDEFINED_PROBABILITIES[CODES][MOST_SYMBOLS] = {
    {4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1},
    {1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1},
    {1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,  1,  1,  1,  1,  1,  1, 1,
     1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1}};

struct Sequence {
  u32 literal_length, match_length;
  // From 1 to 3 for a repeat offset, and else 3 more than the offset.
  u32 offset_value;
};

// A decoded sequence is stored in one word, which leaves room for offsets of up to a gibibyte.
constexpr u32 LENGTH_BITS = 17, OFFSET_VALUE_BITS = 64 - 2 * LENGTH_BITS;

INLINE u64 pack(Sequence sequence) {
  return u64(sequence.offset_value) << 2 * LENGTH_BITS | u64(sequence.match_length - SHORTEST_MATCH) << LENGTH_BITS |
         sequence.literal_length;
}

INLINE Sequence unpack(u64 word) {
  return {low_bits(word, LENGTH_BITS), low_bits(word >> LENGTH_BITS, LENGTH_BITS) + SHORTEST_MATCH,
          u32(word >> 2 * LENGTH_BITS)};
}

// A warp's shared memory.
struct SequencesMemory {
  FseEntry tables[CODES][1 << MOST_LENGTH_ACCURACY];
  u32 staged[STAGED_SEQUENCE_WORDS];
  Distribution distribution;
};

struct ExtraBitsOf {
  u32 code;

  INLINE u32 operator()(u32 symbol) const {
    if (code == OFFSET) return symbol;
    const u32* least = code == LITERAL_LENGTH ? LITERAL_LENGTHS : MATCH_LENGTHS;
    return bit_width(least[symbol + 1] - least[symbol]) - 1;
  }
};

INLINE u32 symbols_of(u32 code) { return code == LITERAL_LENGTH ? 36 : code == OFFSET ? 32 : 53; }

// `sequences` is a block's, and is not empty.
INLINE u32 table_mode(const u8* stored, Range sequences, u32 code) {
  return stored[sequences.at] >> (6 - 2 * code) & 3;
}

INLINE u32 read_code_distribution(const u8* stored, Range& range, u32 code, Distribution& distribution) {
  u32 most_accuracy = code == OFFSET ? MOST_OFFSET_ACCURACY : MOST_LENGTH_ACCURACY;
  return read_distribution(stored, range, symbols_of(code), most_accuracy, distribution);
}

// Builds the table of `code`, and takes what describes it from the start of `range`. Gives its accuracy, or NONE.
INLINE u32 read_table(const u8* stored, Range& range, u32 code, u32 mode, SequencesMemory& memory) {
  ExtraBitsOf extra_bits = {code};
  if (mode == RLE_TABLE) {
    u64 symbol;
    if (!read_number(stored, range, 1, symbol) || symbol >= symbols_of(code)) return NONE;
    if (lane() == 0) memory.tables[code][0] = FseEntry::of(symbol, extra_bits(symbol), 0, 0);
    return 0;
  }
  u32 accuracy = code == OFFSET ? 5 : 6;
  if (mode == PREDEFINED_TABLE) {
    for (u32 symbol = lane(); symbol < MOST_SYMBOLS; symbol += WARP)
      memory.distribution.probabilities[symbol] = PREDEFINED_PROBABILITIES[code][symbol];
  } else {
    accuracy = read_code_distribution(stored, range, code, memory.distribution);
  }
  if (accuracy != NONE) build_fse_table(memory.distribution, accuracy, extra_bits, memory.tables[code]);
  return accuracy;
}

// Moves the start of an earlier block's `sequences` to what describes the table of `code`.
INLINE bool seek_table(const u8* stored, Range& sequences, u32 code, Distribution& distribution) {
  Range whole = sequences;
  sequences.at++;
  for (u32 before = 0; before < code; before++) {
    u32 mode = table_mode(stored, whole, before);
    if (mode == RLE_TABLE && !skip(sequences, 1)) return false;
    if (mode == DESCRIBED_TABLE && read_code_distribution(stored, sequences, before, distribution) == NONE)
      return false;
  }
  return true;
}

// As `read_table`, for a block whose table may be that of `source`: the sequences of the latest block that gave one.
INLINE u32 read_or_repeat_table(const u8* stored, Range& range, u32 code, bool is_repeated, Range source,
                                SequencesMemory& memory) {
  if (source.size() == 0) return NONE;
  Range description = is_repeated ? source : range;
  if (is_repeated && !seek_table(stored, description, code, memory.distribution)) return NONE;
  u32 accuracy = read_table(stored, description, code, table_mode(stored, source, code), memory);
  if (!is_repeated) range = description;
  return accuracy;
}

// The entries of a sequence's three states.
struct SequenceEntries {
  FseEntry literal_length, offset, match_length;
};

// The sequence whose extra bits end at `place`.
INLINE Sequence read_sequence(const u32* staged, u32 place, SequenceEntries entries) {
  u32 offset = take_bits(staged, place, entries.offset.extra_bits());
  u32 match_length = take_bits(staged, place, entries.match_length.extra_bits());
  u32 literal_length = take_bits(staged, place, entries.literal_length.extra_bits());
  return {LITERAL_LENGTHS[entries.literal_length.symbol()] + literal_length,
          MATCH_LENGTHS[entries.match_length.symbol()] + match_length, (1u << entries.offset.symbol()) + offset};
}

// `states` are the first sequence's.
INLINE bool follow_states(Bitstream stream, u32 (&states)[CODES], const Block& block, SequencesMemory& memory) {
  SequenceEntries entries = {};
  bool is_too_far = false;
  for (u32 done = 0; done < block.sequence_count; done += WARP) {
    u32 count = smaller(block.sequence_count - done, WARP);
    u32 top = stage<STAGED_SEQUENCE_WORDS, WARP>(stream, memory.staged), place = top, own_place = top;
    SequenceEntries own = {};
#pragma unroll 4
    for (u32 step = 0; step < count; step++) {
      entries = {memory.tables[LITERAL_LENGTH][states[LITERAL_LENGTH]], memory.tables[OFFSET][states[OFFSET]],
                 memory.tables[MATCH_LENGTH][states[MATCH_LENGTH]]};
      if (step == lane()) {
        own = entries;
        own_place = place;
      }
      // One sum adds up the three entries' `all_bits`.
      place -= u8(entries.literal_length.packed + entries.offset.packed + entries.match_length.packed);
      u32 bits = bits_at(memory.staged, place), offset_bits = entries.offset.state_bits();
      states[OFFSET] = entries.offset.next_state(bits);
      states[MATCH_LENGTH] = entries.match_length.next_state(bits >> offset_bits);
      states[LITERAL_LENGTH] =
          entries.literal_length.next_state(bits >> (offset_bits + entries.match_length.state_bits()));
    }
    stream.end -= top - place;
    Sequence sequence = read_sequence(memory.staged, own_place, own);
    is_too_far |= sequence.offset_value >> OFFSET_VALUE_BITS != 0;
    if (lane() < count) block.decoded_sequences[done + lane()] = pack(sequence);
  }
  // No states follow the last sequence.
  stream.end += entries.literal_length.state_bits() + entries.offset.state_bits() + entries.match_length.state_bits();
  return !any_lane(is_too_far) && stream.end == stream.first;
}

// Lane N has in `source` the sequences of the frame's latest block that gave a table for code N, which may be this one.
INLINE bool decode_sequences(const u8* stored, const Block& block, Range source, SequencesMemory& memory) {
  Range range = block.sequences;
  bool has_reserved_bits = stored[range.at++] % 4;
  if (has_reserved_bits) return false;
  // Every lane must be done with the tables of the warp's last block.
  __syncwarp();
  u32 own_accuracy = 0;
#pragma unroll 1
  for (u32 code = 0; code < CODES; code++) {
    bool is_repeated = table_mode(stored, block.sequences, code) == REPEATED_TABLE;
    Range code_source = {from_lane(source.at, code), from_lane(source.end, code)};
    u32 accuracy = read_or_repeat_table(stored, range, code, is_repeated, code_source, memory);
    if (accuracy == NONE) return false;
    if (lane() == code) own_accuracy = accuracy;
  }

  Bitstream stream;
  if (!open_bitstream(stored, range, stream)) return false;
  u32 top = stage<STAGED_SEQUENCE_WORDS, WARP>(stream, memory.staged), place = top, states[CODES];
#pragma unroll
  for (u32 code = 0; code < CODES; code++)
    states[code] = take_bits(memory.staged, place, from_lane(own_accuracy, code));
  stream.end -= top - place;
  return follow_states(stream, states, block, memory);
}
