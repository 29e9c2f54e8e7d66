// Makes one instruction of the loads, stores or atomic additions of neighbouring elements that
// stand next to each other, as those of a vector's lanes do.

#include "tile/Analysis/Neighbours.h"
#include "tile/Conversion/GPU/GpuEmitter.h"

namespace mlir::tile {

/// Whether `op` does what `first` does, to the element that is `distance` further along the row.
static bool continues(const ElementAccess &first, Operation *op, int64_t distance,
                      bool masksMayDiffer) {
  if (!op || op->getName() != first.op->getName() || onlyAdds(op) != onlyAdds(first.op))
    return false;
  if (auto load = dyn_cast<LoadOp>(op), leader = dyn_cast<LoadOp>(first.op);
      load && (load.getFill() != leader.getFill() ||
               (load.getMask() != leader.getMask() &&
                !(masksMayDiffer && load.getMask() && leader.getMask()))))
    return false;
  return distanceAlongRow(first, elementAccessesIn(op).front()) == distance;
}

/// A pass that builds accesses one by one leaves unused constants between them.
static Operation *nextLiveOp(Operation *op) {
  do
    op = op->getNextNode();
  while (isa_and_present<arith::ConstantOp>(op) && op->use_empty());
  return op;
}

SmallVector<ElementAccess> GpuEmitter::adjacentAccesses(const ElementAccess &access) {
  SmallVector<ElementAccess> accesses{access};
  // A tensor that is made inside a parallel loop has an address and sizes for each instance.
  Operation *maker = access.buffer.getDefiningOp();
  if ((!isa<LoadOp, StoreOp>(access.op) && !isVendorAtomic(access)) || access.indices.empty() ||
      (maker && maker->getParentOfType<ParallelOp>()))
    return accesses;
  // `emitAdjacent` gives the column and the stored value another meaning in each lane.
  auto isUsedOnce = [&](Value value) { return llvm::count(access.op->getOperands(), value) == 1; };
  if (!isUsedOnce(access.indices.back()) || !isUsedOnce(access.op->getOperand(0)))
    return accesses;
  for (Operation *next = nextLiveOp(access.op);
       continues(access, next, std::ssize(accesses), mayReadMore(access)) &&
       std::ssize(accesses) < widestAccess(access) &&
       divergence.isPerThread(next) == divergence.isPerThread(access.op);
       next = nextLiveOp(next))
    accesses.push_back(elementAccessesIn(next).front());
  if (accesses.size() == 1)
    return accesses;

  auto multiples =
      llvm::map_to_vector(access.indices, [&](Value index) { return facts.multipleOf(index); });
  int64_t last = std::ssize(multiples) - 1, size = shapedTypeOf(access.buffer).getDimSize(last);
  auto width = static_cast<int64_t>(llvm::bit_floor(accesses.size()));
  // What is proved of the first lane's bounds must hold for all.
  while (width > 1 &&
         (multiples.back() < width || (ShapedType::isStatic(size) && size % width != 0) ||
          !facts.isAlignedRun(access.buffer, multiples, width)))
    width /= 2;
  accesses.truncate(width);
  return accesses;
}

void GpuEmitter::emitAdjacent(ArrayRef<ElementAccess> accesses, Instance &instance) {
  // Treat each lane as one more instance of the first access, so that they merge into a vector.
  const ElementAccess &first = accesses.front();
  std::vector<Instance> lanes(accesses.size());
  for (auto [lane, access] : llvm::zip(lanes, accesses)) {
    lane.conditions = instance.conditions;
    for (auto [ours, theirs] : llvm::zip(first.op->getOperands(), access.op->getOperands()))
      if (ours != first.buffer)
        lane.values[ours] = valueOf(theirs, instance);
  }
  emitContiguous(first, lanes);
  if (!first.isWrite)
    for (auto [lane, access] : llvm::zip(lanes, accesses))
      instance.values[access.op->getResult(0)] = lane.values[first.op->getResult(0)];
}

} // namespace mlir::tile
