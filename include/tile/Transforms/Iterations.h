// What the passes that move work between the iterations of a loop have in common.

#ifndef TILE_TRANSFORMS_ITERATIONS_H
#define TILE_TRANSFORMS_ITERATIONS_H

#include "tile/Analysis/Effects.h"

namespace mlir::tile {

/// The ops in `scope` whose results `op` needs, each after those that it needs itself.
SetVector<Operation *> inputsWithin(Operation *scope, Operation *op);

/// Clones `op`, after those of its inputs in `scope` that `mapping` does not have yet.
Operation *cloneWithInputs(OpBuilder &builder, Operation *scope, Operation *op, IRMapping &mapping);

/// Maps `root`, and the views of it that precede `loop`, to `replacement` and views of that.
void mapViews(OpBuilder &builder, scf::ForOp loop, Value root, Value replacement,
              IRMapping &mapping);

/// Whether `use` may find in `root` what `loop` left there.
bool maySee(Operation *use, Operation *loop, Value root);

/// Whether something outside `loop` may read what the loop left in `root`.
bool isReadOutside(Operation *loop, Value root);

/// Whether each iteration overwrites `root` before any other use, and leaves nothing there that is
/// read.
bool isPrivateToIteration(scf::ForOp loop, Value root);

/// Erases the ops between two of one block. One of them may be null, for that end of the block.
void eraseBetween(Operation *first, Operation *last);
void eraseDeadScalars(Block &block);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_ITERATIONS_H
