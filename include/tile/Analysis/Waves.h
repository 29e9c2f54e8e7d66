// AMD's waves: how they share a gemm, and how their loads land in shared memory.

#ifndef TILE_ANALYSIS_WAVES_H
#define TILE_ANALYSIS_WAVES_H

#include "tile/Analysis/Mma.h"

namespace mlir::tile {

/// An instruction makes a tile of 16 by 16, with four groups of 16 lanes that share out K. It gets
/// its operands the other way round, so that a lane's four sums are neighbours in a row: they then
/// suit wide stores, and can be the next gemm's A without moving.
///
/// The order along K, M and N is free as long as the operands agree, so it is chosen for wide
/// reads.
struct WaveGemm {
  static constexpr int64_t kSide = 16, kGroups = 4;

  WaveGemm(GemmOp gemm, MmaAttr mma);

  /// Each group takes runs of so many elements along K in turn, and a lane so many in all.
  int64_t run, depthPerLane;

  /// How an operand's rows of the result, or its columns, are dealt out.
  struct Side {
    int64_t extent, waves, tiles;
    /// If it is stored across K, a lane reads so many neighbours at once, for as many tiles.
    int64_t spread;
    /// From one wave to the next, and from one spread of tiles to a wave's next.
    int64_t waveStep, tileStep;

    int64_t offsetOf(int64_t tile) const { return tile / spread * tileStep + tile % spread; }
  };
  Side m, n;
  const Side &sideOf(Operand which) const { return which == Operand::A ? m : n; }

  /// Where a lane of the first group has its element number `index` along K.
  int64_t depthOf(int64_t index) const { return index / run * kGroups * run + index % run; }
  Layout accumulator() const;
  Layout operand(Operand which, bool isKMajor) const;
};

/// The layout of a copy to all of `buffer`, in which each instruction of a wave fills 1024 bytes in
/// a row. With a swizzle, lanes then trade their columns within a swizzle atom. None if there is no
/// such.
std::optional<Layout> contiguousLanding(Value buffer, int64_t threads, const Chip &chip);

/// Whether every element lies within 2 GiB of the tensor's start, as buffer instructions need.
bool hasShortOffsets(Value tensor);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_WAVES_H
