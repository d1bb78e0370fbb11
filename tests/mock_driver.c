// Enough of NVIDIA's driver to list GPUs. The compiler's -D flags say what it reports.

#include <stddef.h>
#include <stdio.h>

enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, MEMORY_POOLS_SUPPORTED = 115, INVALID_VALUE = 1 };

int cuInit(unsigned flags) { return INIT_STATUS; }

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
