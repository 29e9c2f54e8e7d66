// When on-chip buffers are alive, and where in shared memory they go.

#ifndef TILE_ANALYSIS_STORAGE_H
#define TILE_ANALYSIS_STORAGE_H

#include "tile/Analysis/Channels.h"
#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Explicit.h"
#include "tile/Target/Chip.h"

namespace mlir::tile {

/// A half-open range of bytes, or of positions in program order.
struct Span {
  int64_t begin, end;

  bool overlaps(Span other) const { return begin < other.end && other.begin < end; }
  bool operator==(const Span &) const = default;
};

class Liveness {
public:
  /// With `loadsRunAhead`, multi-buffers are alive as they will be once producer warps fill them.
  explicit Liveness(KernelOp kernel, bool loadsRunAhead = false);

  Span spanOf(Operation *op) const { return spans.lookup(op); }
  Span lifetimeOf(AllocOp buffer) const;

private:
  DenseMap<Operation *, Span> spans;
  SmallVector<Operation *> opaqueOps;
  ExplicitRoles explicitRoles;
  Divergence divergence;
  bool loadsRunAhead;
};

/// The registers that a fragment takes in each thread.
int64_t registersOf(Value fragment);
/// The most registers that fragments take at one time.
int64_t peakFragmentRegisters(KernelOp kernel);

/// The most registers that each thread can have where `op` stands.
int64_t registerBudgetAt(Operation *op, const Chip &chip);

/// The distance between the slots of a multi-buffer, or the size of another shared buffer.
int64_t slotBytes(AllocOp buffer);
int64_t numSlots(AllocOp buffer, int64_t maxDepth = std::numeric_limits<int64_t>::max());

struct SharedPlan {
  /// For each shared buffer, and each op that has mbarriers.
  llvm::MapVector<Operation *, int64_t> offsets;
  /// The conversion's own words, if it needs any.
  std::optional<int64_t> scratch;
  int64_t bytes = 0;

  /// Buffers that are never alive together may share bytes. No multi-buffer counts as deeper than
  /// `maxDepth`.
  static SharedPlan of(KernelOp kernel, const Liveness &liveness,
                       int64_t maxDepth = std::numeric_limits<int64_t>::max());
};

/// What a kernel may grow to without losing a stage, or a second block on its multiprocessor.
struct SharedBudget {
  /// The depth to which multi-buffers must shrink as it is, and the bytes that the kernel may then
  /// take.
  int64_t depth, bytes;

  static SharedBudget of(KernelOp kernel, const Chip &chip);
  bool admits(KernelOp kernel) const {
    return SharedPlan::of(kernel, Liveness(kernel), depth).bytes <= bytes;
  }
};

/// Whether two roots may have bytes in common.
bool mayOverlap(Value first, Value second);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_STORAGE_H
