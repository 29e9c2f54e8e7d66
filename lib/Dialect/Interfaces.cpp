#include "tile/Dialect/Dialect.h"

#include "tile/Dialect/Interfaces.cpp.inc"

namespace mlir::tile {

bool isOpaque(Operation *op) {
  auto declared = dyn_cast<MemoryEffectOpInterface>(op);
  if (!declared)
    return !op->hasTrait<OpTrait::HasRecursiveMemoryEffects>();
  // An effect of our own ops that names no buffer only keeps the op in its place.
  if (isa<TileDialect>(op->getDialect()))
    return false;
  SmallVector<MemoryEffects::EffectInstance> effects;
  declared.getEffects(effects);
  return llvm::any_of(effects, [](const auto &effect) { return !effect.getValue(); });
}

bool isAllocation(Operation *op) { return hasSingleEffect<MemoryEffects::Allocate>(op); }

Participants participantsOf(Operation *op) {
  if (auto collective = dyn_cast<CollectiveOpInterface>(op))
    return collective.getParticipants();
  // These are the bufferized forms of `tile.copy`.
  return isa<linalg::CopyOp, memref::CopyOp>(op) ? Participants::Role : Participants::Each;
}

Synchronization synchronizationOf(Operation *op) {
  if (auto synchronizing = dyn_cast<SynchronizingOpInterface>(op))
    return synchronizing.getSynchronization();
  return {isOpaque(op) ? SyncScope::Device : SyncScope::None};
}

bool isSplitBarrier(Operation *op) {
  auto [scope, kind] = synchronizationOf(op);
  return scope == SyncScope::Block && kind != SyncKind::Barrier;
}

bool synchronizes(Operation *op) {
  return containsOp(op, [](Operation *nested) { return syncScopeOf(nested) != SyncScope::None; });
}

AsyncUnit asyncUnitOf(Operation *op) {
  auto async = dyn_cast<AsyncOpInterface>(op);
  return async ? async.getAsyncUnit() : AsyncUnit::None;
}

bool usesAsyncProxy(Operation *op) {
  return llvm::is_contained({AsyncUnit::Tma, AsyncUnit::TensorCore}, asyncUnitOf(op));
}

bool isLeftInFlight(Operation *op) {
  auto async = dyn_cast<AsyncOpInterface>(op);
  return async && async.isLeftInFlight();
}

bool reachesPeer(Operation *op) {
  auto clustered = dyn_cast<ClusterOpInterface>(op);
  return clustered && clustered.reachesPeer();
}

bool isPaired(Operation *op) {
  auto clustered = dyn_cast<ClusterOpInterface>(op);
  return clustered && clustered.isPaired();
}

SmallVector<ElementAccess> elementAccessesIn(Operation *op) {
  SmallVector<ElementAccess> accesses;
  op->walk([&](ElementAccessOpInterface nested) { nested.getElementAccesses(accesses); });
  return accesses;
}

} // namespace mlir::tile
