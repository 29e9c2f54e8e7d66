// The parts of a kernel that its author synchronizes by hand.

#ifndef TILE_ANALYSIS_EXPLICIT_H
#define TILE_ANALYSIS_EXPLICIT_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

/// Whether `op` names barriers that stand for a channel, and whose order is not the author's.
bool usesGeneratedBarriers(Operation *op);

/// Finds the *explicit roles*: roles that arrive at or wait on the author's mbarriers. The order
/// between the accesses of two explicit roles is the author's to keep, and a barrier over both
/// could deadlock.
class ExplicitRoles {
public:
  explicit ExplicitRoles(KernelOp kernel);

  bool contains(Region &role) const { return roles.contains(&role); }
  /// The threads of the innermost explicit role around `op`.
  std::optional<ThreadRange> around(Operation *op) const;

private:
  DenseSet<Region *> roles;
};

} // namespace mlir::tile

#endif // TILE_ANALYSIS_EXPLICIT_H
