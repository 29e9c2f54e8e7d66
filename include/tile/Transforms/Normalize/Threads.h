// The parts of assigning threads that stand alone.

#ifndef TILE_TRANSFORMS_NORMALIZE_THREADS_H
#define TILE_TRANSFORMS_NORMALIZE_THREADS_H

#include "tile/Analysis/Divergence.h"
#include "tile/Target/Chip.h"

namespace mlir::tile {

/// Sends each side's results through variables, so that the sides can be taken apart.
void replaceResults(scf::IfOp branch);
/// Moves all but the terminator.
void moveStatements(Region &side, Block *to, Block::iterator before);

/// Whether threads can pass data through `root`: a shared buffer, or a fragment in which they write
/// elements of their own choice, and which so will pass through one.
bool isExchangedThrough(Value root, const Divergence &divergence);

/// No barrier can stand inside a branch that threads take differently. Where one is needed there,
/// the branch ends and begins again.
void splitBranchesAtExchanges(KernelOp kernel);

/// Makes each `tile.registers` the budget of its role, and checks that the chip can grant them all.
LogicalResult assignRegisters(KernelOp kernel, const Chip &chip);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_NORMALIZE_THREADS_H
