// Whether a result can depend on a layout. Most cannot, since statements name elements by their
// indices and behave as if the block ran them in order. Each query gives the place of an op
// through which a result may, or nothing if there is provably none.

#ifndef TILE_ANALYSIS_LAYOUTOBSERVERS_H
#define TILE_ANALYSIS_LAYOUTOBSERVERS_H

#include "tile/Analysis/Divergence.h"

namespace mlir::tile {

using Observer = std::optional<Location>;

/// A program can tell which thread runs an iteration if:
///  1. the iteration uses a value that differs between threads, or a variable that a parallel loop
///     leaves in each thread; or
///  2. it accesses memory, and the author keeps some threads in order with others, where the
///     compiler's barriers do not.
class ThreadObservers {
public:
  explicit ThreadObservers(KernelOp kernel);

  /// For a parallel loop or a copy.
  Observer ofStatement(Operation *statement) const;
  /// For the accesses of single threads, and all the loops to which the layout may spread.
  Observer ofFragment(Value fragment) const;

private:
  Divergence divergence;
  Effects ofKernel;
  /// The first op that makes rule 2 apply.
  Observer partialOrder;
};

/// A program can tell where the elements of a shared buffer lie only by an access that goes on
/// from one address. `keepsRunsOf` says for which lengths, in bytes, that still finds neighbours.
Observer observerOfAddresses(Value buffer, function_ref<bool(int64_t)> keepsRunsOf);

/// How many elements of its row a copy writes. It goes on from one address, so that is only the
/// first where the author's layout parts neighbours.
int64_t lengthInRowOf(AsyncLoadOp copy);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_LAYOUTOBSERVERS_H
