// Gives a load a buffer for each slot of its channel, so that it can run ahead of its uses.

#ifndef TILE_TRANSFORMS_SCHEDULE_MULTIBUFFERS_H
#define TILE_TRANSFORMS_SCHEDULE_MULTIBUFFERS_H

#include "tile/Analysis/Channels.h"

namespace mlir::tile {

/// Whether `produce` is waited for in its own block, and its channel manages no buffer yet.
bool isPlainLoad(ProduceOp produce);
/// The first statement after the run of waits that `wait` stands in.
Operation *statementAfter(Operation *wait);
/// Makes a plain load fill multi-buffers, which the rest of its block uses and then releases.
void makeMultiBuffers(ProduceOp produce);
/// Erases the buffers that multi-buffers have replaced, and their views.
void eraseUnusedBuffers(KernelOp kernel);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_SCHEDULE_MULTIBUFFERS_H
