// Which memory a value stands for, and what the user calls it.

#ifndef TILE_ANALYSIS_BUFFERS_H
#define TILE_ANALYSIS_BUFFERS_H

#include "tile/Dialect/Builder.h"

namespace mlir::tile {

enum class Space : uint8_t { Global, Shared, Local, Fragment, TensorMemory };

/// The function argument or allocation behind any chain of views and slices.
Value rootOf(Value tile);
/// `buffer`, and then all the views of it.
SmallVector<Value> viewsOf(Value buffer);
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

} // namespace mlir::tile

#endif // TILE_ANALYSIS_BUFFERS_H
