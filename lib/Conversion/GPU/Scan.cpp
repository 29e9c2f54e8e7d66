// A scan within a warp. The digits of its dimension, least significant first, group the elements
// into ever longer runs. On the way up each run gets its total, and on the way down each learns
// what comes before it.

#include "tile/Conversion/GPU/GpuEmitter.h"
#include "tile/Transforms/Normalize/Reductions.h"

namespace mlir::tile {

namespace {
/// A digit of the register's number, or one bit of the lane's.
struct Level {
  int64_t weight, stride, radix;
  bool isLane;
};
} // namespace

static SmallVector<Level> levelsOf(const Layout &layout, int64_t dim, int64_t length) {
  SmallVector<Level> levels;
  for (bool isLane : {false, true}) {
    int64_t stride = 1;
    for (const Digit &digit : isLane ? layout.threads() : layout.registers()) {
      int64_t radix = isLane ? 2 : digit.radix;
      for (int64_t unit = 1; digit.dim == dim && unit < digit.radix && digit.weight * unit < length;
           unit *= radix)
        levels.push_back({digit.weight * unit, stride * unit, radix, isLane});
      stride *= digit.radix;
    }
  }
  llvm::sort(levels, [](const Level &x, const Level &y) { return x.weight < y.weight; });
  return levels;
}

void GpuEmitter::emitScan(ScanOp scan) {
  Value x = scan.getFragment();
  const Layout &layout = *layoutOf(x);
  auto dim = static_cast<int64_t>(scan.getDim());
  int64_t length = layout.shuffledRun(dim, chip.warpSize);
  if ((length < shapedTypeOf(x).getDimSize(dim) && scan.getSegment() != length) ||
      isEmulated(getElementTypeOrSelf(x)))
    return fail(scan, "cannot be done by shuffles; run --tile-infer-layouts first");
  Value neutral = neutralOf(b, scan.getCombiner(), getValueType(x.getType()));
  // Null stands for no terms.
  auto combine = [&](Value first, Value second) {
    return first && second ? b.combine(scan.getCombiner(), first, second) : first ? first : second;
  };

  // A run is named by its first register. `before` is what precedes it within the next longer run,
  // and at the lowest level that includes the element itself.
  SmallVector<Level> levels = levelsOf(layout, dim, length);
  SmallVector<Value> totals = readWithoutPadding(scan, x, dim, neutral);
  SmallVector<SmallVector<Value>> before(levels.size(), SmallVector<Value>(totals.size()));
  for (auto [index, level] : llvm::enumerate(levels)) {
    for (int64_t first : llvm::seq(std::ssize(totals))) {
      Value &total = totals[first];
      if (!total)
        continue;
      if (level.isLane) {
        Value other = shuffle(ShuffleMode::Xor, total, b.i32(level.stride), chip.warpSize);
        Value isLater =
            b.equal(b.rem(b.div(threadWithin(scan), level.stride), 2), scan.getReverse() ? 0 : 1);
        Value both = combine(other, total);
        before[index][first] =
            index == 0 ? b.select(isLater, both, total) : b.select(isLater, other, neutral);
        total = both;
        continue;
      }
      Value running;
      for (int64_t step : llvm::seq(level.radix)) {
        int64_t reg = first + level.stride * (scan.getReverse() ? level.radix - 1 - step : step);
        Value next = combine(running, std::exchange(totals[reg], Value()));
        before[index][reg] = index == 0 ? next : running;
        running = next;
      }
      total = running;
    }
  }

  SmallVector<Value> outer(totals.size());
  for (auto [level, own] : llvm::reverse(llvm::zip(levels, before))) {
    SmallVector<Value> inner(totals.size());
    for (int64_t reg : llvm::seq(std::ssize(totals))) {
      int64_t first = level.isLane ? reg : reg - reg / level.stride % level.radix * level.stride;
      inner[reg] = combine(outer[first], own[reg]);
    }
    outer = std::move(inner);
  }
  for (int64_t reg = 0; !levels.empty() && reg < std::ssize(outer); ++reg)
    writeRegister(x, reg, outer[reg]);
}

} // namespace mlir::tile
