// What passes before tile-overlap need to know of it.

#ifndef TILE_TRANSFORMS_SCHEDULE_OVERLAP_H
#define TILE_TRANSFORMS_SCHEDULE_OVERLAP_H

#include "tile/Dialect/Target.h"

namespace mlir::tile {

/// The most registers that each thread would need in addition, if the kernel's loops overlapped.
int64_t registersToOverlap(KernelOp kernel, const Chip &chip);

/// Whether `statement` is a gemm that overlap would move to the next stage of `loop`.
bool mayBePutOff(Operation *statement, scf::ForOp loop);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_SCHEDULE_OVERLAP_H
