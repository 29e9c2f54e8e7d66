// Upstream's views of memrefs and its affine maps, as arithmetic on the indices of whole buffers.

#ifndef TILE_CONVERSION_LINALG_VIEWS_H
#define TILE_CONVERSION_LINALG_VIEWS_H

#include "tile/Analysis/Buffers.h"

namespace mlir::tile {

/// Whether `tile.load` cannot index the value, as it is a subview, a cast, a reshape or a
/// transpose.
bool isUpstreamView(Value view);
/// The argument or the allocation behind any chain of views.
Value storageOf(Value view);
/// That of a function's argument, as a call knows it.
std::string nameOfArgument(BlockArgument argument);
/// For a tile of the view.
std::string tileNameOf(Value view);
/// As an index, computed from the sizes of the function's arguments where it can be.
Value sizeOf(ScalarBuilder &b, Value view, int64_t dim);
/// An index as an i32 where that is certainly enough, and otherwise as an i64.
Value coordinateOf(ScalarBuilder &b, OpFoldResult index);
/// The operands are the dimensions, and then the symbols.
Value expandAffine(ScalarBuilder &b, AffineExpr expr, ValueRange operands, unsigned dimensions);

/// A null mask means true.
Value loadThrough(ScalarBuilder &b, Value view, ValueRange indices, Value mask = {});
void storeThrough(ScalarBuilder &b, Value value, Value view, ValueRange indices, Value mask = {});

/// Replaces affine arithmetic, the sizes of views, and the reshapes of whole buffers.
void lowerShapes(func::FuncOp function);
/// Replaces upstream's loads, stores and assertions in kernels, and erases the unused views.
void lowerAccesses(func::FuncOp function);

} // namespace mlir::tile

#endif // TILE_CONVERSION_LINALG_VIEWS_H
