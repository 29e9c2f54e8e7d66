// While some lanes of a warp spin, NVIDIA's hardware lets the others run on, past the point where
// they would have met. ptxas rejoins the warp before the next barrier, but in release 13.0 that is
// not enough if the barrier stands in a branch:
//
//   atomic_max(...)     A loop of compare-and-swap, which leaves the warp in parts.
//   if (...) {          The hardware notes which lanes will meet after the branch: one part.
//     barrier           ptxas rejoins the warp here, and takes it for whole from now on.
//     if (...) ...
//   }                   Only the lanes of a part meet.
//   barrier             The first part to come counts for the whole warp.
//
// So the warp is rejoined before any such branch. Where it is whole anyway, ptxas emits nothing.

#include "tile/Analysis/Divergence.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEREJOINWARPS
#include "tile/Transforms/Passes.h.inc"

/// Many atomics become loops, and an author builds loops of the others. A warp that waits as one
/// gets one answer.
static bool maySpinInSomeLanes(Operation *op, const Divergence &divergence) {
  if (isa<AwaitOp>(op))
    return op->getParentOfType<ElectOp>() || divergence.isPerThread(op);
  return isa<AtomicOp, CallExternOp>(op);
}

/// The statement around `op` that every lane reaches.
static Operation *uniformStatementOf(Operation *op, const Divergence &divergence) {
  for (Operation *outer = op; outer; outer = outer->getParentOp())
    if (isa<ParallelOp, ElectOp>(outer))
      op = outer;
  Operation *split = divergence.splitAround(op);
  return split ? split : op;
}

static bool needsWholeWarp(Operation *op) {
  return isCollective(op) || isWarpCollective(op) || isIssuedOnce(op) || isa<NamedBarrierOp>(op);
}

static void rejoinWarps(KernelOp kernel) {
  Divergence divergence(kernel);
  DenseMap<Operation *, Operation *> spinsIn;
  kernel.walk([&](Operation *op) {
    if (maySpinInSomeLanes(op, divergence))
      spinsIn[uniformStatementOf(op, divergence)] = op;
  });
  kernel.walk([&](Block *block) {
    // As late as can be, since the statements between may be what the spinning lanes wait for.
    Operation *cause = nullptr;
    auto rejoinAt = [&](Block::iterator place) {
      ScalarBuilder b(std::exchange(cause, nullptr));
      b.setInsertionPoint(block, place);
      if (place == block->end() || !isa<WarpBarrierOp>(*place))
        WarpBarrierOp::create(b);
    };
    for (Operation &op : *block) {
      if (cause && (op.hasTrait<OpTrait::IsTerminator>() || containsOp(&op, needsWholeWarp)))
        rejoinAt(op.getIterator());
      cause = spinsIn.lookup_or(&op, cause);
    }
    if (cause && isa<RolesOp>(block->getParentOp()))
      rejoinAt(block->end());
  });
}

namespace {
struct RejoinWarps : impl::TileRejoinWarpsBase<RejoinWarps> {
  void runOnOperation() override {
    auto rejoin = [](KernelOp kernel, const Chip &chip) {
      if (chip.vendor == Vendor::Nvidia)
        rejoinWarps(kernel);
      return success();
    };
    if (failed(forEachKernel(getOperation(), rejoin)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
