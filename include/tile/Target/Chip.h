// The table of chips. Passes ask a chip what it has, and never for its name or its version.

#ifndef TILE_TARGET_CHIP_H
#define TILE_TARGET_CHIP_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Bitset.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/StringRef.h"

namespace mlir::tile {

/// `Spirv` stands for any GPU behind a portable API.
enum class Vendor : uint8_t { Cpu, Nvidia, Amd, Spirv };

enum class Feature : uint8_t {
  /// 16 bytes can go from global to shared memory without passing through registers.
  AsyncCopy,
  /// The lanes of such a copy land side by side, wherever each has read.
  ContiguousLanding,
  /// Loads that must pass through registers wait there, while the current tiles are used.
  RegisterStaging,
  /// Global accesses take a 32-bit offset, check its range, and move only whole vectors.
  BufferAccesses,
  /// A global access can say how long the L2 cache should keep its line.
  CachePolicies,
  NamedBarriers,
  Mbarriers,
  Tma,
  /// TMA's own hardware writes to other blocks. Elsewhere a slow routine of the driver's does.
  TmaMulticast,
  TmaGather,
  Clusters,
  /// Two blocks of a cluster can share a gemm, and credit one barrier with their loads.
  BlockPairs,
  RegisterBudgets,
  MatrixStore,
  VectorAtomics,
  /// One instruction combines a 32-bit integer of each lane.
  WarpReduction,
  /// From float32 to the OCP formats of 8 bits.
  Fp8Conversion,
  /// A kernel can start before the one ahead of it in the stream has ended.
  DependentLaunch,
  // Each of the rest stands for some rows of the table of matrix instructions.
  /// Turing's shapes, for float16 and integers, and `ldmatrix`.
  MmaSync,
  /// Ampere's deeper shapes and further formats, and their sparse forms.
  MmaSyncDeep,
  MmaSyncFp8,
  MmaSyncF64,
  Wgmma,
  /// It comes with tensor memory.
  Tcgen05,
  Tcgen05Int8,
  Mfma,
  /// No chip has both of these.
  MfmaShallowInt8,
  MfmaInt8,
  MfmaDoubleDepth,
  MfmaFnuz,
  MfmaFp8,
};
constexpr unsigned kNumFeatures = static_cast<unsigned>(Feature::MfmaFp8) + 1;
/// The name under which Python knows the feature.
StringRef featureName(Feature feature);

class FeatureSet {
public:
  constexpr FeatureSet(std::initializer_list<Feature> features = {}) {
    for (Feature feature : features)
      bits.set(static_cast<unsigned>(feature));
  }
  constexpr bool contains(Feature feature) const { return bits[static_cast<unsigned>(feature)]; }
  constexpr FeatureSet with(FeatureSet more) const {
    more.bits |= bits;
    return more;
  }

private:
  llvm::Bitset<kNumFeatures> bits;
};

/// The barriers that a block has, the first of which is for all its threads.
constexpr int64_t kNamedBarriers = 16;
/// The tensor memory of a processor, in words of 32 bits.
constexpr int64_t kTmemLanes = 128, kTmemColumns = 512;

/// What the blocks on one multiprocessor, or one compute unit, have to share.
struct Processor {
  int64_t warps = 0, blocks = 0;
  /// The shared memory that the driver keeps for each block, and the unit in which a block gets it.
  int64_t reservedBytes = 0, sharedGranule = 128;
  /// Zero if each block has all of its named barriers to itself.
  int64_t barriers = 0;
  /// Each scheduler has registers of its own, which it deals out to its warps a granule at a time.
  int64_t schedulers = 4, registersPerLane = 512, registerGranule = 8;
};

struct Chip {
  StringRef name;
  Vendor vendor;
  /// For drivers and device libraries: NVIDIA's compute capability times ten, or AMD's ISA version.
  int64_t version = 0;
  /// Whether its code also runs on the vendor's later chips.
  bool isPortable = false;
  /// Whether the vendor's name means this chip on a machine with no GPU.
  bool isDefault = false;
  StringRef llvmFeatures;
  FeatureSet features;

  /// Those of a typical card, for weighing schedules. A launch asks the device.
  int64_t processors = 0;
  Processor processor;
  /// The most shared memory that one block can have.
  int64_t sharedBytes = 0;
  int64_t sharedBanks = 32;
  /// The most that one thread can have.
  int64_t maxRegisters = 255;
  /// One if the code may assume nothing of how threads are grouped.
  int64_t warpSize = 32;
  int64_t warpgroupSize = 128;
  int64_t maxThreads = 1024;
  /// The widest access of one thread.
  int64_t vectorBytes = 16;

  bool isGpu() const { return vendor != Vendor::Cpu; }
  bool isSpirv() const { return vendor == Vendor::Spirv; }
  /// The size of a warp as programs see it, and the unit in which roles divide a block.
  int64_t lanes() const { return isSpirv() ? 32 : warpSize; }
  bool has(Feature feature) const { return features.contains(feature); }
  bool hasAsyncCopy() const { return has(Feature::AsyncCopy); }
  bool hasClusters() const { return has(Feature::Clusters); }
  bool hasNamedBarriers() const { return has(Feature::NamedBarriers); }
  bool hasTensorMemory() const { return has(Feature::Tcgen05); }
  bool hasTma() const { return has(Feature::Tma); }
  bool hasWarpgroupMma() const { return has(Feature::Wgmma); }
  bool landsContiguously() const { return has(Feature::ContiguousLanding); }
  bool stagesLoads() const { return has(Feature::RegisterStaging); }

  /// The most shared memory for each of so many blocks on one processor.
  int64_t sharedBytesAmong(int64_t blocks) const;
  /// The most registers that each of so many threads on one processor can start with.
  int64_t registersPerThread(int64_t threads) const;

  /// Each vendor's chips are in the order of their versions.
  static ArrayRef<Chip> all();
  /// These two give null if there is no such chip.
  static const Chip *named(StringRef name);
  static const Chip *first(function_ref<bool(const Chip &)> suits);
  /// The oldest chip that has the feature, for messages.
  static const Chip &firstWith(Feature feature);
};

} // namespace mlir::tile

#endif // TILE_TARGET_CHIP_H
