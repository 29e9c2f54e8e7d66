// Where a line of a scan leaves its warp, it is cut into segments that do not:
//
//   scan x dim 0   =>   scan x dim 0 {segment = 128}
//                       parallel j: if j ends a segment: totals[j // 128] = x[j]
//                       parallel j: x[j] += the totals before j // 128
//
// Each thread adds up a few totals for itself. Many get a scan of their own.

#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Layout/Layouts.h"
#include "tile/Transforms/Normalize/Reductions.h"

namespace mlir::tile {

/// As few threads as possible share a line. They are neighbours, and each holds one run of it.
static Layout layoutForScan(ArrayRef<int64_t> shape, int64_t dim, int64_t threads) {
  int64_t lines = ShapedType::getNumElements(shape) / shape[dim], along = 1;
  while (threads % (2 * along) == 0 && 2 * along * lines <= threads && along < shape[dim])
    along *= 2;
  SmallVector<int64_t> across(shape);
  across[dim] = 1;
  Layout rest = Layout::blocked(across, threads / along, 1, std::ssize(shape) - 1);
  int64_t run = llvm::divideCeilSigned(shape[dim], along);
  SmallVector<Digit> registers{{dim, run, 1}}, lanes{{dim, along, run}};
  llvm::append_range(registers, rest.registers());
  llvm::append_range(lanes, rest.threads());
  return {registers, lanes};
}

static void splitScan(ScanOp scan, const Chip &chip, bool mayRecurse) {
  constexpr int64_t kMostLoads = 512, kMostTotals = 32;
  Value x = scan.getFragment();
  const Layout &layout = *layoutOf(x);
  ArrayRef<int64_t> shape = shapedTypeOf(x).getShape();
  auto dim = static_cast<int64_t>(scan.getDim());
  int64_t length = layout.shuffledRun(dim, chip.warpSize);
  // Nothing comes after the last segment, so its total is left out.
  int64_t count = (shape[dim] - 1) / length;
  if (count == 0)
    return;
  remarkAnalysis(scan, "scan-across-warps", "scan: {segments} segments meet in shared memory",
                 {{"segments", count + 1}});
  scan.setSegment(length);
  bool isReversed = scan.getReverse();
  ScalarBuilder b(scan);
  b.setInsertionPointAfter(scan);
  Type element = getElementTypeOrSelf(x);
  SmallVector<int64_t> totalsShape(shape);
  totalsShape[dim] = count;
  Value totals = allocShared(b, totalsShape, element, bareNameOf(x) + " (totals)");
  auto placeOf = [&](ValueRange position, Value total) {
    SmallVector<Value> indices(position);
    indices[dim] = total;
    return indices;
  };
  // Total t lies between segments t and t + 1.
  auto totalBeside = [&](ValueRange position, bool isBelow) {
    Value total = b.add(b.div(position[dim], length), isBelow ? -1 : 0);
    return std::pair(total, isBelow ? b.less(b.i32(-1), total) : b.less(total, count));
  };

  auto publish = [&](ValueRange position) {
    auto [total, exists] = totalBeside(position, isReversed);
    Value isEnd = b.equal(b.rem(position[dim], length), isReversed ? 0 : length - 1);
    b.when(b.both(isEnd, exists), [&] {
      StoreOp::create(b, LoadOp::create(b, x, position), totals, placeOf(position, total));
    });
  };
  setLayout(b.parallel(shape, publish), layout);

  ScanOp inner;
  if (mayRecurse && (count > kMostTotals || count * layout.numRegisters() > kMostLoads)) {
    Layout lines = layoutForScan(totalsShape, dim, layout.numThreads());
    Value held = allocFragment(b, totals, element, bareNameOf(totals));
    setLayout(held, lines);
    setLayout(buildCopyLoop(b, totals, held), lines);
    inner = ScanOp::create(b, scan.getCombiner(), held, dim, isReversed, IntegerAttr());
    setLayout(buildCopyLoop(b, held, totals), lines);
  }

  auto join = [&](ValueRange position) {
    auto [total, exists] = totalBeside(position, !isReversed);
    Value before = neutralOf(b, scan.getCombiner(), getValueType(x.getType()));
    if (inner) {
      Value place = b.select(exists, total, b.i32(0));
      before = b.select(exists, LoadOp::create(b, totals, placeOf(position, place)), before);
    }
    Value running;
    for (int64_t step = 0; !inner && step < count; ++step) {
      Value each = b.i32(isReversed ? count - 1 - step : step);
      Value term = LoadOp::create(b, totals, placeOf(position, each));
      running = running ? b.combine(scan.getCombiner(), running, term) : term;
      before = b.select(isReversed ? b.less(each, total) : b.less(total, each), before, running);
    }
    StoreOp::create(b, b.combine(scan.getCombiner(), before, LoadOp::create(b, x, position)), x,
                    position);
  };
  setLayout(b.parallel(shape, join), layout);
  if (inner)
    splitScan(inner, chip, /*mayRecurse=*/false);
}

void splitScans(KernelOp kernel, const Chip &chip) {
  for (ScanOp scan : collect<ScanOp>(kernel))
    splitScan(scan, chip, /*mayRecurse=*/true);
}

} // namespace mlir::tile
