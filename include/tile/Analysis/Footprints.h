// The bytes of shared, global and tensor memory that an op may touch.

#ifndef TILE_ANALYSIS_FOOTPRINTS_H
#define TILE_ANALYSIS_FOOTPRINTS_H

#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Integers.h"
#include "tile/Analysis/Storage.h"

namespace mlir::tile {

struct Footprint {
  Value root;
  /// From the start of the root, as it lies in memory. A vector is the elements that it covers.
  Span bytes;
  bool isWrite;
  /// Set for an atomic update whose old value is not used, which commutes with others of its kind.
  std::optional<AtomicKind> update;
  /// Set for a load or store that each thread makes at an element of its own.
  Operation *perThread = nullptr;
  /// Set for a load or store about which `Visitors` can be asked, in any iteration of a loop.
  Operation *visit = nullptr;
  /// The outermost loop around that access which has since gone on to another iteration.
  Operation *earlierIn = nullptr;
  /// The explicit role that makes the access, if any, and whether that role's own barriers already
  /// order it for the role's threads.
  std::optional<ThreadRange> explicitRole;
  bool isSettled = false;

  static Footprint ofWhole(Value root, bool isWrite);

  /// Whether the two share a byte that one of them writes.
  bool conflictsWith(const Footprint &other) const;
  bool operator==(const Footprint &) const = default;
};

/// One for each access of `op`, or of an op inside it.
SmallVector<Footprint> footprintsOf(Operation *op, IntegerFacts &facts,
                                    const Divergence *divergence = nullptr);
/// The same, with `perThread` set if the statement accesses a different element in each thread.
SmallVector<Footprint> statementFootprints(Operation *op, IntegerFacts &facts,
                                           const Divergence &divergence);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_FOOTPRINTS_H
