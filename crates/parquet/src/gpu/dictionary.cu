// Samples each chunk, and builds its dictionary.
//
// A slot of the hash table ends up with the first value that has its key, whichever thread got there first. Entries are
// numbered from that alone, so the result depends on neither timing nor the hash.

// `sample_run` in choice.rs is its twin. Gives the run's start.
INLINE u32 sample_run(u32 run, u32 count) {
  u32 stride = larger(count / SAMPLE_RUNS, SAMPLE_RUN);
  return smaller(run * stride + (run * 2654435761u >> 8) % (stride - SAMPLE_RUN + 1), count);
}

// The sum of the bit widths of a run's miniblocks. The whole warp must call this.
INLINE u32 delta_widths(const SampleJob& job, u32 start, u32 end) {
  i64 least = LARGEST_DELTA;
  for (u32 at = start + 1 + lane(); at < end; at += WARP)
    least = smaller(least, delta_at(job.values.bits, at, job.delta_bits == 32));
  least = warp_combine(least, Smaller());
  u32 widths = 0;
  for (u32 first = start + 1; first < end; first += MINIBLOCK) {
    u64 excess =
        first + lane() < end ? u64(delta_at(job.values.bits, first + lane(), job.delta_bits == 32)) - least : 0;
    widths += bit_width(warp_combine(excess, Either()));
  }
  return widths;
}

// One block takes one chunk, and each warp some of its runs.
KERNEL(sample_chunk, TILE, 1024, u64, SampleJob) {
  constexpr u32 SLOTS = 2 * SAMPLE_RUNS * SAMPLE_RUN;
  __shared__ u32 holders[SLOTS];
  for (u32 slot = threadIdx.x; slot < SLOTS; slot += TILE) holders[slot] = NONE;
  __syncthreads();
  u32 values = 0, distinct = 0, widths = 0;
  for (u32 run = threadIdx.x / WARP; run < SAMPLE_RUNS; run += TILE / WARP) {
    u32 start = sample_run(run, job.count), end = smaller(start + SAMPLE_RUN, job.count);
    for (u32 at = start + lane(); at < end; at += WARP) {
      Value value = value_at(job.values, at);
      u32 slot = hash_of(job.values, value, common), holder;
      while ((holder = atomicCAS(&holders[slot++ % SLOTS], NONE, at)) != NONE &&
             !is_value_at(job.values, holder, value)) {
      }
      values++;
      distinct += holder == NONE;
    }
    if (job.delta_bits) widths += delta_widths(job, start, end);
  }
  values = warp_sum(values), distinct = warp_sum(distinct);
  if (lane() != 0) return;
  atomicAdd(&job.sample->values, values);
  atomicAdd(&job.sample->distinct, distinct);
  atomicAdd(&job.sample->delta_widths, u64(widths));
}

INLINE bool has_overflowed(const DictionaryJob& job) {
  return job.count > MOST_ENTRIES && __ldcg(&job.tally->entries) > MOST_ENTRIES;
}

// The slot of the value at `index`, which it takes if it is new. NONE once the dictionary has overflowed.
INLINE u32 find_slot(const DictionaryJob& job, u32 index, Value value, u64 seed, bool& is_new) {
  constexpr u32 LONG_PROBE = 64;
  u32 slot = u64(hash_of(job.values, value, seed)) * job.slot_count >> 32;
  for (u32 probes = 1;; probes++, slot = slot + 1 == job.slot_count ? 0 : slot + 1) {
    u32* first = &job.slots[slot].first;
    u32 holder = __ldcg(first);
    if (!holder) holder = atomicCAS(first, 0u, index + 1);
    is_new = !holder;
    if (is_new) return slot;
    if (is_value_at(job.values, holder - 1, value)) {
      if (index + 1 < holder) atomicMin(first, index + 1);
      return slot;
    }
    // A table fills up only when it has more entries than a dictionary may.
    if (probes > job.slot_count || (probes % LONG_PROBE == 0 && has_overflowed(job))) return NONE;
  }
}

