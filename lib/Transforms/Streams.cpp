#include "tile/Transforms/Streams.h"

#include "tile/Transforms/Iterations.h"

namespace mlir::tile {

SetVector<Value> indexSourcesOf(LoadOp load) {
  SetVector<Value> sources(load.getIndices().begin(), load.getIndices().end());
  for (size_t next = 0; next < sources.size(); ++next)
    if (Operation *op = sources[next].getDefiningOp())
      sources.insert_range(op->getOperands());
  return sources;
}

SmallVector<LoadOp> streamsOf(scf::ForOp loop, const Effects &ofKernel) {
  SmallVector<LoadOp> streams;
  for (ParallelOp parallel : loop.getOps<ParallelOp>())
    for (LoadOp load : parallel.getOps<LoadOp>()) {
      auto isKnownAhead = [&](Operation *op) {
        return isPure(op) && op->getNumRegions() == 0 &&
               llvm::none_of(op->getOperands(), [&](Value operand) {
                 return llvm::is_contained(loop.getRegionIterArgs(), operand);
               });
      };
      if (isa<BlockArgument>(load.getBuffer()) && !ofKernel.mayWrite(load.getBuffer()) &&
          parallel.hasStaticExtents() && indexSourcesOf(load).contains(loop.getInductionVar()) &&
          llvm::all_of(inputsWithin(loop, load), isKnownAhead) &&
          llvm::none_of(load.getIndices(), [&](Value index) {
            return llvm::is_contained(loop.getRegionIterArgs(), index);
          }))
        streams.push_back(load);
    }
  return streams;
}

} // namespace mlir::tile
