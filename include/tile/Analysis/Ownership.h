// Decides whether the threads that run a loop hold the fragment elements that it uses.

#ifndef TILE_ANALYSIS_OWNERSHIP_H
#define TILE_ANALYSIS_OWNERSHIP_H

#include "tile/Analysis/Buffers.h"
#include "tile/Layout/ConversionPlan.h"

namespace mlir::tile {

/// If each index of the access is a different index of `loop` that sweeps its dimension, or picks
/// the only element of one: the loop dimension behind each, with `Digit::kCopies` for the latter.
std::optional<Coordinates> projectionOf(ParallelOp loop, const ElementAccess &access);

/// The layout that a projection of a loop with `loopLayout` asks of its fragment.
Layout projectToFragment(const Layout &loopLayout, size_t loopRank, ArrayRef<int64_t> projection);

/// How the digits of the loop's indices make up those of the access, as in `f[i, 4 * j + k + 8]` or
/// `f[i, j // 32]`. It is a guide to layouts, not a proof: `registersUsed` is that.
std::optional<SmallVector<Link>> linksOf(ParallelOp loop, const ElementAccess &access);

/// The layout that an access of a loop, which has its own, asks of its fragment, by projection or
/// else through links. It is a guide too.
std::optional<Layout> layoutWantedBy(ParallelOp loop, const ElementAccess &access);

/// For each register of the loop's layout, the register of the fragment that the access means,
/// or -1 where no thread makes the access. There is no answer unless:
///  1. the indices depend on nothing but the loop's, whose extents are static;
///  2. a thread that runs an iteration holds the element, in the same register as all the others;
///  3. for a write, every holder runs that iteration, and no other iteration writes the element
///     unless they accumulate.
std::optional<SmallVector<int64_t>> registersUsed(ParallelOp loop, const Layout &loopLayout,
                                                  const ElementAccess &access,
                                                  const Layout &fragmentLayout);

/// Whether every thread holds all of the fragment, and it is small enough to index at run time
/// with a chain of selects.
bool isHeldByAll(const Layout &layout);

/// The cheapest way to carry out `op`.
ConversionPlan planOf(ConvertLayoutOp op, int64_t warpSize);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_OWNERSHIP_H
