#ifndef TILE_TRANSFORMS_NORMALIZE_FEATURES_H
#define TILE_TRANSFORMS_NORMALIZE_FEATURES_H

#include "tile/Dialect/Target.h"

namespace mlir::tile {

/// Reports the first thing that the kernel asks for and the chip does not have.
LogicalResult checkFeatures(KernelOp kernel, const Chip &chip);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_NORMALIZE_FEATURES_H
