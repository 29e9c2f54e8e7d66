// The one order in which tiles are visited: `tile.rasterize`.

#ifndef TILE_TRANSFORMS_RASTERIZE_H
#define TILE_TRANSFORMS_RASTERIZE_H

#include "tile/Dialect/Builder.h"

namespace mlir::tile {

/// The first two indices of the block with this number, in the order that the kernel asks for.
/// There must be such a block.
std::array<Value, 2> placeInGrid(ScalarBuilder &b, KernelOp kernel, Value number);

/// An index that is known to be below `extent`, in a form from which the analyses can tell that.
Value assumeBelow(ScalarBuilder &b, Value index, Value extent);

/// The index that lies as far from the end of `extent` as `index` does from its start.
Value countBackwards(ScalarBuilder &b, Value index, Value extent);

/// Turns each `tile.rasterize` in `root` into arithmetic.
void lowerRasterize(Operation *root);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_RASTERIZE_H
