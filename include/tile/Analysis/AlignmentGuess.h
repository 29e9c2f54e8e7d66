// Alignment that is likely but that nobody has checked. A loop tests it when it runs, and has a
// form with narrower accesses for when it does not hold, so a wrong guess costs only time.

#ifndef TILE_ANALYSIS_ALIGNMENTGUESS_H
#define TILE_ANALYSIS_ALIGNMENTGUESS_H

#include "tile/Analysis/Integers.h"

namespace mlir::tile {

struct AlignmentGuess {
  /// The tensors at an address, guessed to be as aligned as `tile.aligned` promises.
  SmallVector<Value> tensors;
  /// Integers, each with the power of two that its `tile.assumed_multiple` gives.
  SmallVector<std::pair<Value, int64_t>> multiples;

  /// For what a loop or a copy takes from outside itself.
  static AlignmentGuess of(Operation *statement);
  bool empty() const { return tensors.empty() && multiples.empty(); }
  /// What is known once the guess has been tested.
  IntegerFacts facts() const;
};

} // namespace mlir::tile

#endif // TILE_ANALYSIS_ALIGNMENTGUESS_H
