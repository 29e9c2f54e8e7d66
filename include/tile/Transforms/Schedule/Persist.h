// The parts of making a kernel persistent that stand alone.

#ifndef TILE_TRANSFORMS_SCHEDULE_PERSIST_H
#define TILE_TRANSFORMS_SCHEDULE_PERSIST_H

#include "tile/Analysis/Buffers.h"

namespace mlir::tile {

/// A result that one parallel loop writes to a shared buffer, and TMA stores from there.
struct StagedResult {
  AllocOp buffer;
  ParallelOp writer;
  /// The store, or the branch that has it on one side and a loop of threads on the other.
  Operation *sender;
  /// It leaves in so many subtiles of columns, which take turns in so many buffers.
  int64_t subtiles = 1, buffers = 1;

  static std::optional<StagedResult> of(AllocOp buffer);
  /// Chooses the subtiles. Returns false if none fit in `bytes`.
  bool fitIn(int64_t bytes);
  void cutIntoSubtiles();
};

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

/// Sets the order in which tiles are visited, unless the author has, so that neighbours load the
/// same data. Returns the loads that two neighbours may have in common, if those are worth it.
SmallVector<TmaLoadOp> orderForSharing(KernelOp kernel, ArrayRef<ProduceOp> loads);

/// Builds the test of whether `load` is the same for another tile, whose indices `other` maps to.
/// `body` is that of the producer's loop over tiles.
Value buildIsSameLoad(ScalarBuilder &b, TmaLoadOp load, Block *body, IRMapping &other);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_SCHEDULE_PERSIST_H
