// Enough of NVIDIA's driver to list GPUs and to hold arrays, in host memory, and an NVRTC that compiles nothing.
// The compiler's -D flags say what it reports.

#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, MEMORY_POOLS_SUPPORTED = 115, INVALID_VALUE = 1 };
enum { NOT_INITIALIZED = 3 };

// As the real one, it serves only the process that started it.
static pid_t started_by;

int cuInit(unsigned flags) {
  if (INIT_STATUS == 0 && !started_by) started_by = getpid();
  return started_by && started_by != getpid() ? NOT_INITIALIZED : INIT_STATUS;
}

int cuCtxPushCurrent_v2(void* context) {
  if (started_by != getpid()) abort();
  return 0;
}

int cuDriverGetVersion(int* version) {
  *version = VERSION;
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = DEVICES;
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}

int cuDeviceGetName(char* name, int size, int device) {
  snprintf(name, size, "Mock %d", device);
  return 0;
}

int cuDeviceTotalMem_v2(size_t* bytes, int device) {
  *bytes = (size_t)16 << 30;
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  if (attribute == CAPABILITY_MAJOR) *value = CAPABILITY / 10;
  else if (attribute == CAPABILITY_MINOR) *value = CAPABILITY % 10;
  else if (attribute == MEMORY_POOLS_SUPPORTED) *value = HAS_POOLS;
  else return INVALID_VALUE;
  return 0;
}

// These have nothing to do, since all work is done at once. They ignore their arguments.
#define SUCCEEDS(name) \
  int name(void) { return 0; }

SUCCEEDS(cuDevicePrimaryCtxRetain)
SUCCEEDS(cuCtxPopCurrent_v2)
SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuMemPoolCreate)
SUCCEEDS(cuMemPoolSetAttribute)
SUCCEEDS(cuMemPoolGetAttribute)
SUCCEEDS(cuMemHostRegister_v2)
SUCCEEDS(cuPointerGetAttributes)
SUCCEEDS(cuStreamCreate)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuStreamDestroy_v2)
SUCCEEDS(cuEventCreate)
SUCCEEDS(cuEventRecord)
SUCCEEDS(cuEventQuery)
SUCCEEDS(cuEventSynchronize)
SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(nvrtcCreateProgram)
SUCCEEDS(nvrtcDestroyProgram)

int cuMemGetInfo_v2(size_t* available, size_t* total) {
  *available = *total = (size_t)16 << 30;
  return 0;
}

int cuMemAllocFromPoolAsync(void** address, size_t bytes, void* pool, void* stream) {
  return posix_memalign(address, 256, bytes);
}

int cuMemFreeAsync(void* address, void* stream) {
  free(address);
  return 0;
}

int cuMemsetD8Async(void* address, unsigned char value, size_t bytes, void* stream) {
  memset(address, value, bytes);
  return 0;
}

#define COPIES(name)                                                 \
  int name(void* to, const void* from, size_t bytes, void* stream) { \
    memcpy(to, from, bytes);                                         \
    return 0;                                                        \
  }

COPIES(cuMemcpyHtoDAsync_v2)
COPIES(cuMemcpyDtoHAsync_v2)
COPIES(cuMemcpyDtoDAsync_v2)

int nvrtcVersion(int* major, int* minor) {
  *major = NVRTC_MAJOR;
  *minor = 4;
  return 0;
}

int nvrtcCompileProgram(void* program, int count, const char** options) { return INVALID_VALUE; }

// As the real one does, it asks for its built-in headers by their library's name alone.
static const char* compiler_log(void) {
  char name[64];
  snprintf(name, sizeof name, "libnvrtc-builtins.so.%d.4", NVRTC_MAJOR);
  return dlopen(name, RTLD_LAZY) ? "the mock found its builtins\nand more" : "the mock has no builtins\nand more";
}

int nvrtcGetProgramLogSize(void* program, size_t* size) {
  *size = strlen(compiler_log()) + 1;
  return 0;
}

int nvrtcGetProgramLog(void* program, char* log) {
  strcpy(log, compiler_log());
  return 0;
}
