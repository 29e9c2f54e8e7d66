// A rough model of the cycles that a processor's units spend on one warpgroup's statements. It
// serves to choose between plans for a loop, and predicts no kernel's time.

#ifndef TILE_ANALYSIS_CYCLES_H
#define TILE_ANALYSIS_CYCLES_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

struct Cycles {
  double tensorCores = 0;
  /// Of the scheduler, which issues one instruction in each, and of the special-function units.
  double issue = 0, special = 0;

  /// A branch counts as not taken, as it mostly holds a mask that few iterations need.
  static Cycles of(Operation *statement);
  Cycles &operator+=(const Cycles &other);
  /// How long a warpgroup takes over the arithmetic. It keeps both units busy only at times.
  double arithmetic() const { return std::max(issue, special) + std::min(issue, special) / 2; }
};

/// The cycles from one iteration to the next, if `groups` warpgroups share a processor, and each
/// does `hidden` cycles of its arithmetic while its own gemms run.
double periodOf(const Cycles &iteration, int64_t groups, double hidden);

/// What one processor can load from L2.
constexpr double kLoadBytesPerCycle = 48;

/// The cycles that a block's wgmma keep the tensor cores busy in an iteration.
double tensorCyclesOf(scf::ForOp loop);
/// What the loop's own `tile.produce` ops fill in an iteration.
double bytesLoadedIn(scf::ForOp loop);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_CYCLES_H
