// The chip that a module is compiled for.

#ifndef TILE_DIALECT_TARGET_H
#define TILE_DIALECT_TARGET_H

#include "tile/Dialect/Dialect.h"
#include "tile/Target/Chip.h"

namespace mlir::tile {

/// The chip that the module around `op` names, or null.
const Chip *findChip(Operation *op);
/// The same, but reports an error if there is none.
const Chip *chipOf(Operation *op);

} // namespace mlir::tile

#endif // TILE_DIALECT_TARGET_H
