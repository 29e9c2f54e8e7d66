// Default tiles, for the library's operations and for kernels that are made of linalg ops.

#ifndef TILE_TARGET_TILES_H
#define TILE_TARGET_TILES_H

#include "tile/Target/Chip.h"

namespace mlir::tile {

struct GemmProblem {
  int64_t elementBytes;
  bool isFloat;
  /// Whether float32 and fp8 are summed at float32's precision.
  bool isExact;
  int64_t rows, columns;
  /// The processors that one matrix of the result has to itself.
  double workers;
};

struct GemmTile {
  int64_t m, n, k, stages, threads;
};

/// The largest tile that leaves few of the workers idle.
GemmTile chooseGemmTile(const Chip &chip, const GemmProblem &problem);

struct RowTile {
  int64_t rows, columns, threads;
};

/// For reducing each row: whole rows if a block's registers can hold them, so that memory is read
/// only once.
RowTile chooseRowTile(int64_t width, int64_t elementBytes);

} // namespace mlir::tile

#endif // TILE_TARGET_TILES_H
