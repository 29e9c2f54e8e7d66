// The values that loops and branches pass on.

#ifndef TILE_ANALYSIS_CARRIED_H
#define TILE_ANALYSIS_CARRIED_H

#include "tile/Upstream.h"

namespace mlir::tile {

/// The values of which a loop or a branch passes one on as `value`. None if it is no such value.
/// Upstream's `getControlFlowPredecessors` crashes on the arguments of an `scf.for`.
SmallVector<Value, 2> incomingValuesOf(Value value);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_CARRIED_H
