#include "tile/Target/Tiles.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <array>
#include <cmath>

namespace mlir::tile {

static int64_t ceilDiv(int64_t a, int64_t b) { return llvm::divideCeilSigned(a, b); }
static int64_t powerOfTwo(int64_t least) { return static_cast<int64_t>(llvm::PowerOf2Ceil(least)); }

static double countTiles(const GemmProblem &problem, const GemmTile &tile) {
  return static_cast<double>(ceilDiv(problem.rows, tile.m) * ceilDiv(problem.columns, tile.n));
}

/// The one whose rounds of blocks end first, going by each tile's rough share of the peak.
static GemmTile chooseWarpgroupTile(const GemmProblem &problem, int64_t k) {
  using Choice = std::pair<GemmTile, double>;
  const std::array<Choice, 7> choices{{{{128, 256, k, 4, 256}, 1.0},
                                       {{256, 128, k, 4, 512}, 0.97},
                                       {{192, 128, k, 4, 384}, 0.94},
                                       {{128, 128, k, 6, 256}, 0.9},
                                       {{256, 64, k, 4, 256}, 0.7},
                                       {{128, 64, 2 * k, 4, 128}, 0.6},
                                       {{64, 64, k, 6, 128}, 0.45}}};
  auto duration = [&](const Choice &choice) {
    const auto &[tile, speed] = choice;
    double rounds = std::ceil(countTiles(problem, tile) / problem.workers);
    return rounds * static_cast<double>(tile.m * tile.n) / speed;
  };
  auto isFaster = [&](const Choice &a, const Choice &b) { return duration(a) < duration(b); };
  return llvm::min_element(choices, isFaster)->first;
}

GemmTile chooseGemmTile(const Chip &chip, const GemmProblem &problem) {
  if (!chip.isGpu())
    return {64, 64, 64, 1, 128};
  if (chip.isSpirv()) {
    GemmTile large{128, 128, 16, 2, 256};
    return countTiles(problem, large) >= problem.workers ? large : GemmTile{64, 64, 16, 2, 256};
  }
  int64_t bytes = problem.elementBytes, threads = 4 * chip.warpSize, k = 128 / bytes;
  bool isAmd = chip.vendor == Vendor::Amd, isExact = problem.isFloat && problem.isExact;
  // Plain loads wait in registers, so a tile has one buffer however many stages there are.
  bool isStaged = chip.stagesLoads();
  bool hasUnits = bytes == 8 ? chip.has(Feature::MmaSyncF64)
                             : bytes != 4 || isAmd || chip.has(Feature::MmaSyncDeep);
  bool isScalar = problem.isFloat ? !hasUnits : bytes > 1;
  if (isScalar || (bytes == 4 && isExact && isAmd))
    return {64, 64, 16, 2, threads};
  GemmTile large{};
  if (isAmd)
    large = {128, 128, k, 2, threads};
  else if (isStaged)
    large = {128, 128, k / 2, 2, 256};
  else if (bytes == 8)
    large = {128, 128, 2 * k, 3, 256};
  else if (isExact && bytes == 4 && chip.hasWarpgroupMma())
    // The second half of a step is split while the first is multiplied.
    large = {128, 128, 2 * k, 2, 256};
  else if (isExact && bytes != 2)
    // A second accumulator takes half of the registers.
    large = {128, 128, k, 4, 256};
  else if (!chip.hasWarpgroupMma())
    large = {128, 128, k / 2, 4, 128};
  else
    return chooseWarpgroupTile(problem, k);
  bool isFilled = problem.rows > large.m / 2 && problem.columns > large.n / 2;
  if (isFilled && countTiles(problem, large) >= 0.75 * problem.workers)
    return large;
  int64_t stages = isStaged ? 2 : 3;
  return {64, 64, k, chip.hasWarpgroupMma() ? 6 : stages, threads};
}

RowTile chooseRowTile(int64_t width, int64_t elementBytes) {
  int64_t perThread = elementBytes == 8 ? 16 : 32;
  if (width > 1024 * perThread)
    return {1, 512 * perThread, 512};
  int64_t threads = std::max<int64_t>(128, powerOfTwo(ceilDiv(width, perThread)));
  // Fewer threads leave the registers for a second block.
  if (threads >= 512 && elementBytes <= 2)
    threads /= 2;
  if (width <= 1024) {
    int64_t columns = std::max<int64_t>(8, powerOfTwo(width));
    return {std::max<int64_t>(1, threads * perThread / 2 / columns), columns, threads};
  }
  return {1, ceilDiv(width, 8 * threads) * 8 * threads, threads};
}

} // namespace mlir::tile
