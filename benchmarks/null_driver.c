/* A libcuda that does nothing, and says that all went well. It counts launches and waits. */

#include <stdint.h>
#include <string.h>

uint64_t launches, waits, context_waits;
static uint64_t last = 1ull << 40;

static int nothing(void) { return 0; }
static int launch(void) { launches++; return 0; }
static int wait(void) { waits++; return 0; }
static int wait_for_context(void) { context_waits++; return 0; }
static int handle(uint64_t *made) { *made = last += 1ull << 30; return 0; }
static int zero(void *stream, int *status) { *status = 0; return 0; }
static int identity(uint64_t stream, uint64_t *number) { *number = stream; return 0; }
static int first(int *number) { *number = 0; return 0; }
static int one(int *count) { *count = 1; return 0; }
static int version(int *number) { *number = 13000; return 0; }
static int name(char *text) { strcpy(text, "Null GPU"); return 0; }
static int memory(uint64_t *bytes) { *bytes = 80ull << 30; return 0; }

static int attribute(int *value, int which) {
  *value = which == 75 ? 9 : which == 16 ? 132 : which == 97 ? 227 << 10 : which == 8 ? 48 << 10 : 0;
  return 0;
}

static int no_parameter(void) { return 1; }

int cuGetProcAddress_v2(const char *wanted, void **found, int since, uint64_t flags, int *status) {
  static const struct { const char *name; void *function; } known[] = {
      {"cuGetProcAddress", cuGetProcAddress_v2}, {"cuLaunchKernel", launch},
      {"cuStreamSynchronize", wait}, {"cuEventSynchronize", wait},
      {"cuCtxSynchronize", wait_for_context}, {"cuMemFree", wait_for_context},
      {"cuMemAlloc", handle}, {"cuMemAllocAsync", handle}, {"cuModuleLoadDataEx", handle},
      {"cuModuleGetFunction", handle}, {"cuEventCreate", handle}, {"cuStreamCreate", handle},
      {"cuDevicePrimaryCtxRetain", handle}, {"cuDeviceGetDefaultMemPool", handle},
      {"cuStreamIsCapturing", zero}, {"cuStreamGetId", identity}, {"cuDeviceGet", first},
      {"cuFuncGetAttribute", first}, {"cuDeviceGetCount", one}, {"cuDriverGetVersion", version},
      {"cuDeviceGetName", name}, {"cuDeviceTotalMem", memory}, {"cuDeviceGetAttribute", attribute},
      {"cuFuncGetParamInfo", no_parameter},
  };
  *found = nothing;
  for (size_t n = 0; n < sizeof known / sizeof *known; n++)
    if (!strcmp(wanted, known[n].name)) *found = known[n].function;
  if (status) *status = 0;
  return 0;
}
