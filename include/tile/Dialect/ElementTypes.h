// The element types that memory does not hold as they are: those below a byte, and vectors.

#ifndef TILE_DIALECT_ELEMENTTYPES_H
#define TILE_DIALECT_ELEMENTTYPES_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

/// The bits that a scalar or vector takes in memory. A boolean takes a byte.
inline int64_t bitsOf(Type type) {
  if (auto vector = dyn_cast<VectorType>(type))
    return vector.getNumElements() * bitsOf(vector.getElementType());
  return type.isIntOrFloat() && !type.isInteger(1) ? type.getIntOrFloatBitWidth()
                                                   : 8 * bytesOf(type);
}

/// Whether several elements of this type share a byte in global and shared memory.
/// An index counts as 64 bits.
inline unsigned scalarBitsOf(Value value) {
  return value.getType().isIndex() ? 64 : value.getType().getIntOrFloatBitWidth();
}

inline bool isSubByte(Type type) { return bitsOf(type) < 8; }

/// Whether it is a scalar type that no chip computes with, and that only conversions take.
inline bool isStorageOnly(Type type) { return isSubByte(type) || isa<Float8E8M0FNUType>(type); }

/// Why memory cannot hold a buffer of this type, or the empty string.
StringRef storageRefusal(ShapedType type);

} // namespace mlir::tile

#endif // TILE_DIALECT_ELEMENTTYPES_H
