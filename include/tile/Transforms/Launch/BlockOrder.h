#ifndef TILE_TRANSFORMS_LAUNCH_BLOCKORDER_H
#define TILE_TRANSFORMS_LAUNCH_BLOCKORDER_H

#include "tile/Dialect/Target.h"

namespace mlir::tile {

/// Makes the kernel's arguments the indices that the hardware gives a block, and computes the
/// author's from those. Doing it again changes nothing.
void lowerBlockOrder(KernelOp kernel, const Chip &chip);

/// If the blocks differ in work, chooses an order that starts the longest first. That may set a
/// raster group, and gives the dimension of the grid that must be reversed.
std::optional<unsigned> orderLongestFirst(KernelOp kernel);

/// If the blocks transpose, sets a raster group under which neighbours store side by side.
void orderAlongStores(KernelOp kernel);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_LAUNCH_BLOCKORDER_H
