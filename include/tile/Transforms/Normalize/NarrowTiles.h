#ifndef TILE_TRANSFORMS_NORMALIZE_NARROWTILES_H
#define TILE_TRANSFORMS_NORMALIZE_NARROWTILES_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

/// Gives a shared tile of float32 the type of the tensors that are copied to it, where it can.
void narrowSharedTiles(KernelOp kernel);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_NORMALIZE_NARROWTILES_H
