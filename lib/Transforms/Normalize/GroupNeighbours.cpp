// Brings the accesses of neighbouring elements next to each other, where the emitters make one
// instruction of them:
//
//   x = X[4 i]; Y[4 i] = f(x)                  x = X[4 i]; y = X[4 i + 1]
//   y = X[4 i + 1]; Y[4 i + 1] = f(y)    =>    Y[4 i] = f(x); Y[4 i + 1] = f(y)

#include "tile/Transforms/Normalize/GroupNeighbours.h"

#include "tile/Analysis/Effects.h"
#include "tile/Analysis/Integers.h"
#include "tile/Analysis/Neighbours.h"

namespace mlir::tile {

/// Keeps the time linear in the length of a block.
constexpr int64_t kFarthest = 256;

static ElementAccess accessOf(Operation *op) { return elementAccessesIn(op).front(); }

/// The access that does what `first` does, `distance` elements further on, if that can be brought
/// next to `last` with no change of meaning.
static Operation *findNeighbour(const ElementAccess &first, Operation *last, int64_t distance) {
  Operation *op = last->getNextNode();
  for (int64_t steps = 0; op && steps < kFarthest; ++steps, op = op->getNextNode()) {
    if (op->getName() == last->getName() && onlyAdds(op) == onlyAdds(last) &&
        distanceAlongRow(first, accessOf(op)) == distance)
      return op;
    if (op->getNumRegions() != 0 || synchronizes(op) || isObservable(op))
      return nullptr;
    if (isMemoryEffectFree(op))
      continue;
    Effects effects = Effects::of(op);
    if (first.isWrite ? effects.touches(first.buffer) : effects.mayWrite(first.buffer))
      return nullptr;
  }
  return nullptr;
}

/// Moves what the operands of `load` are computed from ahead of `first`, if that is only
/// arithmetic.
static bool hoistOperands(Operation *load, Operation *first) {
  SetVector<Operation *> needed;
  needed.insert(load);
  for (size_t next = 0; next < needed.size(); ++next) {
    for (Value operand : needed[next]->getOperands()) {
      Operation *source = operand.getDefiningOp();
      if (!source || source->getBlock() != first->getBlock() || source->isBeforeInBlock(first))
        continue;
      if (!isMemoryEffectFree(source))
        return false;
      needed.insert(source);
    }
  }
  auto sources = llvm::to_vector(llvm::drop_begin(needed));
  llvm::sort(sources, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *source : sources)
    source->moveBefore(first);
  return true;
}

static void groupIn(Block *block, IntegerFacts &facts, const Chip &chip) {
  // Elsewhere the order of plain accesses says which threads may see each other's writes.
  Operation *owner = block->getParentOp();
  bool isParallel = isa<ParallelOp>(owner) || owner->getParentOfType<ParallelOp>();
  DenseSet<Operation *> grouped;
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(*block))) {
    bool mayMove = isa<AtomicOp>(op) ? onlyAdds(op) : isParallel && isa<LoadOp, StoreOp>(op);
    if (!mayMove || grouped.contains(op))
      continue;
    ElementAccess first = accessOf(op);
    if (first.indices.empty() ||
        !llvm::is_contained({Space::Global, Space::Shared}, spaceOf(first.buffer)))
      continue;
    int64_t width = std::min(facts.multipleOf(first.indices.back()),
                             chip.vectorBytes / elementBytes(first.buffer));
    SmallVector<Operation *> group{op};
    while (std::ssize(group) < width) {
      Operation *next = findNeighbour(first, group.back(), std::ssize(group));
      if (!next || (!first.isWrite && !hoistOperands(next, op)))
        break;
      if (first.isWrite)
        llvm::for_each(group, [&](Operation *store) { store->moveBefore(next); });
      else
        next->moveAfter(group.back());
      group.push_back(next);
    }
    grouped.insert_range(group);
  }
}

void groupNeighbours(KernelOp kernel, const Chip &chip) {
  IntegerFacts facts;
  kernel->walk([&](Block *block) { groupIn(block, facts, chip); });
}

} // namespace mlir::tile
