// Tile operations need whole warps, so a block or a role that ends inside a warp is padded with the
// rest of it. The padding shares in tile operations, and skips what each thread does for itself.

#include "tile/Analysis/ThreadSets.h"
#include "tile/Transforms/Normalize/Threads.h"

namespace mlir::tile {

ThreadRange ActiveThreads::wholeWarps(ThreadRange threads) const {
  return {threads.begin / warpSize * warpSize,
          llvm::divideCeilSigned(threads.end, warpSize) * warpSize};
}

ThreadRange ActiveThreads::around(Operation *op) const {
  while (!isa<KernelOp, RolesOp>(op->getParentOp()))
    op = op->getParentOp();
  auto *found = byBlock.find(op->getBlock());
  return found == byBlock.end() ? threadsOf(op) : found->second;
}

static bool needsWholeWarps(Operation *op) {
  auto [scope, kind] = synchronizationOf(op);
  return isWarpCollective(op) ||
         (kind == SyncKind::Barrier && (scope == SyncScope::Role || scope == SyncScope::Block));
}

/// Finds the statements that only the active threads may run. Warp operations need the padding too.
static LogicalResult findOwnStatements(Block &block, const Divergence &divergence, bool sharesWork,
                                       SmallVector<Operation *> &found) {
  for (Operation &op : block) {
    if (isCollective(&op) || isAllocation(&op))
      continue;
    bool isOwn = op.getNumRegions() == 0 ? !isMemoryEffectFree(&op) && divergence.isPerThread(&op)
                                         : divergence.splitsThreads(&op);
    // No barrier counts the padding, so it could miss a phase and hang. It waits only if it shares
    // in tile operations that depend on the wait.
    isOwn |= isa<AwaitOp>(op) && !sharesWork;
    if (isa<BallotOp>(op) || (isOwn && !containsOp(&op, needsWholeWarps))) {
      found.push_back(&op);
      continue;
    }
    // The padding lacks the data on which the others branch, so it cannot follow them.
    if (divergence.splitsThreads(&op) &&
        !(isa<scf::IfOp>(op) && dependsOnThreadAlone(op.getOperand(0))))
      return emitError(op.getLoc(),
                       "threads may take this differently, and it holds a barrier, "
                       "shuffle or vote, so the threads around it must be whole warps");
    for (Region &region : op.getRegions())
      for (Block &nested : region)
        if (failed(findOwnStatements(nested, divergence, sharesWork, found)))
          return failure();
  }
  return success();
}

void restrictTo(ThreadRange threads, Operation *op) {
  ScalarBuilder b(op);
  Value isActive = b.compare(arith::CmpIPredicate::ult,
                             b.add(ThreadIdOp::create(b), -threads.begin), b.i32(threads.size()));
  if (auto ballot = dyn_cast<BallotOp>(op))
    return ballot.getPredicateMutable().assign(b.both(ballot.getPredicate(), isActive));
  auto inside = [&] { return SmallVector<Value>(b.clone(*op)->getResults()); };
  auto outside = [&] {
    return llvm::map_to_vector(op->getResultTypes(), [&](Type type) { return b.zero(type); });
  };
  op->replaceAllUsesWith(b.branch(isActive, inside, outside));
  op->erase();
}

static bool usesPrivateData(ParallelOp loop, const Divergence &divergence) {
  SetVector<Value> used;
  getUsedValuesDefinedAbove(loop.getBodyRegion(), used);
  return divergence.varies(used.getArrayRef());
}

/// Replaces `loop` by a serial one in which `threads` take its iterations in turn.
static void serializeAmong(ThreadRange threads, ParallelOp loop) {
  ScalarBuilder b(loop);
  SmallVector<Value> extents;
  Value total = b.i64(1);
  for (OpFoldResult extent : loop.getMixedExtents()) {
    auto dynamic = dyn_cast<Value>(extent);
    extents.push_back(dynamic ? b.max(dynamic, b.i64(0)) : b.i64(*getConstantIntValue(extent)));
    total = b.mul(total, extents.back());
  }
  Value first = b.resize(b.add(ThreadIdOp::create(b), -threads.begin), b.getI64Type());
  b.loop(first, total, b.i64(threads.size()), [&](Value rest) {
    IRMapping mapping;
    for (auto [index, extent] : llvm::reverse(llvm::zip(loop.getIndices(), extents))) {
      mapping.map(index, b.resize(arith::RemUIOp::create(b, rest, extent), index.getType()));
      rest = arith::DivUIOp::create(b, rest, extent);
    }
    for (Operation &op : *loop.getBody())
      b.clone(op, mapping);
  });
  loop.erase();
}

/// The loop, if its author has laid it out, or else those of its fragments that are.
static SmallVector<Operation *> pinsOf(ParallelOp loop) {
  if (loop.getPin())
    return {loop};
  SmallVector<Operation *> pinned;
  for (const ElementAccess &access : elementAccessesIn(loop))
    if (auto alloc = access.buffer.getDefiningOp<AllocOp>();
        alloc && alloc.getPin() && spaceOf(alloc) == Space::Fragment)
      pinned.push_back(alloc);
  return pinned;
}

/// Layout inference counts threads from the start of a warp, and takes the padding for threads like
/// any other. So it is told of a layout that would use the padding, and refuses that.
static void keepPinTo(ThreadRange threads, int64_t warpSize, Operation *op) {
  auto pin = op->getAttrOfType<PinAttr>("pin");
  auto layout = dyn_cast_if_present<LayoutAttr>(pin.getLayout());
  if (!layout ||
      (threads.begin % warpSize == 0 && layout.getValue().numThreads() <= threads.size()))
    return;
  auto problem =
      StringAttr::get(op->getContext(), "it needs whole warps, and only part of one runs here");
  op->setAttr("pin", PinAttr::get(op->getContext(), {}, {}, problem, 0, pin.getAt()));
}

void keepPrivateLoopsToActiveThreads(KernelOp kernel, const ActiveThreads &active) {
  Divergence divergence(kernel);
  auto loops = llvm::filter_to_vector(collect<ParallelOp>(kernel), [&](ParallelOp loop) {
    ThreadRange threads = active.around(loop);
    return threads != active.wholeWarps(threads) && usesPrivateData(loop, divergence);
  });
  for (ParallelOp loop : loops) {
    // An author's layout itself leaves the padding idle.
    SmallVector<Operation *> pinned = pinsOf(loop);
    for (Operation *op : pinned)
      keepPinTo(active.around(loop), active.warpSize, op);
    if (pinned.empty())
      serializeAmong(active.around(loop), loop);
  }
}

LogicalResult maskPadding(KernelOp kernel, const ActiveThreads &active) {
  Divergence divergence(kernel);
  SmallVector<Operation *> own;
  for (auto [block, threads] : active.byBlock)
    if (threads != active.wholeWarps(threads) &&
        failed(findOwnStatements(*block, divergence,
                                 regionContains(*block->getParent(), isCollective), own)))
      return failure();
  for (Operation *op : own)
    restrictTo(active.around(op), op);
  return success();
}

} // namespace mlir::tile
