#include "tile/Analysis/Rectangles.h"

#include "tile/Analysis/Windows.h"

namespace mlir::tile {

static bool isInvariant(ParallelOp loop, Value value) {
  return !loop.getBodyRegion().isAncestor(value.getParentRegion()) || getConstantIntValue(value);
}

/// What `index` adds to one of the loop's indices, if it is that plus invariants.
static std::optional<Terms> shiftOf(ParallelOp loop, Value index, size_t dim) {
  Terms terms;
  while (index != loop.getIndices()[dim]) {
    auto add = index.getDefiningOp<arith::AddIOp>();
    if (!add || isInvariant(loop, add.getLhs()) == isInvariant(loop, add.getRhs()))
      return std::nullopt;
    bool shiftsLhs = isInvariant(loop, add.getRhs());
    terms.push_back(shiftsLhs ? add.getRhs() : add.getLhs());
    index = shiftsLhs ? add.getLhs() : add.getRhs();
  }
  return terms;
}

std::optional<Rectangle> Rectangle::of(ParallelOp loop, Value buffer, ValueRange indices) {
  Rectangle rectangle{buffer, loop.getExtents()};
  size_t rank = rectangle.shape.size();
  for (auto [dim, index] : llvm::enumerate(indices)) {
    if (isInvariant(loop, index)) {
      rectangle.origin.push_back({index});
      continue;
    }
    std::optional<Terms> shift =
        rectangle.dims.size() < rank ? shiftOf(loop, index, rectangle.dims.size()) : std::nullopt;
    if (!shift)
      return std::nullopt;
    rectangle.origin.push_back(*shift);
    rectangle.dims.push_back(static_cast<int64_t>(dim));
  }
  if (rectangle.dims.size() != rank || !loop.hasStaticExtents() || !isInvariant(loop, buffer))
    return std::nullopt;
  rectangle.ends.resize(rank);
  rectangle.limits.resize(rank);
  return rectangle;
}

bool Rectangle::restrictTo(ParallelOp loop, Value condition) {
  if (auto both = condition.getDefiningOp<arith::AndIOp>())
    return restrictTo(loop, both.getLhs()) && restrictTo(loop, both.getRhs());
  // Python's `and`.
  if (auto both = condition.getDefiningOp<arith::SelectOp>())
    return matchPattern(both.getFalseValue(), m_Zero()) && restrictTo(loop, both.getCondition()) &&
           restrictTo(loop, both.getTrueValue());
  auto test = condition.getDefiningOp<arith::CmpIOp>();
  if (!test || !llvm::is_contained({arith::CmpIPredicate::slt, arith::CmpIPredicate::sgt},
                                   test.getPredicate()))
    return false;
  Value index = test.getLhs(), end = test.getRhs();
  if (test.getPredicate() == arith::CmpIPredicate::sgt)
    std::swap(index, end);
  for (auto [dim, bufferDim] : llvm::enumerate(dims)) {
    bool boundsBuffer = shiftOf(loop, index, dim) == origin[bufferDim];
    if (isInvariant(loop, end) && !ends[dim] && !limits[dim] &&
        (boundsBuffer || index == loop.getIndices()[dim])) {
      (boundsBuffer ? ends : limits)[dim] = end;
      return true;
    }
  }
  return false;
}

/// `end - start`, or else the nearer of 0 and `most` where that could wrap.
static Value lengthBetween(ScalarBuilder &b, Value start, Value end, int64_t most) {
  if (isZeroInteger(start))
    return end;
  return b.createOrFold<arith::MinUIOp>(b.sub(b.max(end, start), start), b.i32(most));
}

Value Rectangle::buildSlice(ScalarBuilder &b) const {
  // A constant may stand inside the loop.
  auto outside = [&](Value value) {
    std::optional<int64_t> known = getConstantIntValue(value);
    return known ? b.integer(value.getType(), *known) : value;
  };
  SmallVector<Value> start, lengths;
  for (const Terms &terms : origin) {
    start.push_back(terms.empty() ? b.i32(0) : outside(terms.front()));
    for (Value term : llvm::drop_begin(terms, terms.empty() ? 0 : 1))
      start.back() = b.add(start.back(), outside(term));
  }
  if (llvm::any_of(llvm::concat<const Value>(ends, limits), [](Value end) { return !!end; }))
    for (auto [dim, end, limit, extent] : llvm::zip(dims, ends, limits, shape))
      lengths.push_back(end     ? lengthBetween(b, start[dim], outside(end), extent)
                        : limit ? outside(limit)
                                : b.i32(extent));
  auto type = RegionType::get(b.getContext(), shape, getElementTypeOrSelf(buffer));
  return SliceOp::create(b, type, buffer, start, dims, DenseI64ArrayAttr(), lengths);
}

int64_t elementsSetBy(ArrayRef<Operation *> ops, Value root) {
  using Box = SmallVector<std::pair<int64_t, int64_t>>;
  SmallVector<Box> boxes;
  int64_t total = 0;
  for (Operation *op : ops) {
    auto load = dyn_cast<TmaLoadOp>(op);
    if (!load || !shapedTypeOf(root).hasStaticShape())
      return 0;
    Window window = Window::of(load.getDest());
    if (window.buffer != root || !window.isDense())
      return 0;
    Box box;
    for (auto [dim, origin, size] : llvm::enumerate(window.origin, shapedTypeOf(root).getShape())) {
      int64_t start = getConstantIntValue(origin).value_or(-1);
      box.emplace_back(start, start + window.extentAlong(dim));
      if (start < 0 || box.back().second > size)
        return 0;
    }
    auto meets = [&](const Box &other) {
      return llvm::all_of_zip(
          box, other, [](auto a, auto b) { return a.first < b.second && b.first < a.second; });
    };
    if (llvm::any_of(boxes, meets))
      return 0;
    boxes.push_back(box);
    total += ShapedType::getNumElements(window.shape);
  }
  return total;
}

} // namespace mlir::tile
