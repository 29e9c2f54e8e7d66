// The tensor maps that the host encodes for TMA.

#ifndef TILE_ANALYSIS_TENSORMAPS_H
#define TILE_ANALYSIS_TENSORMAPS_H

#include "tile/Analysis/HostValues.h"
#include "tile/Analysis/Transfer.h"

namespace mlir::tile {

/// Whether `op` reaches its tensor through a tensor map, and not by an address.
inline bool usesTensorMap(Operation *op) {
  return isa<TmaLoadOp, TmaStoreOp, TmaIm2colOp, TmaGatherOp, TmaScatterOp>(op);
}

/// The map of such an op, in the form of the launch plan. Reports an error if TMA cannot do the op.
FailureOr<HostValue> tensorMapOf(Operation *op, IntegerFacts &facts, const Chip &chip);

/// What one instruction of a load or a store moves of its tile in shared memory.
SmallVector<int64_t> boxOf(Operation *op, const Window &shared);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_TENSORMAPS_H
