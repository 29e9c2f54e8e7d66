// A manual schedule has an entry for each statement that its author wrote, however many ops that
// statement has become.

#ifndef TILE_TRANSFORMS_TYPES_STATEMENTS_H
#define TILE_TRANSFORMS_TYPES_STATEMENTS_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

/// Calls `rewrite`. If that makes several writes of one statement of a loop with a manual schedule,
/// they stay together in an `scf.if` that is always taken.
LogicalResult keepingStatementsWhole(Operation *root, function_ref<LogicalResult()> rewrite);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_TYPES_STATEMENTS_H
