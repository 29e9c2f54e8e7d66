// Joins scalars into a wider one and takes them out again. The first has the lowest bits.

#ifndef TILE_TRANSFORMS_TYPES_BITS_H
#define TILE_TRANSFORMS_TYPES_BITS_H

#include "tile/Dialect/Builder.h"

namespace mlir::tile {

/// The scalar of `type` whose bits are those of `pieces`.
Value joinBits(ScalarBuilder &b, ValueRange pieces, Type type);

/// The piece of `type` at `position` in `whole`, counted in such pieces.
Value extractBits(ScalarBuilder &b, Value whole, Value position, Type type);

/// The same bits as a list of scalars of `type`.
SmallVector<Value> regroupBits(ScalarBuilder &b, ValueRange values, Type type);

/// An i32 or i64 that has the bits of `piece` at `position`, and zeros elsewhere.
Value placeBits(ScalarBuilder &b, Value piece, Value position, Type word);

/// The bits of an integer or float constant.
APInt bitsOfConstant(Attribute constant);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_TYPES_BITS_H
