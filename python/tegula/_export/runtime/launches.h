// One launch: its grid, its parameters, and the calls of the driver.

enum { MOST_MAP_DIMENSIONS = 5, PORTABLE_CLUSTER_BLOCKS = 8 };

// What is fixed about one of the GPU's functions.
typedef struct {
  const char *name;
  int threads, shared_bytes, cluster[3];
  bool has_clusters, is_persistent, is_cooperative, starts_early;
  // Whether its persistent blocks share out the work among themselves.
  bool shares_work;
  // How many blocks the tensor memory of one processor holds, or zero if they take none.
  int blocks_in_tensor_memory;
} Function;

typedef struct {
  const Function *function;
  CUfunction handle;
  // How many of its blocks run at once, where that matters.
  int resident;
  bool is_on_blackwell;
} Loaded;

typedef struct {
  union {
    CUtensorMap map;
    uint64_t bits;
  } parameters[MOST_PARAMETERS];
  // For a parameter that tells a part of a split grid where it starts, its dimension plus one.
  int origins[MOST_PARAMETERS];
  const Loaded *loaded;
  // In blocks. A grid that is too long for the driver is launched in parts.
  Wide grid[3], part[3];
  bool is_empty;
} Launch;

// Dimensions are slowest first, and in elements. An im2col map's box is its pixels and channels.
typedef struct {
  const char *name;
  Wide address;
  CUtensorMapDataType type;
  CUtensorMapSwizzle swizzle;
  int element_bytes, rank;
  Wide sizes[MOST_MAP_DIMENSIONS], strides[MOST_MAP_DIMENSIONS], box[MOST_MAP_DIMENSIONS];
  bool is_im2col;
  int lower_corner, upper_corner, window_stride;
} TensorMap;

static int attribute_of(CUdevice device, CUdevice_attribute name) {
  int value = 0;
  return DRIVER(cuDeviceGetAttribute, &value, name, device) ? value : 0;
}

static int blocks_in_cluster(const Function *function) {
  return function->cluster[0] * function->cluster[1] * function->cluster[2];
}

static int count_resident(const Function *function, CUfunction handle, CUdevice device) {
  int processors = attribute_of(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), count = 0;
  const int *cluster = function->cluster;
  CUlaunchConfig config = {.gridDimX = cluster[0],
                           .gridDimY = cluster[1],
                           .gridDimZ = cluster[2],
                           .blockDimX = function->threads,
                           .blockDimY = 1,
                           .blockDimZ = 1,
                           .sharedMemBytes = function->shared_bytes};
  if (function->has_clusters && DRIVER(cuOccupancyMaxActiveClusters, &count, handle, &config))
    count *= blocks_in_cluster(function);
  else if (DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor, &count, handle, function->threads,
                  function->shared_bytes))
    count *= processors;
  int most = function->blocks_in_tensor_memory * processors;
  return most && most < count ? most : count;
}

