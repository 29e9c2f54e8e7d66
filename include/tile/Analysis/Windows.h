// A tile as a rectangle of the buffer that it is sliced from.

#ifndef TILE_ANALYSIS_WINDOWS_H
#define TILE_ANALYSIS_WINDOWS_H

#include "tile/Analysis/Buffers.h"

namespace mlir::tile {

/// A rectangle of a buffer that `tile.load` can index.
struct Window {
  Value buffer;
  /// One for each dimension of the buffer.
  SmallVector<OpFoldResult> origin;
  /// One for each dimension of the tile.
  SmallVector<int64_t> dims, shape, steps;
  /// Empty, or one for each dimension of the tile.
  SmallVector<Value> limits;

  /// Sees through `tile.slice` and `memref.subview`.
  static Window of(Value tile);
  /// Takes `buffer` as it is.
  static Window whole(Value buffer);

  /// The extent along a dimension of the buffer.
  int64_t extentAlong(int64_t bufferDim) const;
  bool isWholeBuffer() const;
  /// Whether it has unit steps and no limits.
  bool isDense() const;
  SmallVector<Value> indicesAt(ScalarBuilder &b, ValueRange position) const;
  /// Whether `position` is below the limits; null if there are none.
  Value withinLimits(ScalarBuilder &b, ValueRange position) const;
};

} // namespace mlir::tile

#endif // TILE_ANALYSIS_WINDOWS_H
