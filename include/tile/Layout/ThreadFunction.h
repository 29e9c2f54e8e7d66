// Turns a table with an entry for each thread into arithmetic on the thread's number.

#ifndef TILE_LAYOUT_THREADFUNCTION_H
#define TILE_LAYOUT_THREADFUNCTION_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

namespace mlir::tile {

/// A small number that depends on the thread: the XOR of `constant`, the terms and the lookups.
/// Layouts whose radices are powers of two need no lookups.
struct ThreadFunction {
  /// An entry of a table that may have any value.
  static constexpr int64_t kAny = -1;

  /// `thread << shift & mask`, where a negative shift goes to the right.
  struct Term {
    int64_t shift, mask;
    bool operator==(const Term &) const = default;
  };
  /// Sets `bit` in the given lanes. There is a mask for each warp, or one for them all.
  struct Lookup {
    int64_t bit;
    SmallVector<uint64_t, 1> lanes;
    bool operator==(const Lookup &) const = default;
  };

  int64_t constant = 0;
  SmallVector<Term, 2> terms;
  SmallVector<Lookup, 0> lookups;

  static ThreadFunction fit(ArrayRef<int64_t> table, int64_t warpSize);
  bool operator==(const ThreadFunction &) const = default;
};

} // namespace mlir::tile

#endif // TILE_LAYOUT_THREADFUNCTION_H
