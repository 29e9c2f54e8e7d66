#include "tile/Analysis/Windows.h"

namespace mlir::tile {

/// Subviews take `index` operands, but the analyses and the hardware work on the integers.
static OpFoldResult withoutIndexCast(OpFoldResult value) {
  if (auto dynamic = dyn_cast<Value>(value))
    if (auto cast = dynamic.getDefiningOp<arith::IndexCastOp>())
      return cast.getIn();
  return value;
}

Window Window::whole(Value buffer) {
  Window window;
  window.buffer = buffer;
  window.shape.assign(shapedTypeOf(buffer).getShape());
  size_t rank = window.shape.size();
  window.origin.assign(rank, Builder(buffer.getContext()).getI32IntegerAttr(0));
  window.dims = llvm::to_vector(llvm::seq<int64_t>(static_cast<int64_t>(rank)));
  window.steps.assign(rank, 1);
  return window;
}

Window Window::of(Value tile) {
  Window window = whole(tile);
  if (auto slice = tile.getDefiningOp<SliceOp>()) {
    window.buffer = slice.getBuffer();
    window.origin = getAsOpFoldResult(slice.getOrigin());
    window.dims.assign(slice.getDims());
    if (slice.getSteps())
      window.steps.assign(*slice.getSteps());
    window.limits = slice.getLimits();
  } else if (auto subview = tile.getDefiningOp<memref::SubViewOp>()) {
    window.buffer = subview.getSource();
    window.origin = llvm::map_to_vector(subview.getMixedOffsets(), withoutIndexCast);
    window.dims.clear();
    window.steps.clear();
    llvm::SmallBitVector dropped = subview.getDroppedDims();
    for (auto [dim, step] : llvm::enumerate(subview.getStaticStrides())) {
      if (dropped[dim])
        continue;
      window.dims.push_back(static_cast<int64_t>(dim));
      window.steps.push_back(step);
    }
  }
  return window;
}

int64_t Window::extentAlong(int64_t bufferDim) const {
  const auto *found = llvm::find(dims, bufferDim);
  return found == dims.end() ? 1 : shape[found - dims.begin()];
}

bool Window::isDense() const {
  return limits.empty() && llvm::all_of(steps, [](int64_t step) { return step == 1; });
}

bool Window::isWholeBuffer() const {
  for (auto [dim, size] : llvm::enumerate(shapedTypeOf(buffer).getShape()))
    if (!isZeroInteger(origin[dim]) || extentAlong(static_cast<int64_t>(dim)) != size)
      return false;
  return isDense();
}

SmallVector<Value> Window::indicesAt(ScalarBuilder &b, ValueRange position) const {
  SmallVector<Value> indices;
  for (OpFoldResult start : origin) {
    std::optional<int64_t> known = getConstantIntValue(start);
    Value value = known ? b.number(*known) : cast<Value>(start);
    indices.push_back(value.getType().isIndex() ? b.resize(value, b.getI64Type()) : value);
  }
  for (auto [dim, step, offset] : llvm::zip(dims, steps, position))
    indices[dim] = b.add(indices[dim], b.mul(offset, step));
  return indices;
}

Value Window::withinLimits(ScalarBuilder &b, ValueRange position) const {
  Value within;
  for (auto [limit, extent, offset] : llvm::zip(limits, shape, position))
    if (getConstantIntValue(limit).value_or(0) < extent)
      within = b.both(within, b.less(offset, limit));
  return within;
}

} // namespace mlir::tile
