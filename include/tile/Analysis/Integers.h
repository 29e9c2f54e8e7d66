// What is known at compile time about indices, sizes and addresses.

#ifndef TILE_ANALYSIS_INTEGERS_H
#define TILE_ANALYSIS_INTEGERS_H

#include "tile/Analysis/Windows.h"

namespace mlir::tile {

/// The values that a signed integer can take, both ends included.
struct Interval {
  int64_t lo, hi;
};

/// The power of two that stands for "divisible by anything that matters".
constexpr int64_t kAnyMultiple = int64_t{1} << 20;

/// What `tile.aligned` promises of a tensor's address and of its run-time pitches.
constexpr int64_t kAlignedBytes = 16;

/// The largest power of two that divides `value`.
inline int64_t multipleOfConstant(int64_t value) {
  return std::gcd(value % kAnyMultiple, kAnyMultiple);
}

/// Caches its answers, so it must not outlive a change to the values it has seen.
class IntegerFacts {
public:
  Interval rangeOf(OpFoldResult value);
  /// A power of two that divides the value.
  int64_t multipleOf(OpFoldResult value);
  SmallVector<int64_t> multiplesOf(ArrayRef<OpFoldResult> values);

  int64_t sizeMultiple(Value buffer, int64_t dim);
  int64_t strideMultiple(Value buffer, int64_t dim);
  /// Whether a run of `width` elements along the last dimension is contiguous and aligned to its
  /// size, given a power of two that divides each of its first indices.
  bool isAlignedRun(Value buffer, ArrayRef<int64_t> indexMultiples, int64_t width);

  bool isInBounds(Value buffer, int64_t dim, Interval indices);
  /// The indices that a window reaches along a dimension of its buffer, limits aside.
  Interval reachOf(const Window &window, int64_t bufferDim);
  /// Whether some element of the window may be out of bounds.
  bool mayOverhang(const Window &window);

  /// These two must come before any question.
  void assumeMultiple(Value value, int64_t multiple) { multiples[value] = multiple; }
  void assumeAligned(Value tensor) { alignedTensors.insert(tensor); }

private:
  /// The alignment in elements of a buffer's first element and of its run-time pitches.
  int64_t promisedMultiple(Value buffer) const;
  Interval computeRange(Value value);
  int64_t computeMultiple(Value value);

  DenseMap<Value, Interval> ranges;
  DenseMap<Value, int64_t> multiples;
  DenseSet<Value> alignedTensors;
};

/// Whether neighbours along the last dimension of `buffer` are neighbours in memory.
bool hasUnitInnerStride(Value buffer);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_INTEGERS_H
