// With 5 rows, 3 columns and groups of 2, the tiles have these numbers:
//
//    0  2  4
//    1  3  5
//    6  8 10
//    7  9 11
//   12 13 14

#include "tile/Transforms/Rasterize.h"

#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILELOWERRASTERIZE
#include "tile/Transforms/Passes.h.inc"

std::array<Value, 2> placeInGrid(ScalarBuilder &b, KernelOp kernel, Value number) {
  Value x = kernel.getGrid()[0], y = kernel.getGrid()[1];
  auto group = static_cast<int64_t>(kernel.getRasterGroup().value_or(1));
  bool isSwapped = kernel.getRasterGroup() && kernel.getRasterColumns();
  auto place = RasterizeOp::create(b, number, isSwapped ? x : y, isSwapped ? y : x,
                                   b.i32(std::min(group, llvm::maxIntN(32))), /*in_bounds=*/true);
  if (isSwapped)
    return {place.getRow(), place.getColumn()};
  return {place.getColumn(), place.getRow()};
}

static Value atLeastOne(ScalarBuilder &b, Value value) {
  return b.max(value, b.integer(value.getType(), 1));
}

Value assumeBelow(ScalarBuilder &b, Value index, Value extent) {
  return b.createOrFold<arith::MinUIOp>(index, b.add(atLeastOne(b, extent), -1));
}

Value countBackwards(ScalarBuilder &b, Value index, Value extent) {
  return assumeBelow(b, b.sub(b.add(extent, -1), index), extent);
}

static std::array<Value, 2> rowAndColumn(ScalarBuilder &b, RasterizeOp op) {
  Value number = op.getNumber(), rows = atLeastOne(b, op.getRows());
  Value columns = atLeastOne(b, op.getColumns()), group = atLeastOne(b, op.getGroup());
  if (op.getInBounds() && isOneInteger(rows))
    return {b.zero(number.getType()), number};
  // Where the number would be in row-major order. That is in the right group.
  Value row = b.div(number, columns), column = b.rem(number, columns);
  // A static divisor is cheap, so a static group stays one.
  if (getConstantIntValue(rows))
    group = b.min(group, rows);
  if (isOneInteger(group))
    return {row, column};
  Value first = b.mul(b.div(row, group), group);
  Value within = b.add(b.mul(b.rem(row, group), columns), column);
  Value height =
      isZeroInteger(b.rem(rows, group)) ? group : atLeastOne(b, b.min(b.sub(rows, first), group));
  Value grouped = b.add(first, b.rem(within, height));
  // A short last group ends before its numbers do.
  if (!op.getInBounds() && height != group)
    grouped = b.select(b.less(row, rows), grouped, row);
  return {grouped, b.div(within, height)};
}

void lowerRasterize(Operation *root) {
  for (RasterizeOp op : collect<RasterizeOp>(root)) {
    ScalarBuilder b(op);
    auto [row, column] = rowAndColumn(b, op);
    if (op.getInBounds()) {
      row = assumeBelow(b, row, op.getRows());
      column = assumeBelow(b, column, op.getColumns());
    }
    op->replaceAllUsesWith(ValueRange{row, column});
    op.erase();
  }
}

namespace {
struct LowerRasterize : impl::TileLowerRasterizeBase<LowerRasterize> {
  void runOnOperation() override { lowerRasterize(getOperation()); }
};
} // namespace

} // namespace mlir::tile
