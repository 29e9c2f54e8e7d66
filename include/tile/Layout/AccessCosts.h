// What a warp's accesses cost, and the choice of a layout by that. It knows nothing of the IR.

#ifndef TILE_LAYOUT_ACCESSCOSTS_H
#define TILE_LAYOUT_ACCESSCOSTS_H

#include "tile/Layout/Layout.h"

namespace mlir::tile {

/// Global memory moves in sectors, and each bank of shared memory gives one word in a cycle.
constexpr int64_t kSectorBytes = 32, kBankBytes = 4;

/// How many transactions one instruction of a warp takes, and how few could move the same bytes.
struct Transactions {
  int64_t taken, least;
};
/// For an instruction whose lanes each access `bytes` at their entry of `addresses`.
Transactions sectorsOf(ArrayRef<int64_t> addresses, int64_t bytes);
Transactions bankCyclesOf(ArrayRef<int64_t> addresses, int64_t bytes, int64_t banks);

/// An access of memory in which neighbouring iterations use neighbouring elements.
struct Stream {
  int64_t elementBytes;
  /// The most elements that one instruction can take.
  int64_t widest;
  bool isGlobalStore;
};

/// The work of the loops that will share a layout.
struct Workload {
  SmallVector<Stream> streams;
  /// The other instructions of one iteration.
  int64_t instructions = 0;
  /// Whether the threads along a row combine their results afterwards.
  bool isReduced = false;

  void add(const Workload &other);
  /// An estimate of one thread's issue slots, if it has `registers` iterations in runs of `run`,
  /// and those of neighbouring lanes start `pitch` elements apart.
  double cost(int64_t registers, int64_t run, int64_t pitch) const;
};

/// The blocked layout of least cost, with runs of at most `longestRun` along `dim`. Long runs need
/// few instructions. But they can need padding, and one that is wider than an instruction spreads
/// the lanes out, so that each instruction uses only a part of its sectors or banks.
Layout cheapestBlocked(ArrayRef<int64_t> shape, int64_t threads, int64_t dim, int64_t longestRun,
                       const Workload &workload);

/// For the sums of a product whose threads load a value for each of their rows and columns: gives
/// each thread the squarest block, and lets neighbours load the same values. None if the sizes do
/// not divide.
std::optional<Layout> outerProductLayout(int64_t rows, int64_t columns, int64_t threads);

/// The dimension of a loop along which its accesses make vectors, and the width of those.
struct Vectorization {
  int64_t dim, width;
  /// What a shorter run would have to be weighed against.
  Workload workload;
};

/// No instruction takes more elements than this.
constexpr int64_t kLongestRun = 16;
/// The runs that a layout gives each thread.
Vectorization vectorizationOf(const Layout &layout);

/// The cheapest blocked layout whose runs are no longer than `wanted`.
inline Layout blockedLayout(ArrayRef<int64_t> shape, int64_t threads, const Vectorization &wanted) {
  return cheapestBlocked(shape, threads, wanted.dim, wanted.width, wanted.workload);
}

} // namespace mlir::tile

#endif // TILE_LAYOUT_ACCESSCOSTS_H
