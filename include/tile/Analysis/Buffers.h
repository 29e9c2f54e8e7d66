// Which memory a value stands for, and which memory an op touches.

#ifndef TILE_ANALYSIS_BUFFERS_H
#define TILE_ANALYSIS_BUFFERS_H

#include "tile/Dialect/Builder.h"

namespace mlir::tile {

enum class Space : uint8_t { Global, Shared, Local, Fragment, TensorMemory };

/// The function argument or allocation behind any chain of views and slices.
Value rootOf(Value tile);
Space spaceOf(Value tile);
StringRef spaceName(Space space);
/// The user's name for a buffer, bare and in quotes.
std::string bareNameOf(Value tile);
inline std::string nameOf(Value tile) { return "'" + bareNameOf(tile) + "'"; }
inline ShapedType shapedTypeOf(Value tile) { return cast<ShapedType>(tile.getType()); }
inline int64_t elementBytes(Value tile) { return bytesOf(shapedTypeOf(tile).getElementType()); }
inline int64_t totalBytes(Value tile) {
  return shapedTypeOf(tile).getNumElements() * elementBytes(tile);
}
/// The swizzle of a shared buffer in bytes, or zero.
unsigned swizzleOf(Value buffer);
/// Null unless `fragment` is one and has a layout.
const Layout *layoutOf(Value fragment);

/// A tile as a rectangle of a buffer that `tile.load` can index.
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

/// The roots that an op and everything inside it read and write. An op that does not declare its
/// effects touches every buffer.
struct Effects {
  SetVector<Value> reads, writes;

  static Effects of(Operation *op);

  /// These count an access through any root that may alias `tile`.
  bool mayRead(Value tile) const;
  bool mayWrite(Value tile) const;
  bool touches(Value tile) const { return mayRead(tile) || mayWrite(tile); }
  /// Whether one of the two may write what the other touches.
  bool conflictsWith(const Effects &other) const;
};

/// The ops that access `root`, directly or through views. For a tensor, which may have aliases, ask
/// `dependentsOf` instead.
SmallVector<Operation *> accessorsOf(Value root);

/// Whether `op` is a relaxed atomic addition whose result is unused, or a copy that adds. Such ops
/// may take effect in any order.
bool onlyAdds(Operation *op);

/// Whether `op` sets every element of `root` and reads none.
bool overwrites(Operation *op, Value root);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_BUFFERS_H
