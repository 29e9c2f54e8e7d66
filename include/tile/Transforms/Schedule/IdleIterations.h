#ifndef TILE_TRANSFORMS_SCHEDULE_IDLEITERATIONS_H
#define TILE_TRANSFORMS_SCHEDULE_IDLEITERATIONS_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

/// Whether an iteration of `loop` in which `condition` always has this outcome changes nothing that
/// is read afterwards, other than by making a NaN or by rounding.
bool isIdleIf(scf::ForOp loop, Value condition, bool outcome);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_SCHEDULE_IDLEITERATIONS_H
