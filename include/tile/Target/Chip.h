// What the passes may ask about the hardware.

#ifndef TILE_TARGET_CHIP_H
#define TILE_TARGET_CHIP_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

enum class Vendor : uint8_t { Cpu, Nvidia, Amd };

/// The barriers that a block has, the first of which is for all its threads.
constexpr int64_t kNamedBarriers = 16;

struct Chip {
  StringRef name;
  Vendor vendor;
  /// The most shared memory that one block can have.
  int64_t sharedBytes = 0;
  /// NVIDIA's compute capability, times ten.
  int64_t capability = 0;
  StringRef features;

  int64_t warpSize = 32;
  /// AMD's generation of CDNA.
  int64_t cdna = 0;
  int64_t warpgroupSize = 128;
  int64_t maxThreads = 1024;
  /// The widest access of one thread.
  int64_t vectorBytes = 16;
  /// A guess for weighing schedules. The launch asks the device.
  int64_t processors = 132;

  bool isGpu() const { return vendor != Vendor::Cpu; }
  bool hasTma() const { return capability >= 90; }
  bool hasMatrixStore() const { return capability >= 90; }
  bool hasVectorAtomics() const { return capability >= 90; }
  bool hasWarpgroupMma() const { return capability == 90; }
  bool hasClusters() const { return capability >= 90; }
  bool hasRegisterBudgets() const { return capability >= 90; }
  /// And with it, pairs of blocks and TMA's gather and scatter.
  bool hasTensorMemory() const { return capability >= 100; }
  /// For the OCP formats, and for the FNUZ ones.
  bool hasFp8Mma() const { return capability >= 89 || cdna >= 4; }
  bool hasFnuzMma() const { return cdna == 3; }
  bool hasDoubleDepthMfma() const { return cdna >= 4; }
  bool hasNamedBarriers() const { return vendor != Vendor::Amd; }
  /// Whether 16 bytes can go from global to shared memory without passing through registers.
  bool hasAsyncCopy() const { return vendor == Vendor::Nvidia || cdna >= 4; }
  /// Whether the lanes of such a copy land side by side, wherever each has read.
  bool landsContiguously() const { return vendor == Vendor::Amd; }
  /// Whether there are registers enough to hold the next tiles while the current ones are used.
  bool stagesLoads() const { return vendor == Vendor::Amd; }

  /// The most shared memory for each of so many blocks that share a multiprocessor.
  int64_t sharedBytesAmong(int64_t blocks) const;
  /// The most registers that each thread of a block of `threads` can start with.
  int64_t registersPerThread(int64_t threads) const;

  static const Chip *named(StringRef name);
  /// The chip that the module around `op` names, or null.
  static const Chip *find(Operation *op);
  /// The same, but reports if there is none.
  static const Chip *of(Operation *op);
};

} // namespace mlir::tile

#endif // TILE_TARGET_CHIP_H
