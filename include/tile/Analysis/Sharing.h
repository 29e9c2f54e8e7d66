// Which loads the tiles of a grid have in common.

#ifndef TILE_ANALYSIS_SHARING_H
#define TILE_ANALYSIS_SHARING_H

#include "tile/Analysis/Channels.h"

namespace mlir::tile {

/// Follows the scalars of a kernel back to its block's indices.
class BlockDependence {
public:
  explicit BlockDependence(KernelOp kernel) : kernel(kernel) {}

  /// Bit `d` is set if the value may depend on index `d`, and `kOpaque` if on a value that a loop
  /// carries or a branch yields.
  unsigned of(Value value);
  static constexpr unsigned kOpaque = 8;

private:
  KernelOp kernel;
  DenseMap<Value, unsigned> known;
};

/// The ops by which one role loads for another.
SmallVector<ProduceOp> loadsAcrossRoles(KernelOp kernel);
/// The TMA loads in those, or none if there are loads of other kinds too. Those vary more in time,
/// so blocks drift apart and gain little from having data in common.
SmallVector<TmaLoadOp> onlyTmaLoads(ArrayRef<ProduceOp> loads);
/// Those of `loads` that may stay the same when `index` goes up by one. This is a guess from how
/// their addresses are computed, and no proof.
SmallVector<TmaLoadOp> sharedAlong(Value index, ArrayRef<TmaLoadOp> loads);
int64_t bytesLoadedBy(ArrayRef<TmaLoadOp> loads);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_SHARING_H
