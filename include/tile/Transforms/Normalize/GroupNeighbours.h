#ifndef TILE_TRANSFORMS_NORMALIZE_GROUPNEIGHBOURS_H
#define TILE_TRANSFORMS_NORMALIZE_GROUPNEIGHBOURS_H

#include "tile/Dialect/Target.h"

namespace mlir::tile {

/// Brings an iteration's loads of neighbouring elements together, and likewise its stores.
void groupNeighbours(KernelOp kernel, const Chip &chip);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_NORMALIZE_GROUPNEIGHBOURS_H
