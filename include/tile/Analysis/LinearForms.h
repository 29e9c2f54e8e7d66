// Proofs about indices that ranges alone cannot give, from their form as sums of multiples.

#ifndef TILE_ANALYSIS_LINEARFORMS_H
#define TILE_ANALYSIS_LINEARFORMS_H

#include "tile/Analysis/Integers.h"

namespace mlir::tile {

/// Whether two accesses in `loop` never have the same indices in different iterations. That is
/// proved along a dimension in which both move by more than they spread, as `8192 * k + j` does.
bool sweepTogether(scf::ForOp loop, const ElementAccess &first, const ElementAccess &second,
                   IntegerFacts &facts);

/// Whether an index is in bounds, by its range or because a grid or a loop counts up to the size.
/// With `n // 128` blocks, `128 * bx + j` stays below `n`.
bool isWithinSize(Value buffer, int64_t dim, Value index, IntegerFacts &facts);

/// The program's own test that `index` is in bounds, as in `if i < n`, if a branch around `access`
/// has one. Otherwise null.
Value ownBoundsCheck(Operation *access, Value buffer, int64_t dim, Value index,
                     IntegerFacts &facts);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_LINEARFORMS_H
