#include "tile/Analysis/Divergence.h"

#include "tile/Analysis/Explicit.h"

namespace mlir::tile {

static bool countsEachThread(Operation *op) { return isa<ArriveOp>(op) && !isIssuedOnce(op); }

static bool startsDifference(Operation *op) {
  return isThreadVarying(op) || (countsEachThread(op) && !usesGeneratedBarriers(op)) ||
         (isa<AtomicOp>(op) && !op->getParentOfType<ParallelOp>());
}

bool isThreadLevel(KernelOp kernel) { return containsOp(kernel, startsDifference); }

Divergence::Divergence(KernelOp kernel) {
  if (!isThreadLevel(kernel))
    return;
  for (size_t known = -1; known != varying.size();) {
    known = varying.size();
    kernel.walk<WalkOrder::PreOrder>([&](Operation *op) { visit(op); });
  }
}

void Divergence::flow(ValueRange from, ValueRange to) {
  for (auto [source, dest] : llvm::zip(from, to))
    if (varies(source))
      varying.insert(dest);
}

void Divergence::visitWrite(Operation *op, Value root) {
  auto isSeenByOthers = [&](Operation *use) { return !threadsOf(op).contains(threadsOf(use)); };
  auto store = dyn_cast<StoreOp>(op);
  bool isInLoop = op->getParentOfType<ParallelOp>();
  // Outside a parallel loop, each thread writes its own copy of a replicated fragment's element.
  if (spaceOf(root) == Space::Local
          ? isInLoop || isPerThread(op) || llvm::any_of(accessorsOf(root), isSeenByOthers)
          : spaceOf(root) == Space::Fragment && store && !isInLoop && isPerThread(op) &&
                !varies(store.getIndices()))
    varying.insert(root);
}

void Divergence::visit(Operation *op) {
  // Each role has its own cursors, but the threads that share a slot agree on it.
  if (isa<SlotViewOp>(op))
    return;
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    if (varies({loop.getLowerBound(), loop.getStep()}))
      varying.insert(loop.getInductionVar());
    flow(loop.getInitArgs(), loop.getRegionIterArgs());
    flow(loop.getYieldedValues(), loop.getRegionIterArgs());
    flow(loop.getRegionIterArgs(), loop.getResults());
  } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    flow(loop.getInits(), loop.getBeforeArguments());
    flow(loop.getYieldOp().getOperands(), loop.getBeforeArguments());
    flow(loop.getConditionOp().getArgs(), loop.getAfterArguments());
    flow(loop.getConditionOp().getArgs(), loop.getResults());
  } else if (isa<scf::YieldOp>(op) && isa<scf::IfOp>(op->getParentOp())) {
    flow(op->getOperands(), op->getParentOp()->getResults());
  } else if (op->getNumRegions() == 0) {
    for (Value root : Effects::of(op).writes)
      visitWrite(op, root);
  }
  if (op->getNumRegions() == 0 ? startsDifference(op) || varies(op->getOperands())
                               : splitsThreads(op))
    varying.insert_range(op->getResults());
}

bool Divergence::splitsThreads(Operation *op) const {
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return varies({loop.getLowerBound(), loop.getUpperBound(), loop.getStep()});
  if (auto loop = dyn_cast<scf::WhileOp>(op))
    return varies(loop.getConditionOp().getCondition());
  return isa<scf::IfOp>(op) && varies(op->getOperand(0));
}

Operation *Divergence::splitAround(Operation *op) const {
  Operation *outermost = nullptr;
  while ((op = op->getParentOp()))
    if (splitsThreads(op))
      outermost = op;
  return outermost;
}

bool Divergence::isPerThread(Operation *op) const {
  return isa<AtomicOp>(op) || countsEachThread(op) ||
         (!isIssuedOnce(op) && varies(op->getOperands())) || splitAround(op);
}

} // namespace mlir::tile
