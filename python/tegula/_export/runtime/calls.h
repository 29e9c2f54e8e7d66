// Loads the code that suits the GPU, and turns a call into the launches of one variant.

// From the one that relies on most to the one that relies on least.
enum { ALIGNED, GENERAL, UNRESTRICTED, VARIANTS };

typedef struct {
  // If this is not null, the variant is missing.
  const char *why_missing;
  const unsigned char *cubin, *ptx;
  int count;
  const Function *functions;
  void (*plan)(const Argument *arguments, Launch *launches);
} Variant;

typedef struct {
  int capability;
  // Whether the driver can compile its PTX for later chips.
  bool is_portable;
  bool has_tensor_maps;
  Variant variants[VARIANTS];
} Chip;

typedef struct {
  CUcontext context;
  const Chip *chip;
  CUmodule modules[VARIANTS];
  Loaded functions[VARIANTS][MOST_LAUNCHES];
} Code;

// Gives whether it had to make the context current. `leave` undoes that.
static bool enter(CUcontext context) {
  CUcontext current = NULL;
  return succeeds(cuCtxGetCurrent(&current), "cuCtxGetCurrent") && current != context &&
         succeeds(cuCtxPushCurrent(context), "cuCtxPushCurrent");
}

static void leave(bool has_entered) {
  CUcontext left = NULL;
  if (has_entered)
    succeeds(cuCtxPopCurrent(&left), "cuCtxPopCurrent");
}

static void release(Code *code) {
  bool has_entered = code->context && enter(code->context);
  for (int index = 0; index < VARIANTS; ++index)
    if (code->modules[index])
      succeeds(cuModuleUnload(code->modules[index]), "cuModuleUnload");
  leave(has_entered);
}

// `chips` go from the oldest to the latest.
static void acquire(Code *code, const Chip *chips, int count, const char *listing) {
  CUdevice device = 0;
  if (DRIVER(cuCtxGetCurrent, &code->context) && !code->context)
    fail(CUDA_ERROR_INVALID_CONTEXT, "no context is current; see cuDevicePrimaryCtxRetain");
  (void)DRIVER(cuCtxGetDevice, &device);
  int actual = 10 * attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
               attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  for (const Chip *chip = chips; chip != chips + count; ++chip)
    if (chip->is_portable ? actual >= chip->capability : actual == chip->capability)
      code->chip = chip;
  if (!code->chip)
    fail(CUDA_ERROR_NO_BINARY_FOR_GPU,
         "there is code for %s, and this GPU is sm_%d; save the kernel for that too", listing,
         actual);
  int version = 0;
  // The driver compiles the PTX itself for a later generation, or if the cubin is too new for it.
  bool is_native = DRIVER(cuDriverGetVersion, &version) && version >= ASSEMBLER_VERSION &&
                   actual / 10 == code->chip->capability / 10;
  for (int index = 0; index < VARIANTS && !failure.status; ++index) {
    const Variant *variant = &code->chip->variants[index];
    const void *image = is_native ? variant->cubin : variant->ptx;
    CUmodule module = NULL;
    if (variant->why_missing || !DRIVER(cuModuleLoadData, &module, image))
      continue;
    code->modules[index] = module;
    for (int each = 0; each < variant->count; ++each)
      code->functions[index][each] = find_function(&variant->functions[each], module, device);
  }
}

static int choose_variant(const Chip *chip, const Argument *arguments) {
  const Argument *unaligned = first_unaligned(arguments, chip->has_tensor_maps), *pair[2];
  if (unaligned && chip->variants[GENERAL].why_missing)
    REFUSE("'%s' is empty, too long or not aligned to 16 bytes, and the kernel could not be saved "
           "for that: %s",
           unaligned->name, chip->variants[GENERAL].why_missing);
  if (!find_overlap(arguments, pair))
    return unaligned ? GENERAL : ALIGNED;
  if (chip->variants[UNRESTRICTED].why_missing)
    REFUSE("'%s' and '%s' overlap, and the kernel was not saved for that: %s", pair[0]->name,
           pair[1]->name, chip->variants[UNRESTRICTED].why_missing);
  return UNRESTRICTED;
}

// Gives the number of launches.
static int prepare(const Code *code, int index, const Argument *arguments, Launch *launches) {
  const Variant *variant = &code->chip->variants[index];
  if (failure.status)
    return 0;
  memset(launches, 0, MOST_LAUNCHES * sizeof *launches);
  for (int each = 0; each < variant->count; ++each)
    launches[each].loaded = &code->functions[index][each];
  failure.is_saturated = false;
  variant->plan(arguments, launches);
  if (failure.is_saturated)
    REFUSE("these arguments are too large to work out the launch");
  for (int each = 0; each < variant->count; ++each) {
    if (can_split(&launches[each]))
      continue;
    const char *reason = code->chip->variants[UNRESTRICTED].why_missing;
    if (index == UNRESTRICTED || reason)
      REFUSE("the grid is too long for one launch, and the kernel was not saved for that: %s",
             reason ? reason : "it cannot be split");
    return prepare(code, UNRESTRICTED, arguments, launches);
  }
  return variant->count;
}

// No tensor is written unless every check has passed.
static CUresult call(const Code *code, CUstream stream, Argument *arguments) {
  Argument *end = arguments + ARGUMENTS;
  if (!code)
    REFUSE("the kernel is null; load it first");
  for (Argument *each = arguments; each != end; ++each)
    if (each->is_tensor)
      check_tensor(each);
  if (failure.status)
    return failure.status;

  bool has_entered = enter(code->context);
  for (Argument *each = arguments; each != end; ++each) {
    CUdeviceptr address = 0;
    if (each->is_scratch && !is_empty(each) &&
        DRIVER(cuMemAllocAsync, &address, (size_t)reach_of(each).high, stream))
      each->value = address;
  }
  Launch *launches = aligned_alloc(_Alignof(Launch), MOST_LAUNCHES * sizeof *launches);
  if (!launches)
    fail(CUDA_ERROR_OUT_OF_MEMORY, "the host has no memory left");
  int count = prepare(code, choose_variant(code->chip, arguments), arguments, launches);
  for (Argument *each = arguments; each != end; ++each)
    if (each->is_zeroed && !is_empty(each))
      (void)DRIVER(cuMemsetD8Async, (CUdeviceptr)each->value, 0, (size_t)reach_of(each).high,
                   stream);
  for (int each = 0; each < count; ++each)
    start(&launches[each], stream);
  free(launches);
  for (Argument *each = arguments; each != end; ++each)
    if (each->is_scratch && each->value)
      succeeds(cuMemFreeAsync((CUdeviceptr)each->value, stream), "cuMemFreeAsync");
  leave(has_entered);
  return failure.status;
}
