#include "tile/Layout/ConversionPlan.h"
#include "tile/Layout/LayoutProblem.h"

#include "llvm/ADT/STLExtras.h"

#include <set>

namespace mlir::tile {

/// In issue slots, with the time that a warp waits.
constexpr double kShuffle = 8, kSharedAccess = 4, kBarrier = 32, kSpill = 8;

static double costOfMemory(const Vectorization &wanted, const Layout &layout) {
  Vectorization own = vectorizationOf(layout);
  int64_t run = own.dim == wanted.dim ? own.width : 1;
  // Lanes that lie apart each have a sector, or a bank, to themselves.
  const auto *lanes =
      llvm::find_if(layout.threads(), [](const Digit &digit) { return !digit.isCopies(); });
  constexpr int64_t kApart = kSectorBytes;
  bool areNeighbours = lanes != layout.threads().end() && lanes->dim == wanted.dim;
  bool isAlone = lanes == layout.threads().end();
  return wanted.workload.cost(layout.numRegisters(), run,
                              isAlone         ? run
                              : areNeighbours ? std::min(lanes->weight, kApart)
                                              : kApart);
}

/// For a use that the tile's registers cannot serve.
static double costOfMoving(const LayoutProblem &problem, const LayoutProblem::Use &use,
                           const Layout &loop, const Layout &tile) {
  std::optional<Layout> wanted = use.access.wantedBy(loop);
  if (wanted && wanted->numThreads() == tile.numThreads() &&
      wanted->numRegisters() <= std::max(loop.numRegisters(), tile.numRegisters()))
    return static_cast<double>(ConversionPlan::of(tile, *wanted, use.access.shape,
                                                  8 * problem.tiles[use.tile].elementBytes,
                                                  problem.warpSize)
                                   .cost);
  return static_cast<double>(tile.numRegisters() + loop.numRegisters()) * kSharedAccess +
         2 * kBarrier;
}

static double costOfReducing(const Layout &source, int64_t dim, int64_t warpSize) {
  Layout partial = source.reduced(dim, warpSize);
  auto results = static_cast<double>(partial.numRegisters());
  auto parts = static_cast<double>(partial.paddedExtent(dim));
  double shuffles = llvm::popcount<uint64_t>(source.shuffledLaneBits(dim, warpSize));
  return static_cast<double>(source.numRegisters()) + results * shuffles * kShuffle +
         (parts > 1 ? kBarrier + results * (kSharedAccess + parts) : 0);
}

double costOf(const LayoutProblem &problem, const LayoutAssignment &assignment) {
  double total = 0;
  for (auto [number, loop] : llvm::enumerate(problem.loops)) {
    const Layout &layout = *assignment.loops[number];
    double cost = costOfMemory(problem.vectorizationOf(number), layout);
    // One copy of a tile serves all of a loop's reads, and another takes its writes back.
    std::set<std::pair<size_t, bool>> moved;
    for (const LayoutProblem::Use &use : loop.uses) {
      const Layout &tile = *assignment.tiles[use.tile];
      if (!moved.contains({use.tile, use.access.isWrite}) && !use.access.isServed(layout, tile)) {
        moved.emplace(use.tile, use.access.isWrite);
        cost += costOfMoving(problem, use, layout, tile);
      }
    }
    total += cost * loop.trips;
  }
  for (const LayoutProblem::Reduction &reduction : problem.reductions)
    total += reduction.trips *
             costOfReducing(*assignment.tiles[reduction.source], reduction.dim, problem.warpSize);
  for (auto [tile, layout] : llvm::zip(problem.tiles, assignment.tiles)) {
    double registers = static_cast<double>(layout->numRegisters() * tile.elementBytes) / 4;
    total += registers +
             kSpill * std::max(0.0, registers - static_cast<double>(problem.registersPerThread));
  }
  return total;
}

} // namespace mlir::tile
