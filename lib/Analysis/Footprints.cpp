#include "tile/Analysis/Footprints.h"

#include "tile/Analysis/SharedLayouts.h"

namespace mlir::tile {

Footprint Footprint::ofWhole(Value root, bool isWrite) {
  auto buffer = root.getDefiningOp<AllocOp>();
  int64_t bytes =
      buffer ? slotBytes(buffer) * numSlots(buffer) : std::numeric_limits<int64_t>::max();
  return {root, {0, bytes}, isWrite};
}

/// Whether both accesses have the same per-thread indices. They need no barrier then: if two
/// threads had the same element, the write would already race with itself.
static bool staysInEachThread(Operation *first, Operation *second) {
  if (!first || !second || threadsOf(first) != threadsOf(second))
    return false;
  ElementAccess a = elementAccessesIn(first).front(), b = elementAccessesIn(second).front();
  return a.buffer == b.buffer && llvm::equal(a.indices, b.indices);
}

bool Footprint::conflictsWith(const Footprint &other) const {
  if ((!isWrite && !other.isWrite) || !mayOverlap(root, other.root))
    return false;
  // Only allocations have offsets by which the bytes of two roots can be compared.
  if (root != other.root && !(root.getDefiningOp<AllocOp>() && other.root.getDefiningOp<AllocOp>()))
    return true;
  if (root == other.root && explicitRole && other.explicitRole &&
      (explicitRole->end <= other.explicitRole->begin ||
       other.explicitRole->end <= explicitRole->begin ||
       (explicitRole == other.explicitRole && (isSettled || other.isSettled))))
    return false;
  if ((root == other.root && update && update == other.update) ||
      staysInEachThread(perThread, other.perThread))
    return false;
  auto startOf = [](Value buffer) {
    return static_cast<int64_t>(*buffer.getDefiningOp<AllocOp>().getOffset());
  };
  int64_t shift = root == other.root ? 0 : startOf(other.root) - startOf(root);
  return bytes.overlaps({other.bytes.begin + shift, other.bytes.end + shift});
}

static Footprint footprintOf(Value buffer, ArrayRef<Interval> reach, bool isWrite) {
  auto type = cast<MemRefType>(buffer.getType());
  if (!type.hasStaticShape() || type.getNumElements() == 0 || isInTensorMemory(buffer) ||
      !type.getLayout().isIdentity() || buffer.getDefiningOp<memref::SubViewOp>() ||
      multiBufferChannelOf(buffer))
    return Footprint::ofWhole(rootOf(buffer), isWrite);
  SmallVector<int64_t> first, last;
  for (auto [indices, size] : llvm::zip(reach, type.getShape())) {
    first.push_back(std::clamp<int64_t>(indices.lo, 0, size - 1));
    last.push_back(std::clamp<int64_t>(indices.hi, 0, size - 1));
  }
  auto [begin, end] =
      sharedLayoutOf(buffer).hull(type.getShape(), elementBytes(buffer), first, last);
  return {rootOf(buffer), {begin, end}, isWrite};
}

/// Whether the thread that has the indices makes the access, and other indices mean other bytes. A
/// parallel loop may reach shared memory by instructions in which the lanes act for each other.
static bool isMadeByItsThread(const ElementAccess &access, const Divergence &divergence) {
  bool isParallel = !!access.op->getParentOfType<ParallelOp>();
  if (!isa<LoadOp, StoreOp>(access.op) || (!isParallel && !divergence.varies(access.indices)))
    return false;
  if (spaceOf(access.buffer) != Space::Global)
    return !isParallel && spaceOf(access.buffer) == Space::Shared;
  return isa<BlockArgument>(access.buffer) &&
         cast<MemRefType>(access.buffer.getType()).getLayout().isIdentity();
}

SmallVector<Footprint> footprintsOf(Operation *op, IntegerFacts &facts,
                                    const Divergence *divergence) {
  auto isCommon = [](Value tile) {
    return llvm::is_contained({Space::Global, Space::Shared, Space::TensorMemory}, spaceOf(tile));
  };
  SmallVector<Footprint> footprints;
  for (const ElementAccess &access : elementAccessesIn(op)) {
    auto reach =
        llvm::map_to_vector(access.indices, [&](Value index) { return facts.rangeOf(index); });
    if (!isCommon(access.buffer) || reachesPeer(access.op))
      continue;
    if (auto copy = dyn_cast<AsyncLoadOp>(access.op); copy && copy.getWidth())
      reach.back().hi = std::numeric_limits<int64_t>::max();
    footprints.push_back(footprintOf(access.buffer, reach, access.isWrite));
    // A run that goes on from an address may leave its row, in a layout that parts neighbours.
    if (isa<AsyncLoadOp>(access.op) && !hasHardwareLayout(access.buffer))
      footprints.back() = Footprint::ofWhole(rootOf(access.buffer), access.isWrite);
    if (auto atomic = dyn_cast<AtomicOp>(access.op);
        atomic && atomic->use_empty() && atomic.getKind() != AtomicKind::Store)
      footprints.back().update = atomic.getKind();
    if (divergence && isMadeByItsThread(access, *divergence))
      footprints.back().visit = access.op;
  }

  op->walk([&](Operation *nested) {
    if (isa<ElementAccessOpInterface>(nested) || isAllocation(nested))
      return;
    if (isOpaque(nested)) {
      for (Value root : llvm::filter_to_vector(Effects::of(nested).writes, isCommon))
        footprints.append({Footprint::ofWhole(root, false), Footprint::ofWhole(root, true)});
      return;
    }
    for (const MemoryEffects::EffectInstance &effect : declaredEffectsOf(nested)) {
      if (!isCommon(effect.getValue()))
        continue;
      Window window = Window::of(effect.getValue());
      auto reach = llvm::map_to_vector(llvm::seq(shapedTypeOf(window.buffer).getRank()),
                                       [&](int64_t dim) { return facts.reachOf(window, dim); });
      footprints.push_back(
          footprintOf(window.buffer, reach, isa<MemoryEffects::Write>(effect.getEffect())));
      if (onlyAdds(nested) && effect.getValue() == nested->getOperand(1))
        footprints.back().update = AtomicKind::Add;
    }
  });
  return footprints;
}

SmallVector<Footprint> statementFootprints(Operation *op, IntegerFacts &facts,
                                           const Divergence &divergence) {
  SmallVector<Footprint> footprints = footprintsOf(op, facts, &divergence);
  if (isa<LoadOp, StoreOp>(op) && !footprints.empty() &&
      divergence.varies(elementAccessesIn(op).front().indices))
    footprints.front().perThread = op;
  return footprints;
}

} // namespace mlir::tile
