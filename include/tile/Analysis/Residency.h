// How many blocks of a kernel the assembler should leave registers for.

#ifndef TILE_ANALYSIS_RESIDENCY_H
#define TILE_ANALYSIS_RESIDENCY_H

#include "tile/Dialect/Target.h"

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

/// For a kernel in its final form. Without an answer the assembler chooses, and gives up a few
/// registers where that makes room for another block.
std::optional<int64_t> residentBlocksOf(KernelOp kernel, const Chip &chip);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_RESIDENCY_H
