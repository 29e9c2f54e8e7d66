// A kernel as the layout solver sees it, which is without its IR.

#ifndef TILE_LAYOUT_LAYOUTPROBLEM_H
#define TILE_LAYOUT_LAYOUTPROBLEM_H

#include "tile/Layout/AccessCosts.h"
#include "tile/Layout/TileAccess.h"

#include <functional>

namespace mlir::tile {

struct LayoutProblem {
  struct Tile {
    Coordinates shape;
    int64_t elementBytes, threads;
  };
  struct Use {
    size_t tile;
    TileAccess access;
  };
  struct Loop {
    Coordinates extents;
    /// The first of its threads, and how many they are.
    int64_t firstThread, threads;
    /// How often the loop runs.
    double trips = 1;
    std::vector<Use> uses;
  };
  /// `dest` has the shape of `source`, but one element along `dim`.
  struct Reduction {
    size_t source, dest;
    int64_t dim;
    double trips = 1;
  };

  std::vector<Tile> tiles;
  std::vector<Loop> loops;
  std::vector<Reduction> reductions;
  /// What a loop's accesses of memory ask for. It takes time, and is asked only for a free choice.
  std::function<const Vectorization &(size_t loop)> vectorizationOf;
  int64_t warpSize = 32, registersPerThread = 255;
};

/// A layout for each tile and each loop of a problem, where one is decided.
struct LayoutAssignment {
  std::vector<std::optional<Layout>> tiles, loops;

  bool operator==(const LayoutAssignment &) const = default;
};

/// Decides all that `given` leaves open, at the least cost that a short search finds.
LayoutAssignment solveLayouts(const LayoutProblem &problem, const LayoutAssignment &given);

/// An estimate of one thread's issue slots: for accesses of memory and the sectors and banks that
/// they waste, for conversions between layouts, for reductions, and for spills.
double costOf(const LayoutProblem &problem, const LayoutAssignment &assignment);

} // namespace mlir::tile

#endif // TILE_LAYOUT_LAYOUTPROBLEM_H
