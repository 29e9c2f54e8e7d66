// The steps of `tile-assign-threads`.

#ifndef TILE_TRANSFORMS_NORMALIZE_THREADS_H
#define TILE_TRANSFORMS_NORMALIZE_THREADS_H

#include "tile/Analysis/Divergence.h"
#include "tile/Dialect/Target.h"

namespace mlir::tile {

/// The lanes that exchange values. AMD's wavefronts have two such groups, which may part.
constexpr int64_t kLanesTogether = 32;

/// A block or a role is padded to whole warps. Its *active* threads are those that the author
/// meant.
struct ActiveThreads {
  int64_t warpSize;
  /// For the body of the kernel, and that of each role which a test on the thread became.
  llvm::MapVector<Block *, ThreadRange> byBlock;

  ThreadRange around(Operation *op) const;
  ThreadRange wholeWarps(ThreadRange threads) const;
};

/// Turns the tests on the thread's number into roles, where what they guard needs one.
LogicalResult formRoles(KernelOp kernel, ActiveThreads &active);

/// Makes only `threads` carry out `op`. For the others its results are zero.
void restrictTo(ThreadRange threads, Operation *op);
/// A parallel loop that uses per-thread values can run only on the active threads, since the
/// padding has no such values.
void keepPrivateLoopsToActiveThreads(KernelOp kernel, const ActiveThreads &active);
/// Makes the padding skip what each thread does for itself.
LogicalResult maskPadding(KernelOp kernel, const ActiveThreads &active);

inline bool regionContains(Region &region, function_ref<bool(Operation *)> test) {
  return llvm::any_of(region.getOps(), [&](Operation &op) { return containsOp(&op, test); });
}

/// Sends each side's results through variables, so that the sides can be taken apart.
void replaceResults(scf::IfOp branch);
/// Moves all but the terminator.
void moveStatements(Region &side, Block *to, Block::iterator before);

/// Whether threads can pass data to each other through `root`. It is then a shared buffer, or a
/// fragment that will be moved to one because threads write it at indices of their own.
bool isExchangedThrough(Value root, const Divergence &divergence);

/// No barrier can stand inside a branch that threads take differently. Where one is needed there,
/// the branch ends and begins again.
void splitBranchesAtExchanges(KernelOp kernel);

/// On a `tile.barrier`: threads that have returned still take part in it.
constexpr StringLiteral kAfterReturnAttr = "tile.after_return";

/// Moves each such barrier out of the branches that threads take differently. The loops around it
/// move too, and the test goes inside them.
LogicalResult hoistBarriersAfterReturns(KernelOp kernel);

/// Takes a branch apart into branches of one side. Each of a side's `cuts` starts a new one.
void splitBranch(scf::IfOp branch, const std::array<SmallVector<Operation *>, 2> &cuts);

/// Turns a pipelined loop, in which a role only loads for another through one slot, into a plain
/// one.
void dissolveHandshakes(KernelOp kernel);

/// Gives a kernel more threads if its fragments would spill, and no result can tell.
void addThreads(KernelOp kernel, const Chip &chip);
/// Shares the long dimension of a kernel's fragments among `blocks` blocks, which form a cluster.
/// Fails, and changes nothing, if the kernel does not allow that.
LogicalResult spreadOverCluster(KernelOp kernel, int64_t blocks);

/// Makes each `tile.registers` the budget of its role, and checks that the chip can grant them all.
LogicalResult assignRegisters(KernelOp kernel, const Chip &chip);

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_NORMALIZE_THREADS_H
