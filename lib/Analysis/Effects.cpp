#include "tile/Analysis/Effects.h"

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Rectangles.h"

namespace mlir::tile {

SmallVector<MemoryEffects::EffectInstance> declaredEffectsOf(Operation *op) {
  SmallVector<MemoryEffects::EffectInstance> instances;
  if (auto declared = dyn_cast<MemoryEffectOpInterface>(op))
    declared.getEffects(instances);
  llvm::erase_if(instances, [](const auto &instance) { return !instance.getValue(); });
  return instances;
}

/// The buffers that an op could reach without naming them.
static SetVector<Value> allRootsAround(Operation *op) {
  SetVector<Value> roots;
  auto add = [&](ValueRange values) {
    for (Value value : values)
      if (isa<MemRefType, FragmentType>(value.getType()))
        roots.insert(rootOf(value));
  };
  if (auto function = op->getParentOfType<func::FuncOp>()) {
    add(function.getArguments());
    function.walk([&](Operation *nested) { add(nested->getResults()); });
  }
  return roots;
}

Effects Effects::of(Operation *op) {
  Effects effects;
  WalkResult result = op->walk([&](Operation *nested) {
    if (isOpaque(nested))
      return WalkResult::interrupt();
    for (const MemoryEffects::EffectInstance &instance : declaredEffectsOf(nested)) {
      if (isa<MemoryEffects::Read>(instance.getEffect()))
        effects.reads.insert(rootOf(instance.getValue()));
      else if (isa<MemoryEffects::Write>(instance.getEffect()))
        effects.writes.insert(rootOf(instance.getValue()));
    }
    return WalkResult::advance();
  });
  if (result.wasInterrupted())
    effects.reads = effects.writes = allRootsAround(op);
  return effects;
}

static bool anyAliases(const SetVector<Value> &roots, Value tile) {
  return llvm::any_of(roots, [&](Value root) { return mayAlias(root, tile); });
}

bool Effects::mayRead(Value tile) const { return anyAliases(reads, tile); }

bool Effects::mayWrite(Value tile) const { return anyAliases(writes, tile); }

bool Effects::conflictsWith(const Effects &other) const {
  return llvm::any_of(writes, [&](Value root) { return other.touches(root); }) ||
         llvm::any_of(reads, [&](Value root) { return other.mayWrite(root); });
}

SmallVector<Operation *> accessorsOf(Value root) {
  SetVector<Operation *> accessors;
  for (Operation *user : root.getUsers()) {
    if (isa<ViewLikeOpInterface>(user))
      accessors.insert_range(accessorsOf(user->getResult(0)));
    else if (!isa<memref::DimOp, AddressOp>(user))
      accessors.insert(user);
  }
  return accessors.takeVector();
}

SmallVector<Operation *> accessorsOf(Value root, ArrayRef<Operation *> opaqueOps) {
  SmallVector<Operation *> accessors = accessorsOf(root);
  Operation *definition = root.getDefiningOp();
  for (Operation *op : opaqueOps) {
    Operation *statement = root.getParentBlock()->findAncestorOpInBlock(*op);
    if (statement && (!definition || definition->isBeforeInBlock(statement)) &&
        !llvm::is_contained(accessors, op))
      accessors.push_back(op);
  }
  return accessors;
}

bool onlyAdds(Operation *op) {
  if (auto atomic = dyn_cast<AtomicOp>(op))
    return atomic.getKind() == AtomicKind::Add && atomic->use_empty() && !isHandshake(op);
  return isa<CopyOp, TmaStoreOp>(op) && op->hasAttr("adds");
}

/// Whether the iterations of `loop` index every element of `buffer` with `indices`.
static bool sweeps(ParallelOp loop, Value buffer, ValueRange indices) {
  DenseSet<Value> seen;
  for (auto [index, size] : llvm::zip(indices, shapedTypeOf(buffer).getShape())) {
    if (size == 1 && isZeroInteger(index))
      continue;
    auto argument = dyn_cast<BlockArgument>(index);
    if (!argument || argument.getOwner() != loop.getBody() || !seen.insert(index).second ||
        loop.getExtents()[argument.getArgNumber()] != size)
      return false;
  }
  return loop.hasStaticExtents();
}

bool overwrites(Operation *op, Value root) {
  auto isAll = [&](Value tile) {
    if (rootOf(tile) != root)
      return false;
    Window window = Window::of(tile);
    return window.isWholeBuffer() &&
           (window.buffer == root ||
            (shapedTypeOf(window.buffer).hasStaticShape() && shapedTypeOf(root).hasStaticShape() &&
             totalBytes(window.buffer) == totalBytes(root)));
  };
  if (auto gemm = dyn_cast<GemmOp>(op))
    return gemm.getClear() && matchPattern(gemm.getClear(), m_One()) && isAll(gemm.getC()) &&
           !mayAlias(gemm.getA(), root) && !mayAlias(gemm.getB(), root);
  if (Effects::of(op).mayRead(root))
    return false;
  for (const MemoryEffects::EffectInstance &effect : declaredEffectsOf(op))
    if (isa<MemoryEffects::Write>(effect.getEffect()) && effect.getEffectOnFullRegion() &&
        isAll(effect.getValue()))
      return true;
  if (auto store = dyn_cast<StoreOp>(op))
    return store.getBuffer() == root && shapedTypeOf(root).hasStaticShape() &&
           shapedTypeOf(root).getNumElements() == 1;
  if (auto produce = dyn_cast<ProduceOp>(op)) {
    auto parts = llvm::to_vector(llvm::make_pointer_range(*produce.getBody()));
    int64_t elements = elementsSetBy(parts, root);
    return (elements > 0 && elements == shapedTypeOf(root).getNumElements()) ||
           llvm::any_of(parts, [&](Operation *part) { return overwrites(part, root); });
  }
  auto loop = dyn_cast<ParallelOp>(op);
  return loop && llvm::any_of(elementAccessesIn(op), [&](const ElementAccess &access) {
           return access.isWrite && !reachesPeer(access.op) && access.op->getParentOp() == op &&
                  isAll(access.buffer) && sweeps(loop, access.buffer, access.indices);
         });
}

bool threadsWriteShared(Operation *op) {
  return isa<ParallelOp, linalg::CopyOp>(op) &&
         llvm::any_of(Effects::of(op).writes,
                      [](Value root) { return spaceOf(root) == Space::Shared; });
}

bool onlyClears(Operation *op, Value fragment) {
  SmallVector<ElementAccess> accesses = elementAccessesIn(op);
  auto store = accesses.size() == 1 ? dyn_cast<StoreOp>(accesses.front().op) : StoreOp();
  return store && isa<ParallelOp>(op) && overwrites(op, fragment) &&
         !containsOp(op, isObservable) &&
         (matchPattern(store.getValue(), m_Zero()) ||
          matchPattern(store.getValue(), m_PosZeroFloat()));
}

} // namespace mlir::tile
