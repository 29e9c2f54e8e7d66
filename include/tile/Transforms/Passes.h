#ifndef TILE_TRANSFORMS_PASSES_H
#define TILE_TRANSFORMS_PASSES_H

#include "tile/Dialect/Target.h"

namespace mlir::tile {

#define GEN_PASS_DECL
#include "tile/Transforms/Passes.h.inc"

/// Calls `transform` on each kernel with the module's chip, and stops at the first failure.
LogicalResult forEachKernel(ModuleOp module,
                            function_ref<LogicalResult(KernelOp, const Chip &)> transform);

/// Replaces scalar local buffers by values, where loops and branches can carry them.
void promoteVariables(Operation *root);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_PASSES_H
