// When on-chip buffers are alive, and where in shared memory they go.

#ifndef TILE_ANALYSIS_STORAGE_H
#define TILE_ANALYSIS_STORAGE_H

#include "tile/Analysis/Channels.h"
#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Explicit.h"
#include "tile/Dialect/Target.h"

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

/// TMA wants the first of any buffer, and the widest swizzle repeats after the second.
constexpr int64_t kSmallestAlignment = 128, kLargestAlignment = 1024;
constexpr int64_t kBarrierBytes = 8;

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

/// The part of a plan that is not buffers.
int64_t barrierBytesOf(KernelOp kernel, int64_t maxDepth = std::numeric_limits<int64_t>::max());

/// Whether two roots may have bytes in common.
bool mayOverlap(Value first, Value second);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_STORAGE_H
