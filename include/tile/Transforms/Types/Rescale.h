// Gives buffers another element type, and their rows the length that keeps the same bits.

#ifndef TILE_TRANSFORMS_TYPES_RESCALE_H
#define TILE_TRANSFORMS_TYPES_RESCALE_H

#include "tile/Analysis/Buffers.h"

namespace mlir::tile {

/// The element type that is to hold a tile's bits, or null if the tile stays as it is.
using StorageFn = function_ref<Type(Value tile)>;

/// Whether a tile is still a tile once its buffer holds elements of type `storage`.
bool canRescale(Value tile, Type storage);

/// Turns a copy, a fill or an im2col into a parallel loop. A copy within one buffer still reads
/// everything before it writes. Fails, with an error, for a copy that threads may not carry out.
LogicalResult expandIntoElements(Operation *op);

/// Changes the types of those buffers and of their views and slices, and every size, stride and
/// column that counts their elements. Fails, with an error, at an op that cannot take the result.
/// The caller must mend the accesses of single elements, and the values of copies and fills.
LogicalResult rescaleBuffers(func::FuncOp function, StorageFn storageOf);

/// Adapts the layout that an author gave to a fragment, before each element becomes `parts`
/// neighbours in a row. They stay in the thread that held the element.
void splitPinnedElements(AllocOp buffer, int64_t parts);

/// Brings the function's type in line with its arguments, whose types have been changed.
void updateSignature(func::FuncOp function);

/// Whether some argument or result in `root`, or its element, has a type that passes the test.
bool containsType(Operation *root, function_ref<bool(Type)> test);

/// Calls `visit` on every block argument and result inside `root`, in the order of the text.
void forEachValue(Operation *root, function_ref<void(Value)> visit);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_TYPES_RESCALE_H
