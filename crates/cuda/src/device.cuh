// What every kernel starts from: integer names, warp and block primitives, and the KERNEL macro.
//
// Every lane of a warp must reach a warp primitive together. The emulator checks this.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int i32;
typedef long long i64;

#define INLINE __device__ __forceinline__
// For rare paths, to keep them out of their callers' registers.
#define COLD __device__ __noinline__

constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;
constexpr u32 NONE = 0xffffffffu;

template <typename T>
INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}
template <typename T>
INLINE T larger(T a, T b) {
  return a < b ? b : a;
}

INLINE u32 lane() { return threadIdx.x % WARP; }
INLINE u32 lane_bit() { return 1u << lane(); }
INLINE u32 lanes_below() { return lane_bit() - 1; }
INLINE u32 ballot(bool vote) { return __ballot_sync(ALL_LANES, vote); }
INLINE bool any_lane(bool vote) { return ballot(vote) != 0; }
// The lanes that have this lane's `value`.
INLINE u32 lanes_with(u32 value) { return __match_any_sync(ALL_LANES, value); }
INLINE u32 lowest_lane(u32 lanes) { return __ffs(lanes) - 1; }
template <typename T>
INLINE T from_lane(T value, u32 source) {
  return __shfl_sync(ALL_LANES, value, source);
}

INLINE u32 warp_min(u32 value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(ALL_LANES, value);
#else
  for (u32 step = 1; step < WARP; step *= 2) value = smaller(value, from_lane(value, lane() ^ step));
  return value;
#endif
}

INLINE u32 warp_or(u32 value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_or_sync(ALL_LANES, value);
#else
  for (u32 step = 1; step < WARP; step *= 2) value |= from_lane(value, lane() ^ step);
  return value;
#endif
}

template <typename T>
INLINE T warp_sum(T value) {
  for (u32 step = 1; step < WARP; step *= 2) value += from_lane(value, lane() ^ step);
  return value;
}

// Combines the values of each aligned group of `lanes`, a power of two.
template <typename T, typename Combine>
INLINE T warp_combine(T value, Combine combine, u32 lanes = WARP) {
  for (u32 step = 1; step < lanes; step *= 2) value = combine(value, from_lane(value, lane() ^ step));
  return value;
}

// The sum over this lane and those below it.
template <typename T>
INLINE T warp_running_sum(T value) {
  for (u32 step = 1; step < WARP; step *= 2) {
    T below = __shfl_up_sync(ALL_LANES, value, step);
    if (lane() >= step) value += below;
  }
  return value;
}

// The sum over the threads before this one, and over all THREADS of the block.
template <u32 THREADS, typename T>
INLINE T block_sum_before(T value, T& total) {
  // Aligned, so that the wide loads which read it touch no neighbour.
  alignas(16) __shared__ T warp_totals[THREADS / WARP];
  T running = warp_running_sum(value);
  __syncthreads();
  if (lane() == WARP - 1) warp_totals[threadIdx.x / WARP] = running;
  __syncthreads();
  T before = running - value;
  total = 0;
  for (u32 warp = 0; warp < THREADS / WARP; warp++) {
    if (warp < threadIdx.x / WARP) before += warp_totals[warp];
    total += warp_totals[warp];
  }
  return before;
}

// From 1 to 8 bytes, with no read of an aligned word that holds none of them.
INLINE u64 load_bytes(const u8* address, u32 count) {
  u32 skipped = u64(address) % 8 * 8;
  const u64* word = (const u64*)(address - skipped / 8);
  u64 bytes = word[0] >> skipped;
  if (skipped + count * 8 > 64) bytes |= word[1] << (64 - skipped);
  return bytes & (~0ull >> (64 - count * 8));
}

// Stirs a word into a hash, whose high half is the good one.
INLINE u64 mix(u64 state, u64 word) {
  state = (state ^ word) * 0x9e3779b97f4a7c15ull;
  return (state ^ state >> 32) * 0xd6e8feb86659fd93ull;
}

