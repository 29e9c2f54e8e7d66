#ifndef TILE_TRANSFORMS_NORMALIZE_CONTRACTION_H
#define TILE_TRANSFORMS_NORMALIZE_CONTRACTION_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

/// Fuses products into the sums that use them, as `math.fma`. No later stage may fuse anything, so
/// every target and the simulator round alike.
void contractProducts(KernelOp kernel);

/// The product that `op` adds, if the same rule lets the emitter fuse the two; otherwise null.
arith::MulFOp fusableProductOf(AccumulateOp op);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_NORMALIZE_CONTRACTION_H
