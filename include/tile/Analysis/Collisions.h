// Whether different iterations of a parallel loop meet in one element of a buffer.

#ifndef TILE_ANALYSIS_COLLISIONS_H
#define TILE_ANALYSIS_COLLISIONS_H

#include "tile/Analysis/Divergence.h"

namespace mlir::tile {

/// The dimensions of `loop` along which iterations never meet in these accesses of one buffer,
/// because the element tells that index. For `y[i, 4 * j + k // 2]` they are `i` and `j`.
llvm::SmallBitVector separatingDims(ParallelOp loop, ArrayRef<ElementAccess> accesses,
                                    const Divergence &divergence);

/// Two accesses of one element by different iterations, in the order of a serial loop.
struct Collision {
  ElementAccess first, second;
  /// The indices of the two iterations, or nothing for one in which they agree.
  SmallVector<std::optional<int64_t>> firstIteration, secondIteration;
};

struct Collisions {
  /// If not, it is proved that iterations share no element that one of them writes.
  bool areSuspected = false;
  /// Two iterations share an element so that the result depends on their order, unless run-time
  /// conditions keep them apart. It does not count if only one store races with itself.
  bool needOrder = false;
  /// One store writes the same element in two iterations, unless run-time conditions prevent it.
  bool shareWrite = false;
  /// A pair of accesses of which both happen if either does: two writes of different values, or a
  /// write and a later read.
  std::optional<Collision> certain;

  static Collisions of(ParallelOp loop, ArrayRef<ElementAccess> accesses,
                       const Divergence &divergence);
};

} // namespace mlir::tile

#endif // TILE_ANALYSIS_COLLISIONS_H
