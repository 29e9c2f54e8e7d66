// The results that leave a kernel through shared memory, and the subtiles that they can be cut
// into.

#ifndef TILE_ANALYSIS_EPILOGUE_H
#define TILE_ANALYSIS_EPILOGUE_H

#include "tile/Analysis/Resources.h"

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
};

/// The layout of the first `width` columns, if every thread has the same part in each such subtile.
std::optional<Layout> subtileOf(ParallelOp loop, int64_t width);

/// The staged results of a kernel in which they are alive together with all its other buffers.
struct Epilogue {
  explicit Epilogue(KernelOp kernel);

  /// The shared memory that the rest takes, with multi-buffers of at most `depth` slots.
  int64_t bytesOfTheRest(int64_t depth) const;
  /// Chooses the subtiles of each result. Returns false if the kernel cannot keep to the budget.
  bool fitIn(SharedBudget budget);

  KernelOp kernel;
  SmallVector<StagedResult> results;
};

} // namespace mlir::tile

#endif // TILE_ANALYSIS_EPILOGUE_H
