// Tensor memory: where a matrix lies in it, and what its instructions can do.

#ifndef TILE_ANALYSIS_TENSORMEMORY_H
#define TILE_ANALYSIS_TENSORMEMORY_H

#include "tile/Analysis/Mma.h"

namespace mlir::tile {

/// Buffers start on a multiple of so many columns.
constexpr int64_t kTmemAlignment = 4;

/// A row takes one lane and so many columns of 32 bits. Each further 128 rows, and each further
/// stage, follow in columns of their own. 64 rows take the first 16 lanes of each warp's 32.
int64_t tmemRowWords(Value tile);
int64_t tmemColumnsOf(Value tile);
/// The columns that a block asks the processor for, or zero.
int64_t tmemColumnsToAllocate(KernelOp kernel);

/// Why the instructions cannot address the tile, or the empty string.
std::string tmemTileRefusal(Value tile, IntegerFacts &facts);

/// The layout of a fragment that `threads` copy to or from tensor memory, in which each has whole
/// words of its own lane. They must be whole warpgroups.
Layout tmemLayout(ShapedType matrix, int64_t threads);

/// How many instructions the gemm takes along N.
int64_t tmemPiecesAlongN(GemmOp gemm);
/// Why the gemm cannot run with its accumulator in tensor memory, or the empty string. An A in
/// registers counts as if it were in tensor memory.
std::string tmemGemmRefusal(GemmOp gemm, const Chip &chip, IntegerFacts &facts);
/// Whether the operands are pairs of 4-bit floats.
inline bool isFp4(GemmOp gemm) {
  return !gemm.getScales().empty() && getElementTypeOrSelf(gemm.getA()).isInteger();
}

} // namespace mlir::tile

#endif // TILE_ANALYSIS_TENSORMEMORY_H
