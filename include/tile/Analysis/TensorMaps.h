// The tensor maps that the host encodes for TMA.

#ifndef TILE_ANALYSIS_TENSORMAPS_H
#define TILE_ANALYSIS_TENSORMAPS_H

#include "tile/Analysis/HostValues.h"
#include "tile/Analysis/Transfer.h"

namespace mlir::tile {

/// The map of an op that uses TMA, in the form of the launch plan. Reports an error if there is
/// none.
FailureOr<HostValue> tensorMapOf(Operation *op, IntegerFacts &facts, const Chip &chip);

/// What one instruction of a load or a store moves of its tile in shared memory.
SmallVector<int64_t> boxOf(Operation *op, const Window &shared);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_TENSORMAPS_H
