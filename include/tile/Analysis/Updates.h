// Recognises a store that combines something into what its element held, as `y[i] += x` does.

#ifndef TILE_ANALYSIS_UPDATES_H
#define TILE_ANALYSIS_UPDATES_H

#include "tile/Analysis/Buffers.h"

namespace mlir::tile {

/// How an op combines one of its operands into its result.
std::optional<Combiner> combinerOf(OpOperand &operand);

/// `result` is `combiner(old, x)` for some `x` that does not depend on the old value. So with the
/// combiner's identity in place of each of `olds`, it is `x`.
struct Update {
  StoreOp store;
  Combiner combiner;
  /// What is stored, before any narrowing.
  Value result;
  /// The reads of the element, after any widening.
  SmallVector<Value> olds;
  SmallVector<LoadOp> loads;
  /// Something else uses the old or the new value too, as with a counter that hands out places.
  bool isObserved = false;

  static std::optional<Update> of(StoreOp store, ParallelOp loop);
};

} // namespace mlir::tile

#endif // TILE_ANALYSIS_UPDATES_H
