// Index arithmetic in its simplest form. The analyses of layouts and contiguity follow `i` and `j`
// much further than `(4 * i + j) / 4` and `(4 * i + j) % 4`.

#ifndef TILE_TRANSFORMS_TYPES_INDICES_H
#define TILE_TRANSFORMS_TYPES_INDICES_H

#include "tile/Dialect/Builder.h"

namespace mlir::tile {

/// A constant plus multiples of values.
struct IndexSum {
  SmallVector<std::pair<Value, int64_t>> terms;
  int64_t constant = 0;

  IndexSum() = default;
  explicit IndexSum(Value index) { add(index, 1); }

  /// Sees through additions, subtractions and multiplications by constants.
  void add(Value index, int64_t factor);
  /// Whether the sum is certainly a multiple of `divisor`, which is a power of two.
  bool isMultipleOf(int64_t divisor) const;
  Value build(ScalarBuilder &b) const;
};

/// The quotient, rounded down, and the remainder.
std::pair<Value, Value> divideIndex(ScalarBuilder &b, const IndexSum &index, int64_t divisor);

/// `index * factor`, in a wider type where it could wrap round and so come back into a buffer.
Value multiplyIndex(ScalarBuilder &b, Value index, int64_t factor);

/// Where an element of one row-major shape lies in another. Dimensions that both shapes have keep
/// their indices.
SmallVector<Value> reshapeIndices(ScalarBuilder &b, ValueRange indices, ArrayRef<int64_t> from,
                                  ArrayRef<int64_t> to);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_TYPES_INDICES_H
