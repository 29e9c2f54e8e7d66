#ifndef TILE_PIPELINE_COMPILE_H
#define TILE_PIPELINE_COMPILE_H

#include "tile/Dialect/Target.h"

namespace mlir::tile {

#define GEN_PASS_DECL
#include "tile/Pipeline/Passes.h.inc"

void registerPasses();
void registerDialects(DialectRegistry &registry);

/// The passes of `--tile-compile`, in order.
SmallVector<std::unique_ptr<Pass>> pipelineFor(const Chip &chip);

} // namespace mlir::tile

#endif // TILE_PIPELINE_COMPILE_H
