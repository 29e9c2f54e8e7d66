#include "tile/Analysis/LayoutObservers.h"

#include "tile/Analysis/SharedLayouts.h"

namespace mlir::tile {

ThreadObservers::ThreadObservers(KernelOp kernel)
    : divergence(kernel), ofKernel(Effects::of(kernel)) {
  bool dropsBarriers = hasOption(kernel, "disable_barriers");
  containsOp(kernel, [&](Operation *op) {
    // Around any other wait, `tile-insert-barriers` still orders all the threads.
    bool waits = syncScopeOf(op) != SyncScope::None && syncScopeOf(op) != SyncScope::Role;
    bool isOfSome = op->getParentOfType<RolesOp>() || divergence.splitAround(op) ||
                    divergence.varies(op->getOperands());
    if ((waits && isOfSome) || (dropsBarriers && isThreadVarying(op)))
      partialOrder = op->getLoc();
    return partialOrder.has_value();
  });
}

/// Whether it is a private buffer in which a parallel loop leaves something for later.
static bool outlivesIteration(Value root) {
  return spaceOf(root) == Space::Local && !root.getDefiningOp()->getParentOfType<ParallelOp>() &&
         llvm::any_of(accessorsOf(root), [&](Operation *use) {
           return use->getParentOfType<ParallelOp>() && Effects::of(use).writes.contains(root);
         });
}

Observer ThreadObservers::ofStatement(Operation *statement) const {
  Observer observer;
  containsOp(statement, [&](Operation *op) {
    bool isOfThread =
        isThreadVarying(op) || isOpaque(op) || llvm::any_of(op->getOperands(), [&](Value operand) {
          return isa<MemRefType>(operand.getType())
                     ? divergence.varies(operand) || outlivesIteration(rootOf(operand))
                     : divergence.varies(operand);
        });
    if (isOfThread)
      observer = op->getLoc();
    return isOfThread;
  });
  Effects effects = Effects::of(statement);
  bool sharesMemory =
      llvm::any_of(llvm::concat<const Value>(effects.reads, effects.writes), [&](Value root) {
        return llvm::is_contained({Space::Shared, Space::Global}, spaceOf(root)) &&
               ofKernel.mayWrite(root);
      });
  return observer || !sharesMemory ? observer : partialOrder;
}

Observer ThreadObservers::ofFragment(Value fragment) const {
  SetVector<Value> fragments;
  fragments.insert(fragment);
  DenseSet<Operation *> seen;
  for (size_t next = 0; next < fragments.size(); ++next) {
    for (Operation *use : accessorsOf(fragments[next])) {
      auto loop = use->getParentOfType<ParallelOp>();
      Operation *statement = loop ? loop : use;
      // A loop with a layout of its own follows no fragment's.
      if (!seen.insert(statement).second || (loop && loop.getPin()))
        continue;
      if (!loop && divergence.isPerThread(use))
        return use->getLoc();
      if (Observer observer = loop ? ofStatement(loop) : std::nullopt)
        return observer;
      Effects effects = Effects::of(statement);
      for (Value root : llvm::concat<const Value>(effects.reads, effects.writes))
        if (spaceOf(root) == Space::Fragment)
          fragments.insert(root);
    }
  }
  return std::nullopt;
}

Observer observerOfAddresses(Value buffer, function_ref<bool(int64_t)> keepsRunsOf) {
  for (Operation *use : accessorsOf(buffer)) {
    auto copy = dyn_cast<AsyncLoadOp>(use);
    auto width = static_cast<int64_t>(copy ? copy.getWidth().value_or(1) : 1);
    if (isOpaque(use) || isa<CallExternOp>(use) ||
        (width > 1 && !keepsRunsOf(width * elementBytes(copy.getDest()))))
      return use->getLoc();
  }
  return std::nullopt;
}

int64_t lengthInRowOf(AsyncLoadOp copy) {
  auto width = static_cast<int64_t>(copy.getWidth().value_or(1));
  auto alloc = rootOf(copy.getDest()).getDefiningOp<AllocOp>();
  auto space = dyn_cast_if_present<SharedAttr>(
      alloc && alloc.getPin() ? alloc.getPinAttr().getLayout() : Attribute());
  if (!space || !space.getRadices())
    return width;
  SharedLayout layout = sharedLayoutOf(space, alloc.getType());
  return layout.keepsRunsOf(width * elementBytes(copy.getDest())) ? width : 1;
}

} // namespace mlir::tile
