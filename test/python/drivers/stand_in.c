/* Stands in for the CUDA driver, and logs what it is asked. cuda.h checks the prototypes. */

#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <string.h>

#define PRIMARY ((CUcontext)0x100000001)
#define FUNCTION ((CUfunction)0x200000002)
#define LOG(...) (fprintf(logged, __VA_ARGS__), fflush(logged))

static FILE *logged;
static __thread CUcontext contexts[8];
static __thread int depth;
/* What a launch returns, and the bytes of each of its parameters, up to a zero. */
int status, sizes[32];
/* The major number of the compute capability. Blackwell sets bit 85 of every tensor map. */
int generation = 9, release = 13000;
/* A digest of the code that was launched last, and how many modules and allocations are held. */
int launched_code, modules, allocations;
/* The addresses that allocations get, in turn. */
CUdeviceptr pool[8];

void log_to(const char *path) { logged = fopen(path, "w"); }

static void log_bytes(const void *bytes, size_t count) {
  fputc(' ', logged);
  for (size_t n = 0; n < count; ++n)
    fprintf(logged, "%02x", ((const unsigned char *)bytes)[n]);
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *found) {
  Dl_info self;
  dladdr(log_to, &self);
  *function = dlsym(dlopen(self.dli_fname, RTLD_NOW), name);
  return 0;
}

CUresult cuInit(unsigned flags) { return 0; }
CUresult cuDriverGetVersion(int *version) { return *version = release, 0; }
CUresult cuDeviceGetCount(int *count) { return *count = 1, 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *made, CUdevice device) { return *made = PRIMARY, 0; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = contexts[depth], 0; }
CUresult cuCtxPushCurrent(CUcontext context) { return contexts[++depth] = context, 0; }
CUresult cuCtxPopCurrent(CUcontext *context) { return *context = contexts[depth--], 0; }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = 0, 0; }
CUresult cuGetErrorName(CUresult error, const char **name) { return *name = "AN_ERROR", 0; }
CUresult cuModuleUnload(CUmodule module) { return --modules, 0; }
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) { return --allocations, 0; }
CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute name, int value) { return 0; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute name, CUdevice device) {
  *value = name == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? generation
           : name == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 0
                                                                  : 1 << 20;
  return 0;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
  return *address = pool[allocations++], 0;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
  return memset((void *)address, value, bytes), 0;
}

/* A handle has a digest of the image above its low 40 bits. */
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  int is_ptx = !memcmp(image, "//", 2);
  if (!is_ptx && memcmp(image, ELFMAG, SELFMAG))
    return CUDA_ERROR_INVALID_IMAGE;
  size_t bytes = is_ptx ? strlen(image) : ((const Elf64_Ehdr *)image)->e_shoff, digest = 0;
  for (size_t n = 0; n < bytes; ++n)
    digest = (digest * 257 + ((const unsigned char *)image)[n]) % 8388593;
  *module = (CUmodule)((size_t)FUNCTION | digest << 40);
  return ++modules, 0;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  *function = (CUfunction)module;
  return strncmp(name, "tegula_", 7) ? CUDA_ERROR_NOT_FOUND : 0;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared) {
  return *blocks = 1, 0;
}

/* The answer shows each field of the question. */
CUresult cuOccupancyMaxActiveClusters(int *clusters, CUfunction f, const CUlaunchConfig *config) {
  *clusters = config->gridDimX * config->gridDimY * config->gridDimZ + config->sharedMemBytes +
              config->blockDimX * config->blockDimY * config->blockDimZ;
  return config->hStream || config->attrs || config->numAttrs ? CUDA_ERROR_INVALID_VALUE : 0;
}

CUresult cuTensorMapReplaceAddress(CUtensorMap *map, void *address) {
  map->opaque[0] = (cuuint64_t)address;
  map->opaque[1] |= (generation == 10) << 21;
  return (size_t)map % 64 || (size_t)address % 16 ? CUDA_ERROR_INVALID_VALUE : 0;
}

/* A map holds its address, and then all the rest that it was made from. */
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *extents, const cuuint64_t *pitches,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  memset(map, 0, sizeof *map);
  map->opaque[15] = type | interleave << 8 | swizzle << 16 | promotion << 24 | fill << 28;
  for (unsigned n = 0; n < rank; ++n) {
    map->opaque[1 + n] = extents[n] << 32 | box[n] << 8 | steps[n];
    map->opaque[6 + n] = n ? pitches[n - 1] : 0;
  }
  map->opaque[0] = (cuuint64_t)address;
  map->opaque[1] |= (generation == 10) << 21;
  return 0;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                 void *address, const cuuint64_t *extents,
                                 const cuuint64_t *pitches, const int *lower, const int *upper,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  cuuint32_t box[5] = {channels, pixels};
  CUresult result = cuTensorMapEncodeTiled(map, type, rank, address, extents, pitches, box, steps,
                                           interleave, swizzle, promotion, fill);
  memcpy(&map->opaque[11], lower, (rank - 2) * sizeof *lower);
  memcpy(&map->opaque[13], upper, (rank - 2) * sizeof *upper);
  return result;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned tx,
                        unsigned ty, unsigned tz, unsigned shared, CUstream stream,
                        void **parameters, void **extra) {
  launched_code = (size_t)function >> 40;
  if ((size_t)function % (1ul << 40) != (size_t)FUNCTION || contexts[depth] != PRIMARY || extra)
    return CUDA_ERROR_INVALID_VALUE;
  flockfile(logged);
  LOG("%u,%u,%u,%u,%u,%u,%u %zu", x, y, z, tx, ty, tz, shared, (size_t)stream);
  for (int n = 0; sizes[n]; ++n)
    log_bytes(parameters[n], sizes[n]);
  LOG("\n");
  funlockfile(logged);
  return status;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
  if (config->numAttrs != 1 ||
      config->attrs->id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION ||
      config->attrs->value.programmaticStreamSerializationAllowed != 1)
    return CUDA_ERROR_INVALID_VALUE;
  LOG("early:");
  return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ,
                        config->blockDimX, config->blockDimY, config->blockDimZ,
                        config->sharedMemBytes, config->hStream, parameters, extra);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned x, unsigned y, unsigned z,
                                   unsigned tx, unsigned ty, unsigned tz, unsigned shared,
                                   CUstream stream, void **parameters) {
  LOG("cooperative:");
  return cuLaunchKernel(function, x, y, z, tx, ty, tz, shared, stream, parameters, 0);
}
