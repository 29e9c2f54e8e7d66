// Whether an on-chip buffer may be read before it is written.

#ifndef TILE_ANALYSIS_INITIALIZATION_H
#define TILE_ANALYSIS_INITIALIZATION_H

#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Ranges.h"

namespace mlir::tile {

class Initialization {
public:
  explicit Initialization(KernelOp kernel);

  /// The first op that may read an element of `buffer` that nothing has written, or null.
  Operation *firstUnwrittenRead(AllocOp buffer);
  /// Whether the author's barriers and waits order the buffer's writes before its reads, which
  /// program order then need not show. All its writes count as made from the start.
  bool isOrderedByAuthor(AllocOp buffer) const;

  const Divergence divergence;
  const SmallVector<Operation *> opaqueOps;

private:
  Ranges ranges;
  bool hasHandshakes;
};

} // namespace mlir::tile

#endif // TILE_ANALYSIS_INITIALIZATION_H