KERNEL(insert_values, TILE, 1024, u64, DictionaryJob) {
  if (any_lane(has_overflowed(job))) return;
  u32 entries = 0;
  u64 string_bytes = 0;
  for (u32 step = 0; step < TILE; step += WARP) {
    u32 index = warp_tile(block) * TILE + step + lane(), slot = NONE;
    if (index < job.count) {
      Value value = value_at(job.values, index);
      bool is_new;
      job.value_slots[index] = slot = find_slot(job, index, value, common, is_new);
      if (is_new) entries++, string_bytes += value.length;
    }
    // A common value would otherwise queue an atomic for each of its occurrences.
    u32 peers = lanes_with(slot);
    if (slot != NONE && lane() == lowest_lane(peers)) atomicAdd(&job.slots[slot].count_or_key, u32(__popc(peers)));
  }
  entries = warp_sum(entries), string_bytes = warp_sum(string_bytes);
  if (lane() == 0 && entries) atomicAdd(&job.tally->entries, u64(entries));
  if (lane() == 0 && string_bytes) atomicAdd(&job.tally->string_bytes, string_bytes);
}

INLINE bool is_first_of_its_key(const DictionaryJob& job, u32 index) {
  return index < job.count && job.slots[job.value_slots[index]].first == index + 1;
}

KERNEL(count_firsts, TILE, 2048, u64, DictionaryJob) {
  u32 tile = warp_tile(block), firsts = 0;
#pragma unroll
  for (u32 step = 0; step < TILE; step += WARP) firsts += is_first_of_its_key(job, tile * TILE + step + lane());
  firsts = warp_sum(firsts);
  if (lane() == 0 && tile * TILE < job.count) job.tile_starts[tile] = firsts;
}

// Numbers the entries by first appearance, and leaves each one's class of frequency in `ranks`.
KERNEL(number_entries, TILE, 2048, u64, DictionaryJob) {
  u32 tile = warp_tile(block);
  if (tile * TILE >= job.count) return;
  u32 next = job.tile_starts[tile],
      end = (tile + 1) * TILE < job.count ? job.tile_starts[tile + 1] : job.tally->entries;
  for (u32 index = tile * TILE + lane(); next < end; index += WARP) {
    bool is_first = is_first_of_its_key(job, index);
    u32 firsts = ballot(is_first), key = next + __popc(firsts & lanes_below());
    next += __popc(firsts);
    if (!is_first) continue;
    u32& count_or_key = job.slots[job.value_slots[index]].count_or_key;
    job.by_appearance[key] = index;
    job.ranks[key] = __clz(count_or_key);
    count_or_key = key;
  }
}

// One block sorts one dictionary's entries by class, keeping their order within each. Each warp takes a run of them.
KERNEL(rank_entries, RANK_THREADS, 1024, u64, DictionaryJob) {
  constexpr u32 WARPS = RANK_THREADS / WARP, CLASSES = 32;
  // One block has little to hide its loads behind, so it makes this many at once.
  constexpr u32 AHEAD = 8;
  __shared__ u32 next_ranks[CLASSES][WARPS];
  u32 entries = job.tally->entries, warp = threadIdx.x / WARP, run = (entries + WARPS - 1) / WARPS;
  u32 start = smaller(warp * run, entries), end = smaller(start + run, entries), total;
  u32& own_counter = next_ranks[threadIdx.x / WARPS][threadIdx.x % WARPS];
  own_counter = 0;
  __syncthreads();
#pragma unroll 8
  for (u32 key = start + lane(); key < end; key += WARP) atomicAdd(&next_ranks[global(job.ranks)[key]][warp], 1u);
  __syncthreads();
  own_counter = block_sum_before<RANK_THREADS>(own_counter, total);
  __syncthreads();
  for (u32 first = start; first < end; first += AHEAD * WARP) {
    u32 classes[AHEAD], values[AHEAD];
#pragma unroll
    for (u32 step = 0, key = first + lane(); step < AHEAD; step++, key += WARP) {
      classes[step] = key < end ? job.ranks[key] : NONE;
      values[step] = key < end ? job.by_appearance[key] : 0;
    }
#pragma unroll
    for (u32 step = 0, key = first + lane(); step < AHEAD; step++, key += WARP) {
      u32 peers = lanes_with(classes[step]), rank = 0;
      if (key < end && lane() == lowest_lane(peers))
        rank = atomicAdd(&next_ranks[classes[step]][warp], u32(__popc(peers)));
      rank = from_lane(rank, lowest_lane(peers)) + __popc(peers & lanes_below());
      if (key >= end) continue;
      job.ranks[key] = rank;
      job.by_frequency[rank] = values[step];
    }
  }
}
