// Settles which threads run each statement of a kernel that is written in terms of threads. It
// forms roles, checks that threads meet wherever they must, and pads partial warps.

#include "tile/Analysis/ThreadSets.h"
#include "tile/Transforms/Normalize/Threads.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEASSIGNTHREADS
#include "tile/Transforms/Passes.h.inc"

/// Where whole warps reach an op that is issued once, the emitter elects a thread. Elsewhere the
/// author's tests must leave one thread of each warp, or a range, whose first thread then issues.
static LogicalResult electIssuers(KernelOp kernel, const ActiveThreads &active) {
  Divergence divergence(kernel);
  for (Operation *op : collectIf(kernel, isIssuedOnce)) {
    ThreadRange role = active.around(op);
    if (!divergence.splitAround(op) && role == active.wholeWarps(role))
      continue;
    SmallVector<int64_t> threads = listOf(role);
    bool isKnown = true;
    for (Operation *inner = op; !isa<KernelOp, RolesOp>(inner->getParentOp());
         inner = inner->getParentOp()) {
      auto branch = dyn_cast<scf::IfOp>(inner->getParentOp());
      if (divergence.splitsThreads(inner->getParentOp()))
        isKnown &= branch && succeeded(keepWhere(threads, branch.getCondition(),
                                                 inner->getBlock() == branch.thenBlock()));
    }
    auto shareWarp = [&](int64_t a, int64_t b) {
      return a / active.warpSize == b / active.warpSize;
    };
    bool areElected = llvm::adjacent_find(threads, shareWarp) == threads.end();
    if (!areElected && !(isKnown && asRange(threads)))
      return emitError(op->getLoc())
             << "one thread issues this for all that reach it, but they may not all do so; put "
                "it under T.shuffle_elect, or a test that picks a static range of threads";
    if (!areElected || !divergence.splitAround(op))
      restrictTo({threads.front(), threads.front() + 1}, op);
  }
  return success();
}

/// Refuses a shuffle or vote that only part of a warp reaches. A range of threads has become a role
/// by now, whose padding completes the warp.
static LogicalResult checkLanes(KernelOp kernel, const ActiveThreads &active) {
  for (Operation *op : collectIf(kernel, isWarpCollective)) {
    SmallVector<int64_t> all = listOf(active.around(op)), present = all;
    for (Operation *inner = op; !isa<KernelOp, RolesOp>(inner->getParentOp());
         inner = inner->getParentOp())
      if (auto branch = dyn_cast<scf::IfOp>(inner->getParentOp());
          branch && dependsOnThreadAlone(branch.getCondition()))
        (void)keepWhere(present, branch.getCondition(), inner->getBlock() == branch.thenBlock());
    for (auto [thread, next] : llvm::zip(all, llvm::drop_begin(all)))
      if (next % kLanesTogether != 0 &&
          llvm::binary_search(present, thread) != llvm::binary_search(present, next))
        return emitError(op->getLoc())
               << "all the lanes of a warp carry this out together, but only one of threads "
               << thread << " and " << next << " comes here; move it out of the test on the thread";
  }
  return success();
}

/// Refuses a tile operation that only some threads reach, or on whose operands they disagree.
static LogicalResult checkCollectives(KernelOp kernel) {
  Divergence divergence(kernel);
  for (Operation *op : collect<Operation *>(kernel)) {
    // An author's barrier is theirs to place: the threads may agree in ways that we cannot see.
    if (!isCollective(op) || isa<BarrierOp>(op))
      continue;
    if (divergence.splitAround(op))
      return emitError(op->getLoc())
             << "threads carry this out together, but they may not all reach it; only a test "
                "that picks a static, contiguous range of threads can stand around it, or around "
                "a `return` before it";
    if (llvm::any_of(op->getOperands(), [&](Value operand) {
          return divergence.varies(operand) && !operand.getDefiningOp<AllocOp>();
        }))
      return emitError(op->getLoc())
             << "threads carry this out together, but its indices or values may differ between "
                "them; compute those without the thread's index, or use a serial loop";
  }
  return success();
}

static LogicalResult assignThreads(KernelOp kernel, const Chip &chip) {
  ActiveThreads active{chip.lanes()};
  ThreadRange declared{0, static_cast<int64_t>(kernel.getThreads())};
  active.byBlock[kernel.getBody()] = declared;
  kernel.setThreads(active.wholeWarps(declared).end);
  if (!isThreadLevel(kernel))
    return success();
  if (failed(formRoles(kernel, active)) || failed(checkCollectives(kernel)) ||
      failed(checkLanes(kernel, active)) || failed(electIssuers(kernel, active)) ||
      failed(hoistBarriersAfterReturns(kernel)))
    return failure();
  keepPrivateLoopsToActiveThreads(kernel, active);
  splitBranchesAtExchanges(kernel);
  return maskPadding(kernel, active);
}

namespace {
struct AssignThreads : impl::TileAssignThreadsBase<AssignThreads> {
  void runOnOperation() override {
    auto assign = [](KernelOp kernel, const Chip &chip) {
      if (failed(assignThreads(kernel, chip)) || failed(assignRegisters(kernel, chip)))
        return failure();
      dissolveHandshakes(kernel);
      addThreads(kernel, chip);
      return success();
    };
    if (failed(forEachKernel(getOperation(), assign)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
