// The plain loads that a serial loop makes anew in each iteration.

#ifndef TILE_TRANSFORMS_STREAMS_H
#define TILE_TRANSFORMS_STREAMS_H

#include "tile/Analysis/Effects.h"

namespace mlir::tile {

/// The values that the indices of a load are computed from.
SetVector<Value> indexSourcesOf(LoadOp load);

/// The loads of unchanging tensors that the loop's parallel loops make, at places that move with
/// its counter and that are known ahead.
SmallVector<LoadOp> streamsOf(scf::ForOp loop, const Effects &ofKernel);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_STREAMS_H