static Loaded find_function(const Function *function, CUmodule module, CUdevice device) {
  Loaded loaded = {.function = function};
  int major = attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  loaded.is_on_blackwell = 10 <= major && major <= 12;
  int bytes = attribute_of(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  if (function->shared_bytes > bytes)
    fail(CUDA_ERROR_NO_BINARY_FOR_GPU,
         "each block takes %d bytes of shared memory, and this GPU allows %d; save the kernel for "
         "this GPU too",
         function->shared_bytes, bytes);
  if (function->is_cooperative && !attribute_of(device, CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH))
    fail(CUDA_ERROR_NOT_SUPPORTED, "T.sync_grid needs a cooperative launch, which this GPU lacks");
  if (DRIVER(cuModuleGetFunction, &loaded.handle, module, function->name) &&
      DRIVER(cuFuncSetAttribute, loaded.handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
             function->shared_bytes) &&
      blocks_in_cluster(function) > PORTABLE_CLUSTER_BLOCKS)
    (void)DRIVER(cuFuncSetAttribute, loaded.handle,
                 CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  if (function->is_persistent || function->is_cooperative)
    loaded.resident = count_resident(function, loaded.handle, device);
  return loaded;
}

// The fewest blocks that need no more rounds than all the resident ones would.
static void make_persistent(Launch *launch) {
  Wide tiles = launch->grid[0], resident = launch->loaded->resident;
  int cluster = launch->loaded->function->cluster[0];
  if (tiles + resident > INT32_MAX)
    REFUSE("these arguments give a grid of %lld blocks, which is too many", (long long)tiles);
  Wide rounds = op_ceildiv(tiles / cluster, op_max(1, resident / cluster));
  launch->grid[0] = op_ceildiv(tiles / cluster, rounds) * cluster;
  if (launch->loaded->function->shares_work)
    launch->grid[0] = op_min(tiles, op_max(1, resident));
  launch->grid[1] = launch->grid[2] = 1;
}

// Gives whether there is anything to launch.
static bool set_grid(Launch *launch, Wide x, Wide y, Wide z) {
  const Function *function = launch->loaded->function;
  const Wide limits[3] = {INT32_MAX, 65535, 65535};
  Wide *grid = launch->grid;
  grid[0] = x, grid[1] = y, grid[2] = z;
  if ((launch->is_empty = x <= 0 || y <= 0 || z <= 0))
    return false;
  for (int dim = 0; dim < 3; ++dim) {
    if (grid[dim] > INT32_MAX)
      REFUSE("these arguments give a grid with more blocks along %c than an int32 counts",
             "xyz"[dim]);
    if (grid[dim] % function->cluster[dim])
      REFUSE("these arguments give %lld blocks along %c, which are no whole clusters of %d",
             (long long)grid[dim], "xyz"[dim], function->cluster[dim]);
  }
  if (failure.status)
    return false;
  if (function->is_persistent)
    make_persistent(launch);
  if (function->is_cooperative && grid[0] * grid[1] * grid[2] > launch->loaded->resident)
    REFUSE("T.sync_grid needs all blocks to run at once, and this GPU holds only %d",
           launch->loaded->resident);
  // Once one dimension is split, the slower ones go a cluster at a time, to keep the blocks' order.
  bool is_split = false;
  for (int dim = 0; dim < 3; ++dim) {
    int cluster = function->cluster[dim];
    launch->part[dim] = is_split ? cluster : op_min(grid[dim], limits[dim] / cluster * cluster);
    is_split |= grid[dim] > limits[dim];
  }
  return true;
}

// Whether the function can be told where each part of its grid starts.
static bool can_split(const Launch *launch) {
  bool is_movable[4] = {false};
  for (int index = 0; index < MOST_PARAMETERS; ++index)
    is_movable[launch->origins[index]] = true;
  for (int dim = 0; dim < 3; ++dim)
    if (!launch->is_empty && launch->part[dim] != launch->grid[dim] && !is_movable[dim + 1])
      return false;
  return true;
}

static void pass_map(Launch *launch, int index, const TensorMap *tensor) {
  cuuint64_t sizes[MOST_MAP_DIMENSIONS], pitches[MOST_MAP_DIMENSIONS] = {0};
  cuuint32_t box[MOST_MAP_DIMENSIONS], steps[MOST_MAP_DIMENSIONS];
  Wide span = tensor->element_bytes;
  if (tensor->address % ALIGNMENT)
    REFUSE("TMA needs the address in '%s' to be a multiple of 16", tensor->name);
  // The driver lists the fastest dimension first, and implies its pitch.
  for (int place = 0; place < tensor->rank; ++place) {
    int dim = tensor->rank - 1 - place;
    Wide size = tensor->sizes[dim];
    Wide pitch = op_mul(place ? tensor->strides[dim] : 1, tensor->element_bytes);
    if (size < 1 || size > INT32_MAX)
      REFUSE("TMA needs the sizes of '%s' to be from 1 to 2**31 - 1", tensor->name);
    if (place && (pitch < 0 || pitch >> 40 || pitch % ALIGNMENT)) {
      if (size > 1)
        REFUSE("TMA needs the strides of '%s' to be multiples of 16 bytes below 2**40",
               tensor->name);
      pitch = ALIGNMENT;
    }
    if (place)
      pitches[place - 1] = (cuuint64_t)pitch;
    sizes[place] = (cuuint64_t)size;
    box[place] = (cuuint32_t)tensor->box[dim];
    steps[place] = tensor->is_im2col && place && dim ? tensor->window_stride : 1;
    span = op_add(span, op_mul(size - 1, pitch));
  }
  CUtensorMap *map = &launch->parameters[index].map;
  void *address = (void *)(uintptr_t)tensor->address;
  const int lower[2] = {tensor->lower_corner, tensor->lower_corner};
  const int upper[2] = {tensor->upper_corner, tensor->upper_corner};
  if (tensor->is_im2col)
    (void)DRIVER(cuTensorMapEncodeIm2col, map, tensor->type, tensor->rank, address, sizes, pitches,
                 lower, upper, (cuuint32_t)tensor->box[1], (cuuint32_t)tensor->box[0], steps,
                 CU_TENSOR_MAP_INTERLEAVE_NONE, tensor->swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                 CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  else
    (void)DRIVER(cuTensorMapEncodeTiled, map, tensor->type, tensor->rank, address, sizes, pitches,
                 box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, tensor->swizzle,
                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  // Blackwell's driver may set bit 85 for a tensor that spans under 128 KiB, and loads then fault.
  if (launch->loaded->is_on_blackwell && span < 128 * 1024)
    map->opaque[1] &= ~((cuuint64_t)1 << (85 - 64));
}

static void start_part(Launch *launch, const Wide origin[3], CUstream stream) {
  const Function *function = launch->loaded->function;
  CUfunction handle = launch->loaded->handle;
  void *parameters[MOST_PARAMETERS];
  for (int index = 0; index < MOST_PARAMETERS; ++index) {
    parameters[index] = &launch->parameters[index];
    if (launch->origins[index])
      launch->parameters[index].bits = (uint64_t)origin[launch->origins[index] - 1];
  }
  unsigned grid[3];
  for (int dim = 0; dim < 3; ++dim)
    grid[dim] = (unsigned)op_min(launch->part[dim], launch->grid[dim] - origin[dim]);
  // The shape of the clusters is in the function's code.
  if (function->starts_early) {
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
    early.value.programmaticStreamSerializationAllowed = 1;
    CUlaunchConfig config = {.gridDimX = grid[0],
                             .gridDimY = grid[1],
                             .gridDimZ = grid[2],
                             .blockDimX = function->threads,
                             .blockDimY = 1,
                             .blockDimZ = 1,
                             .sharedMemBytes = function->shared_bytes,
                             .hStream = stream,
                             .attrs = &early,
                             .numAttrs = 1};
    (void)DRIVER(cuLaunchKernelEx, &config, handle, parameters, NULL);
  } else if (function->is_cooperative) {
    (void)DRIVER(cuLaunchCooperativeKernel, handle, grid[0], grid[1], grid[2], function->threads, 1,
                 1, function->shared_bytes, stream, parameters);
  } else {
    (void)DRIVER(cuLaunchKernel, handle, grid[0], grid[1], grid[2], function->threads, 1, 1,
                 function->shared_bytes, stream, parameters, NULL);
  }
}

static void start(Launch *launch, CUstream stream) {
  const Wide *grid = launch->grid, *part = launch->part;
  for (Wide z = 0; !launch->is_empty && !failure.status && z < grid[2]; z += part[2])
    for (Wide y = 0; y < grid[1]; y += part[1])
      for (Wide x = 0; x < grid[0]; x += part[0])
        start_part(launch, (const Wide[]){x, y, z}, stream);
}
