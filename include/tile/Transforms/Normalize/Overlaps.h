// Statements that may overwrite what they still have to read.

#ifndef TILE_TRANSFORMS_NORMALIZE_OVERLAPS_H
#define TILE_TRANSFORMS_NORMALIZE_OVERLAPS_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

/// Makes each such copy and parallel loop read before it writes.
void separateOverlaps(KernelOp kernel);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_NORMALIZE_OVERLAPS_H
