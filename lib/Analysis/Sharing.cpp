#include "tile/Analysis/Sharing.h"

namespace mlir::tile {

unsigned BlockDependence::of(Value value) {
  // Blocks that load equally often are at the same slot.
  if (!kernel.getBodyRegion().isAncestor(value.getParentRegion()) || isa<SlotType>(value.getType()))
    return 0;
  if (auto cached = known.find(value); cached != known.end())
    return cached->second;
  Operation *op = value.getDefiningOp();
  SmallVector<Value> inputs;
  unsigned bits = 0;
  if (scf::ForOp loop = loopCountedBy(value))
    inputs = {loop.getLowerBound(), loop.getStep()};
  else if (!op && value.getParentBlock() == kernel.getBody())
    bits = 1U << cast<BlockArgument>(value).getArgNumber();
  else if (!op || op->getNumRegions() != 0)
    bits = kOpaque;
  else
    inputs = op->getOperands();
  for (Value input : inputs)
    bits |= of(input);
  return known[value] = bits;
}

/// Whether `value` changes with `index` by sums and products, and so differs between neighbours.
static bool followsDirectly(Value value, Value index, DenseSet<Value> &seen) {
  Operation *op = value.getDefiningOp();
  return value == index ||
         (isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::ShLIOp,
                          arith::ExtSIOp, arith::IndexCastOp, LoadOp, ViewLikeOpInterface>(op) &&
          seen.insert(value).second && llvm::any_of(op->getOperands(), [&](Value operand) {
            return followsDirectly(operand, index, seen);
          }));
}

SmallVector<ProduceOp> loadsAcrossRoles(KernelOp kernel) {
  return llvm::filter_to_vector(collect<ProduceOp>(kernel), [](ProduceOp load) {
    return crossesRoles(channelOf(load.getChannel()));
  });
}

SmallVector<TmaLoadOp> onlyTmaLoads(ArrayRef<ProduceOp> loads) {
  SmallVector<TmaLoadOp> all;
  for (ProduceOp produce : loads) {
    if (engineOf(produce) != Engine::Tma || containsOp(produce, llvm::IsaPred<TmaIm2colOp>))
      return {};
    llvm::append_range(all, collect<TmaLoadOp>(produce));
  }
  return all;
}

SmallVector<TmaLoadOp> sharedAlong(Value index, ArrayRef<TmaLoadOp> loads) {
  BlockDependence dependence(index.getParentRegion()->getParentOfType<KernelOp>());
  return llvm::filter_to_vector(loads, [&](TmaLoadOp load) {
    DenseSet<Value> seen;
    return (dependence.of(load.getSource()) & BlockDependence::kOpaque) == 0 &&
           dependence.of(load.getDest()) == 0 && !followsDirectly(load.getSource(), index, seen);
  });
}

int64_t bytesLoadedBy(ArrayRef<TmaLoadOp> loads) {
  int64_t bytes = 0;
  for (TmaLoadOp load : loads)
    bytes += totalBytes(load.getDest());
  return bytes;
}

} // namespace mlir::tile
