// The passes that print the answers of the analyses.

#ifndef TILE_ANALYSIS_PASSES_H
#define TILE_ANALYSIS_PASSES_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

#define GEN_PASS_DECL
#include "tile/Analysis/Passes.h.inc"

} // namespace mlir::tile

#endif // TILE_ANALYSIS_PASSES_H
