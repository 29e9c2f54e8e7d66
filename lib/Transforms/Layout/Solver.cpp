// Describes a kernel to the layout solver, and writes its answer into the IR.

#include "tile/Analysis/Contiguity.h"
#include "tile/Analysis/CostReport.h"
#include "tile/Analysis/Ownership.h"
#include "tile/Layout/LayoutProblem.h"
#include "tile/Transforms/Layout/Layouts.h"

namespace mlir::tile {

/// Every thread runs a statement outside a parallel loop, so it must hold what that uses.
static void replicateScalars(KernelOp kernel) {
  DenseSet<Value> reduced;
  for (ReduceOp reduce : collect<ReduceOp>(kernel))
    reduced.insert(reduce.getDest());
  for (const ElementAccess &access : fragmentAccessesIn(kernel)) {
    auto loop = access.op->getParentOfType<ParallelOp>();
    bool isFixed = llvm::all_of(access.indices, [&](Value index) {
      return !loop || !loop.getBodyRegion().isAncestor(index.getParentRegion());
    });
    Layout layout =
        Layout::replicated(shapedTypeOf(access.buffer).getShape(), threadsOf(access.op).size());
    if (isFixed && !layoutOf(access.buffer) && isHeldByAll(layout) &&
        !reduced.contains(access.buffer))
      setLayout(access.buffer, layout);
  }
}

void solveFragmentLayouts(KernelOp kernel, const Chip &chip) {
  replicateScalars(kernel);
  LayoutProblem problem{.warpSize = chip.warpSize,
                        .registersPerThread =
                            chip.registersPerThread(static_cast<int64_t>(kernel.getThreads()))};
  LayoutAssignment given;

  llvm::MapVector<Value, size_t> tiles;
  for (AllocOp alloc : collect<AllocOp>(kernel)) {
    if (spaceOf(alloc) != Space::Fragment)
      continue;
    tiles[alloc] = problem.tiles.size();
    Operation *user = alloc->use_empty() ? alloc : *alloc->user_begin();
    problem.tiles.push_back(
        {Coordinates(shapedTypeOf(alloc).getShape()), elementBytes(alloc), threadsOf(user).size()});
    given.tiles.push_back(layoutOf(alloc) ? std::optional(*layoutOf(alloc)) : std::nullopt);
  }
  SmallVector<ParallelOp> loops;
  for (ParallelOp loop : collect<ParallelOp>(kernel)) {
    SmallVector<ElementAccess> accesses = fragmentAccessesIn(loop);
    if (!loop.hasStaticExtents() || isTooLongToUnroll(loop) || accesses.empty())
      continue;
    loops.push_back(loop);
    ThreadRange threads = threadsOf(loop);
    problem.loops.push_back(
        {Coordinates(loop.getExtents()), threads.begin, threads.size(), tripsOf(loop), {}});
    for (const ElementAccess &access : accesses)
      problem.loops.back().uses.push_back({tiles[access.buffer], describeAccess(loop, access)});
    given.loops.push_back(loop.getLayout() ? std::optional(loop.getLayoutAttr().getValue())
                                           : std::nullopt);
  }
  for (ReduceOp reduce : collect<ReduceOp>(kernel))
    problem.reductions.push_back({tiles[reduce.getSource()], tiles[reduce.getDest()],
                                  static_cast<int64_t>(reduce.getDim()), tripsOf(reduce)});
  IntegerFacts facts;
  std::vector<std::optional<Vectorization>> preferred(loops.size());
  problem.vectorizationOf = [&](size_t loop) -> const Vectorization & {
    if (!preferred[loop])
      preferred[loop] = preferredVectorization(facts, loops[loop], chip);
    return *preferred[loop];
  };

  LayoutAssignment solution = solveLayouts(problem, given);
  for (auto [tile, number] : tiles)
    setLayout(tile, *solution.tiles[number]);
  for (auto [loop, layout] : llvm::zip(loops, solution.loops))
    setLayout(loop, *layout);
}

} // namespace mlir::tile
