// Stands in for CUDA's driver and for NVML. A stream is the moment at which its work will end.

#include <string.h>
#include <time.h>

static double streams[2], events[64], flushed;
static int event_count, opened, failure;
static unsigned long long used = 1000000;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

// What a benchmark calls in place of a library's kernels. Stream 0 is the null stream.
void launch(int stream, int microseconds) {
  opened = 1;
  if (streams[stream] < now()) streams[stream] = now();
  streams[stream] += microseconds / 1e6;
}

// It takes half the time if the cache still holds its input.
void launch_on_cached_input(int microseconds) {
  launch(0, flushed ? microseconds : microseconds / 2);
  flushed = 0;
}

void allocate(int bytes) { used += bytes; }
void fail(void) { failure = 700; }

int cuCtxGetCurrent(void **context) {
  *context = opened ? streams : 0;
  return 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { return *active = 0; }

int cuCtxSynchronize(void) {
  while (now() < streams[0] || now() < streams[1]) {}
  return failure;
}

int cuEventCreate(double **event, unsigned flags) {
  *event = &events[event_count++];
  return 0;
}

int cuEventRecord(double *event, void *stream) {
  launch(0, 0);
  *event = streams[0];
  return 0;
}

int cuEventElapsedTime(float *milliseconds, double *start, double *end) {
  *milliseconds = (*end - *start) * 1e3;
  return now() < *end ? 600 : 0;
}

int cuModuleLoadData(void **module, const char *text) { return !strstr(text, ".entry delay"); }
int cuModuleGetFunction(void **function, void *module, const char *name) { return 0; }

int cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, void *stream, void **arguments, void **extra) {
  launch(0, *(unsigned long long *)arguments[0] / 1000);
  return 0;
}

int cuCtxGetDevice(int *device) { return *device = 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  *value = 50 << 20;
  return attribute != 38;
}

int cuMemAlloc_v2(unsigned long long *address, size_t size) {
  used += *address = size;
  return 0;
}

int cuMemFree_v2(unsigned long long address) {
  used -= address;
  return 0;
}

int cuMemsetD8_v2(unsigned long long address, unsigned char byte, size_t size) {
  flushed = size > 50 << 20;
  launch(0, 300);
  return 0;
}

int cuGetErrorString(int status, const char **text) {
  *text = "an illegal memory access was encountered";
  return 0;
}

int nvmlInit_v2(void) { return 0; }
const char *nvmlErrorString(int status) { return "Not Found"; }
int nvmlDeviceGetHandleByUUID(const char *uuid, void **card) { return strcmp(uuid, "GPU-1") != 0; }

int nvmlDeviceGetMemoryInfo(void *card, unsigned long long *memory) {
  memory[2] = used;
  return 0;
}

// 300 W, in steps that are a tenth of a second apart.
int nvmlDeviceGetTotalEnergyConsumption(void *card, unsigned long long *millijoules) {
  *millijoules = (unsigned long long)(now() * 10) * 30000;
  return 0;
}
