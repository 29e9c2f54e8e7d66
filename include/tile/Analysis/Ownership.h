// Decides whether the threads that run a loop hold the fragment elements that it uses.

#ifndef TILE_ANALYSIS_OWNERSHIP_H
#define TILE_ANALYSIS_OWNERSHIP_H

#include "tile/Analysis/Buffers.h"
#include "tile/Layout/ConversionPlan.h"
#include "tile/Layout/TileAccess.h"

namespace mlir::tile {

/// An access in `loop`, in the terms of the layout algebra.
TileAccess describeAccess(ParallelOp loop, const ElementAccess &access);

/// The layout that an access of a loop, if that has its own, asks of its fragment.
std::optional<Layout> layoutWantedBy(ParallelOp loop, const ElementAccess &access);

inline std::optional<SmallVector<int64_t>> registersUsed(ParallelOp loop, const Layout &loopLayout,
                                                         const ElementAccess &access,
                                                         const Layout &fragmentLayout) {
  return describeAccess(loop, access).registersUsed(loopLayout, fragmentLayout);
}

/// The cheapest way to carry out `op`.
ConversionPlan planOf(ConvertLayoutOp op, int64_t warpSize);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_OWNERSHIP_H