INLINE u64 hash_bytes(u64 seed, const u8* bytes, u32 length) {
  u64 state = mix(seed, length);
  for (u32 at = 0; at < length; at += 8) state = mix(state, load_bytes(bytes + at, smaller(length - at, 8u)));
  return state;
}

INLINE bool are_equal_bytes(const u8* left, const u8* right, u32 length) {
  for (u32 at = 0; at < length; at += 8)
    if (load_bytes(left + at, smaller(length - at, 8u)) != load_bytes(right + at, smaller(length - at, 8u)))
      return false;
  return true;
}

INLINE bool bit_at(const u32* bitmap, u32 index) { return bitmap[index / 32] >> (index % 32) & 1; }
// Returns whether the bit was clear.
INLINE bool set_bit(u32* bitmap, u32 index) {
  u32 bit = 1u << (index % 32);
  return !(atomicOr(&bitmap[index / 32], bit) & bit);
}

// The index of the last of `count` ascending values that is at most `target`. The first one must be.
template <typename T>
INLINE u32 last_at_most(const T* values, u32 count, T target) {
  u32 low = 0;
  while (count > 1) {
    u32 half = count / 2;
    if (values[low + half] <= target) low += half;
    count -= half;
  }
  return low;
}

// Tells the compiler that a pointer read from memory is to global memory, which makes its loads cheaper.
template <typename T>
INLINE T* global(T* pointer) {
#ifndef EMULATOR
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

INLINE void prefetch(const void* address) {
#ifndef EMULATOR
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// The same, into the multiprocessor's own cache.
INLINE void prefetch_near(const void* address) {
#ifndef EMULATOR
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
#endif
}

template <typename Common, typename Job>
struct Launch {
  const Job* jobs;
  // For each job, the blocks of those before it. In a sliced launch that is within a slice, and then come each job's
  // own.
  const u32* first_blocks;
  // `slice_blocks` is 0 unless the launch is sliced.
  u32 job_count, slice_blocks;
  Common common;

  // Finds this block's job, and its index in that job. Returns false for a block that only pads a slice.
  INLINE bool find_block(u32& job, u32& block) const {
    u32 slice = slice_blocks ? blockIdx.x / slice_blocks : 0, place = blockIdx.x - slice * slice_blocks;
    job = last_at_most(first_blocks, job_count, place);
    block = place - first_blocks[job];
    if (!slice_blocks) return true;
    u32 end = job + 1 < job_count ? first_blocks[job + 1] : slice_blocks;
    block += slice * (end - first_blocks[job]);
    return block < first_blocks[job_count + job];
  }
};

#ifndef EMULATOR
#define ENTRY_POINT(name, threads, blocks_per_sm, ...) \
  extern "C" __global__ void __launch_bounds__(threads, blocks_per_sm) name(const __grid_constant__ __VA_ARGS__ launch)
#endif

// Defines a kernel whose body sees `common`, its block's `job`, and `block`, the index of the block in that job.
// Registers are limited so that `resident` threads fit on a multiprocessor.
#define KERNEL(name, threads, resident, Common, Job)                         \
  INLINE void name##_block(const Common& common, const Job& job, u32 block); \
  ENTRY_POINT(name, threads, resident / threads, Launch<Common, Job>) {      \
    u32 index, block;                                                        \
    if (!launch.find_block(index, block)) return;                            \
    const Job job = launch.jobs[index];                                      \
    name##_block(launch.common, job, block);                                 \
  }                                                                          \
  INLINE void name##_block(const Common& common, const Job& job, u32 block)

// What a KERNEL becomes while another one is compiled: a function that nothing calls. The host finds kernels by the
// lines that start with the macro's name.
#define OMITTED_KERNEL(name, threads, resident, Common, Job) \
  INLINE void name##_block(const Common& common, const Job& job, u32 block)
