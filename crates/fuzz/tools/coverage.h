// Counts the basic blocks of emulated kernels where libFuzzer sees them. GCC calls this function in each.

extern "C" {
// Defined in main.rs.
extern unsigned char KERNEL_COUNTERS[1 << 15];
extern __attribute__((visibility("hidden"))) const char __ehdr_start;

__attribute__((visibility("hidden"), no_sanitize_coverage, noinline)) void __sanitizer_cov_trace_pc() {
  unsigned long place = static_cast<const char*>(__builtin_return_address(0)) - &__ehdr_start;
  // A call takes at least four bytes. Counts saturate, since those of whole warps would often wrap to zero.
  unsigned char& count = KERNEL_COUNTERS[place / 4 % sizeof KERNEL_COUNTERS];
  count += count < 255;
}
}
