// Recognises the element accesses of a parallel loop that sweep a rectangle.

#ifndef TILE_ANALYSIS_RECTANGLES_H
#define TILE_ANALYSIS_RECTANGLES_H

#include "tile/Analysis/Buffers.h"

namespace mlir::tile {

/// A sum of values that all the iterations of a loop agree on.
using Terms = SmallVector<Value, 2>;

struct Rectangle {
  Value buffer;
  ArrayRef<int64_t> shape;
  /// For each dimension of the buffer.
  SmallVector<Terms> origin;
  /// The dimension of the buffer behind each of the loop's.
  SmallVector<int64_t> dims;
  /// For each dimension of the loop, null or a bound on the buffer's index.
  SmallVector<Value> ends;
  /// The same for a bound on the loop's own index.
  SmallVector<Value> limits;

  /// Each index must be invariant, or the loop's next index plus invariants.
  static std::optional<Rectangle> of(ParallelOp loop, Value buffer, ValueRange indices);

  /// Takes in a condition that is a conjunction of tests `index < invariant`, if it is one.
  bool restrictTo(ParallelOp loop, Value condition);

  Value buildSlice(ScalarBuilder &b) const;
};

/// How many elements of `root` these ops set, if they are TMA loads of constant parts of it that do
/// not overlap, and otherwise zero.
int64_t elementsSetBy(ArrayRef<Operation *> ops, Value root);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_RECTANGLES_H
