/* Stands in for HIP's runtime, and records what it is asked. */

#include <stddef.h>
#include <string.h>

struct {
  long long device, loaded, launches, error, pending, is_cooperative, launched_on, stream;
  long long dimensions[7];
  void **parameters;
} state;

static int fail(int error) { return state.pending = error; }

const char *hipGetErrorName(int error) {
  return error == 700 ? "hipErrorIllegalAddress" : "hipErrorInvalidValue";
}

int hipGetLastError(void) {
  int error = state.pending;
  state.pending = 0;
  return error;
}

int hipGetDevice(int *device) {
  *device = state.device;
  return 0;
}

int hipSetDevice(int device) {
  state.device = device;
  return 0;
}

int hipModuleLoadData(void **module, const void *image) {
  if (memcmp(image, "\177ELF", 4))
    return fail(1);
  state.loaded++;
  *module = (void *)image;
  return 0;
}

int hipModuleUnload(void *module) {
  state.loaded--;
  return module ? 0 : fail(1);
}

/* A function belongs to the device on which it was loaded. The high bits catch a truncation. */
int hipModuleGetFunction(void **function, void *module, const char *name) {
  *function = (void *)((1LL << 40) + state.device);
  return module && !strncmp(name, "tegula_", 7) ? 0 : fail(1);
}

int hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, void *function, int threads,
                                                       size_t shared) {
  *blocks = 128 / threads;
  return 0;
}

int hipModuleLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned tx,
                          unsigned ty, unsigned tz, unsigned shared, void *stream,
                          void **parameters, void **extra) {
  if (function != (void *)((1LL << 40) + state.device) || extra || (long long)x * tx >> 32)
    return fail(1);
  long long dimensions[] = {x, y, z, tx, ty, tz, shared};
  memcpy(state.dimensions, dimensions, sizeof dimensions);
  state.launches++;
  state.is_cooperative = 0;
  state.launched_on = state.device;
  state.stream = (long long)stream;
  state.parameters = parameters;
  return state.error ? fail(state.error) : 0;
}

int hipModuleLaunchCooperativeKernel(void *function, unsigned x, unsigned y, unsigned z,
                                     unsigned tx, unsigned ty, unsigned tz, unsigned shared,
                                     void *stream, void **parameters) {
  int result = hipModuleLaunchKernel(function, x, y, z, tx, ty, tz, shared, stream, parameters, 0);
  state.is_cooperative = 1;
  return result;
}
