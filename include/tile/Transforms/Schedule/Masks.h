// Finds the masks of a parallel loop, and tests them for its tile as a whole.

#ifndef TILE_TRANSFORMS_SCHEDULE_MASKS_H
#define TILE_TRANSFORMS_SCHEDULE_MASKS_H

#include "tile/Dialect/Builder.h"

namespace mlir::tile {

/// A select, a branch or a masked load that chooses between an element and a constant.
struct Mask {
  Operation *op;
  /// The outcome of its condition that chooses the element.
  bool usual;
};

/// Those that move with the counter of `outer`, if `loop` writes a tile of a fragment.
SmallVector<Mask> masksIn(ParallelOp loop, scf::ForOp outer);
OpOperand &conditionOf(Operation *mask);

/// Builds a test that is true only if `condition` is `wanted` in all the iterations of `loop`. It
/// is null if nothing can be said.
Value testWholeTile(ScalarBuilder &b, ParallelOp loop, Value condition, bool wanted);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_SCHEDULE_MASKS_H
