#include "tile/Target/Chip.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

namespace mlir::tile {

using enum Feature;

constexpr int64_t kKiB = 1024;

constexpr FeatureSet kTuring{NamedBarriers, MmaSync};
constexpr FeatureSet kAmpere =
    kTuring.with({AsyncCopy, CachePolicies, Mbarriers, WarpReduction, MmaSyncDeep});
constexpr FeatureSet kAda = kAmpere.with({Fp8Conversion, MmaSyncFp8});
/// What Hopper brought, and all later chips keep.
constexpr FeatureSet kHopper =
    kAda.with({Tma, Clusters, MatrixStore, VectorAtomics, DependentLaunch, MmaSyncF64});
/// Code that uses these runs on one chip alone.
constexpr FeatureSet kDataCentre = kHopper.with({TmaMulticast, RegisterBudgets});
constexpr FeatureSet kBlackwell = kDataCentre.with({Tcgen05, BlockPairs, TmaGather});
constexpr FeatureSet kCdna{ContiguousLanding, RegisterStaging, BufferAccesses, Mfma};

/// Each thread counts as a warp. The registers are those that most GPUs have.
constexpr Processor kAnyProcessor{.warps = 2048, .blocks = 32, .schedulers = 128};

static constexpr Chip kChips[] = {
    {.name = "cpu", .vendor = Vendor::Cpu},
    {.name = "sm_75",
     .vendor = Vendor::Nvidia,
     .version = 75,
     .isPortable = true,
     .llvmFeatures = "+ptx80",
     .features = kTuring.with({RegisterStaging}),
     .processors = 40,
     .processor = {.warps = 32, .blocks = 16, .sharedGranule = 256},
     .sharedBytes = 64 * kKiB},
    {.name = "sm_80",
     .vendor = Vendor::Nvidia,
     .version = 80,
     .isPortable = true,
     .llvmFeatures = "+ptx80",
     .features = kAmpere,
     .processors = 108,
     .processor = {.warps = 64, .blocks = 32, .reservedBytes = kKiB},
     .sharedBytes = 163 * kKiB},
    {.name = "sm_86",
     .vendor = Vendor::Nvidia,
     .version = 86,
     .isPortable = true,
     .llvmFeatures = "+ptx80",
     .features = kAmpere,
     .processors = 82,
     .processor = {.warps = 48, .blocks = 16, .reservedBytes = kKiB},
     .sharedBytes = 99 * kKiB},
    {.name = "sm_89",
     .vendor = Vendor::Nvidia,
     .version = 89,
     .isPortable = true,
     .llvmFeatures = "+ptx84",
     .features = kAda,
     .processors = 128,
     .processor = {.warps = 48, .blocks = 24, .reservedBytes = kKiB},
     .sharedBytes = 99 * kKiB},
    {.name = "sm_90a",
     .vendor = Vendor::Nvidia,
     .version = 90,
     .isDefault = true,
     .llvmFeatures = "+ptx84",
     .features = kDataCentre.with({Wgmma}),
     .processors = 132,
     .processor = {.warps = 64, .blocks = 32, .reservedBytes = kKiB, .barriers = 64},
     .sharedBytes = 227 * kKiB},
    {.name = "sm_100a",
     .vendor = Vendor::Nvidia,
     .version = 100,
     .llvmFeatures = "+ptx87",
     .features = kBlackwell.with({Tcgen05Int8}),
     .processors = 148,
     .processor = {.warps = 64, .blocks = 32, .reservedBytes = kKiB, .barriers = 64},
     .sharedBytes = 227 * kKiB},
    {.name = "sm_103a",
     .vendor = Vendor::Nvidia,
     .version = 103,
     .llvmFeatures = "+ptx88",
     .features = kBlackwell,
     .processors = 148,
     .processor = {.warps = 64, .blocks = 32, .reservedBytes = kKiB, .barriers = 64},
     .sharedBytes = 227 * kKiB},
    {.name = "sm_120",
     .vendor = Vendor::Nvidia,
     .version = 120,
     .isPortable = true,
     .llvmFeatures = "+ptx87",
     .features = kHopper,
     .processors = 170,
     .processor = {.warps = 48, .blocks = 24, .reservedBytes = kKiB, .barriers = 24},
     .sharedBytes = 99 * kKiB},
    {.name = "gfx90a",
     .vendor = Vendor::Amd,
     .version = 9010,
     .llvmFeatures = "+wavefrontsize64",
     .features = kCdna.with({MfmaShallowInt8}),
     .processors = 104,
     .processor = {.warps = 32, .blocks = 32, .sharedGranule = 512},
     .sharedBytes = 64 * kKiB,
     .maxRegisters = 512,
     .warpSize = 64},
    {.name = "gfx942",
     .vendor = Vendor::Amd,
     .version = 9402,
     .isDefault = true,
     .llvmFeatures = "+wavefrontsize64",
     .features = kCdna.with({MfmaInt8, MfmaFnuz}),
     .processors = 304,
     .processor = {.warps = 32, .blocks = 32, .sharedGranule = 512},
     .sharedBytes = 64 * kKiB,
     .maxRegisters = 512,
     .warpSize = 64},
    {.name = "gfx950",
     .vendor = Vendor::Amd,
     .version = 9500,
     .llvmFeatures = "+wavefrontsize64",
     .features = kCdna.with({AsyncCopy, MfmaInt8, MfmaDoubleDepth, MfmaFp8}),
     .processors = 256,
     .processor = {.warps = 32, .blocks = 32, .sharedGranule = 1280},
     .sharedBytes = 160 * kKiB,
     .sharedBanks = 64,
     .maxRegisters = 512,
     .warpSize = 64},
    // No device offers more shared memory. A launch checks its own device's limits.
    {.name = "webgpu",
     .vendor = Vendor::Spirv,
     .features = {RegisterStaging},
     .processors = 32,
     .processor = kAnyProcessor,
     .sharedBytes = 64 * kKiB,
     .warpSize = 1},
    {.name = "metal",
     .vendor = Vendor::Spirv,
     .features = {RegisterStaging},
     .processors = 32,
     .processor = kAnyProcessor,
     .sharedBytes = 32 * kKiB,
     .warpSize = 1},
};

StringRef featureName(Feature feature) {
  static constexpr std::pair<Feature, StringRef> kNames[] = {
      {AsyncCopy, "async_copy"},
      {ContiguousLanding, "contiguous_landing"},
      {RegisterStaging, "register_staging"},
      {BufferAccesses, "buffer_accesses"},
      {CachePolicies, "cache_policies"},
      {NamedBarriers, "named_barriers"},
      {Mbarriers, "mbarriers"},
      {Tma, "tma"},
      {TmaMulticast, "tma_multicast"},
      {TmaGather, "tma_gather"},
      {Clusters, "clusters"},
      {BlockPairs, "block_pairs"},
      {RegisterBudgets, "register_budgets"},
      {MatrixStore, "matrix_store"},
      {VectorAtomics, "vector_atomics"},
      {WarpReduction, "warp_reduction"},
      {Fp8Conversion, "fp8_conversion"},
      {DependentLaunch, "dependent_launch"},
      {MmaSync, "mma_sync"},
      {MmaSyncDeep, "mma_sync_deep"},
      {MmaSyncFp8, "mma_sync_fp8"},
      {MmaSyncF64, "mma_sync_f64"},
      {Wgmma, "wgmma"},
      {Tcgen05, "tcgen05"},
      {Tcgen05Int8, "tcgen05_int8"},
      {Mfma, "mfma"},
      {MfmaShallowInt8, "mfma_shallow_int8"},
      {MfmaInt8, "mfma_int8"},
      {MfmaDoubleDepth, "mfma_double_depth"},
      {MfmaFnuz, "mfma_fnuz"},
      {MfmaFp8, "mfma_fp8"}};
  static_assert(std::size(kNames) == kNumFeatures);
  return llvm::find_if(kNames, [&](auto entry) { return entry.first == feature; })->second;
}

int64_t Chip::sharedBytesAmong(int64_t blocks) const {
  int64_t granules = (sharedBytes + processor.reservedBytes) / processor.sharedGranule;
  return granules / blocks * processor.sharedGranule - processor.reservedBytes;
}

int64_t Chip::registersPerThread(int64_t threads) const {
  int64_t warps = llvm::divideCeilSigned(threads, processor.schedulers * warpSize);
  int64_t granules = processor.registersPerLane / processor.registerGranule;
  return std::min(maxRegisters, granules / warps * processor.registerGranule);
}

ArrayRef<Chip> Chip::all() { return kChips; }

const Chip *Chip::first(function_ref<bool(const Chip &)> suits) {
  const Chip *chip = llvm::find_if(kChips, suits);
  return chip == std::end(kChips) ? nullptr : chip;
}

const Chip *Chip::named(StringRef name) {
  return first([&](const Chip &chip) { return chip.name == name; });
}

const Chip &Chip::firstWith(Feature feature) {
  return *first([&](const Chip &chip) { return chip.has(feature); });
}

} // namespace mlir::tile
