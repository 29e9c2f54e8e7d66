// The one model of what a kernel takes of a processor: registers, shared memory, and so occupancy.
//
// Most passes decide before the kernel has its final form, so this estimates what it will take.
// They all ask here, so that what one pass counts on is what the next one finds.

#ifndef TILE_ANALYSIS_RESOURCES_H
#define TILE_ANALYSIS_RESOURCES_H

#include "tile/Analysis/Storage.h"
#include "tile/Target/Occupancy.h"

namespace mlir::tile {

/// The registers that a thread needs beside its fragments, for addresses, loop state and
/// temporaries. Only the assembler knows the true number.
enum class Headroom : uint8_t {
  /// Fewer would make most kernels spill.
  Least = 24,
  /// ptxas refuses a gemm whose accumulator leaves fewer.
  Gemm = 32,
  /// More would gain nothing.
  Ample = 56,
};
inline int64_t withHeadroom(int64_t fragmentRegisters, Headroom headroom) {
  return fragmentRegisters + static_cast<int64_t>(headroom);
}

/// The registers that a fragment takes in each thread.
int64_t registersOf(Value fragment);
/// The most registers that fragments take at one time. One without a layout counts as spread
/// evenly.
int64_t peakFragmentRegisters(KernelOp kernel);
/// Whether `op` gives roles budgets of their own.
bool movesRegisters(Operation *op);
/// The most registers that each thread can have where `op` stands.
int64_t registerBudgetAt(Operation *op, const Chip &chip);
/// Whether the gemm's threads can hold all of its sums.
bool hasRoomForAccumulator(GemmOp gemm, const Chip &chip);

/// What a block of the kernel takes, if it has so much shared memory.
BlockUsage estimateUsage(KernelOp kernel, int64_t sharedBytes, const Chip &chip);
/// What that shared memory may grow to without pushing a second block off the processor. A third
/// block hides little more latency than the second, so no room is kept for it.
int64_t sharedLimitFor(KernelOp kernel, int64_t sharedBytes, const Chip &chip);
/// Whether the grid is known to have no more blocks than the chip has processors.
bool fitsInOneRound(KernelOp kernel, const Chip &chip);

/// The most slots that a multi-buffer of the kernel asks for, or one.
int64_t deepestMultiBuffer(KernelOp kernel);

/// What a kernel may grow to without losing a stage, or a second block on its processor.
struct SharedBudget {
  /// The depth to which multi-buffers must shrink as it is, and the bytes that the kernel may then
  /// take.
  int64_t depth, bytes;

  static SharedBudget of(KernelOp kernel, const Chip &chip);
  bool admits(KernelOp kernel) const {
    return SharedPlan::of(kernel, Liveness(kernel), depth).bytes <= bytes;
  }
};

/// Before loads have channels: what a new shared buffer may take at `op` without making the kernel
/// need much more.
int64_t spareSharedBytesAt(Operation *op, const Chip &chip);
/// The shared memory once producer warps fill the multi-buffers, of at most `maxDepth` slots.
int64_t sharedBytesWithProducers(KernelOp kernel,
                                 int64_t maxDepth = std::numeric_limits<int64_t>::max());
/// The shared memory if all buffers but those `leftOut` are alive together, as they are once a
/// block works on two tiles at a time.
int64_t sharedBytesSideBySide(KernelOp kernel, int64_t maxDepth, ArrayRef<AllocOp> leftOut);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_RESOURCES_H
