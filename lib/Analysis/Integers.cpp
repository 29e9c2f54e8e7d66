#include "tile/Analysis/Integers.h"

#include "tile/Analysis/SharedLayouts.h"
#include "tile/Dialect/Target.h"

namespace mlir::tile {

using Wide = __int128;

static Interval fullRange(Type type) {
  int64_t bits = type.isIntOrFloat() ? type.getIntOrFloatBitWidth() : 64;
  return {llvm::minIntN(bits), llvm::maxIntN(bits)};
}

/// The hull of `corners`, unless that would wrap around in `type`.
static Interval hull(Type type, std::initializer_list<Wide> corners) {
  Interval full = fullRange(type);
  auto [lo, hi] = std::minmax(corners);
  if (lo < full.lo || hi > full.hi)
    return full;
  return {static_cast<int64_t>(lo), static_cast<int64_t>(hi)};
}

Interval IntegerFacts::rangeOf(OpFoldResult value) {
  if (std::optional<int64_t> known = getConstantIntValue(value))
    return {*known, *known};
  auto dynamic = cast<Value>(value);
  if (auto cached = ranges.find(dynamic); cached != ranges.end())
    return cached->second;
  Interval range = computeRange(dynamic);
  return ranges[dynamic] = range;
}

Interval IntegerFacts::computeRange(Value value) {
  Type type = value.getType();
  Interval full = fullRange(type);
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    Operation *owner = argument.getOwner()->getParentOp();
    unsigned position = argument.getArgNumber();
    auto below = [&](int64_t lo, OpFoldResult end) {
      return Interval{lo, std::max(lo + 1, rangeOf(end).hi) - 1};
    };
    if (auto kernel = dyn_cast<KernelOp>(owner))
      return below(0, kernel.getGrid()[position]);
    if (auto loop = dyn_cast<ParallelOp>(owner))
      return below(0, getMixedValues(loop.getExtents(), loop.getDynamicExtents(),
                                     loop.getContext())[position]);
    if (auto loop = dyn_cast<scf::ForOp>(owner); loop && position == 0)
      return below(rangeOf(loop.getLowerBound()).lo, loop.getUpperBound());
    return full;
  }

  Operation *op = value.getDefiningOp();
  if (isa<memref::DimOp>(op))
    return {0, full.hi};
  if (auto kernel = isa<ThreadIdOp>(op) ? op->getParentOfType<KernelOp>() : KernelOp())
    return {0, static_cast<int64_t>(kernel.getThreads()) - 1};
  if (auto kernel = isa<ClusterRankOp>(op) ? op->getParentOfType<KernelOp>() : KernelOp())
    return {0, kernel.getClusterSize() - 1};
  if (isa<NumBlocksOp>(op))
    return {1, full.hi};
  if (isa<arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp>(op)) {
    // A call checks that each size fits the type that the kernel reads it as.
    if (op->getOperand(0).getDefiningOp<memref::DimOp>())
      return {0, full.hi};
    Interval source = rangeOf(op->getOperand(0));
    return hull(type, {source.lo, source.hi});
  }
  if (isa<arith::ExtUIOp>(op))
    return {0, static_cast<int64_t>(
                   llvm::maxUIntN(op->getOperand(0).getType().getIntOrFloatBitWidth()))};
  bool isBinary = op->getNumOperands() == 2 && op->getOperand(0).getType() == type;
  if (!isBinary && !isa<arith::SelectOp>(op))
    return full;

  Interval a = rangeOf(op->getOperand(op->getNumOperands() - 2));
  Interval b = rangeOf(op->getOperands().back());
  auto corners = [&](auto apply) {
    return hull(type, {apply(a.lo, b.lo), apply(a.lo, b.hi), apply(a.hi, b.lo), apply(a.hi, b.hi)});
  };
  if (isa<arith::SelectOp>(op))
    return hull(type, {a.lo, a.hi, b.lo, b.hi});
  if (isa<arith::AddIOp>(op))
    return corners([](Wide x, Wide y) { return x + y; });
  if (isa<arith::SubIOp>(op))
    return corners([](Wide x, Wide y) { return x - y; });
  if (isa<arith::MulIOp>(op))
    return corners([](Wide x, Wide y) { return x * y; });
  if (isa<arith::MinSIOp>(op))
    return {std::min(a.lo, b.lo), std::min(a.hi, b.hi)};
  if (isa<arith::MinUIOp>(op) && b.lo >= 0)
    return {0, b.hi};
  if (isa<arith::MaxSIOp>(op))
    return {std::max(a.lo, b.lo), std::max(a.hi, b.hi)};
  if (isa<arith::FloorDivSIOp>(op) && b.lo > 0)
    return corners([](int64_t x, int64_t y) -> Wide { return llvm::divideFloorSigned(x, y); });
  if (isa<arith::CeilDivSIOp>(op) && b.lo > 0)
    return corners([](int64_t x, int64_t y) -> Wide { return llvm::divideCeilSigned(x, y); });
  if (isa<arith::FloorDivSIOp, arith::CeilDivSIOp>(op) && a.lo >= 0 && b.lo >= 0)
    return {0, a.hi};
  if (isa<arith::DivUIOp>(op) && a.lo >= 0 && b.lo > 0)
    return {a.lo / b.hi, a.hi / b.lo};
  if (isa<arith::RemUIOp>(op) && b.lo > 0)
    return {0, a.lo >= 0 ? std::min(a.hi, b.hi - 1) : b.hi - 1};
  if (isa<ModOp>(op) && b.lo >= 0)
    return {0, std::max<int64_t>(0, a.lo >= 0 ? std::min(a.hi, b.hi - 1) : b.hi - 1)};
  if (isa<arith::AndIOp>(op) && b.lo >= 0)
    return {0, b.hi};
  if (isa<arith::ShRSIOp>(op) && b.lo >= 0 && b.hi < 32)
    return corners([](Wide x, Wide y) { return x >> y; });
  if (isa<arith::ShLIOp>(op) && b.lo >= 0 && b.hi < 32)
    return corners([](Wide x, Wide y) { return x * (Wide{1} << y); });
  return full;
}

int64_t IntegerFacts::multipleOf(OpFoldResult value) {
  if (std::optional<int64_t> known = getConstantIntValue(value))
    return multipleOfConstant(*known);
  auto dynamic = cast<Value>(value);
  if (auto cached = multiples.find(dynamic); cached != multiples.end())
    return cached->second;
  int64_t multiple = std::min(computeMultiple(dynamic), kAnyMultiple);
  return multiples[dynamic] = multiple;
}

SmallVector<int64_t> IntegerFacts::multiplesOf(ArrayRef<OpFoldResult> values) {
  return llvm::map_to_vector(values, [&](OpFoldResult value) { return multipleOf(value); });
}

int64_t IntegerFacts::computeMultiple(Value value) {
  if (scf::ForOp loop = loopCountedBy(value))
    return std::min(multipleOf(loop.getLowerBound()), multipleOf(loop.getStep()));
  Operation *op = value.getDefiningOp();
  if (!op)
    return rangeOf(value).lo == 0 && rangeOf(value).hi == 0 ? kAnyMultiple : 1;
  auto operand = [&](unsigned position) { return multipleOf(op->getOperand(position)); };
  if (auto dim = dyn_cast<memref::DimOp>(op); dim && dim.getConstantIndex())
    return sizeMultiple(dim.getSource(), *dim.getConstantIndex());
  if (isa<arith::IndexCastOp, arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>(op))
    return operand(0);
  if (isa<arith::AddIOp, arith::SubIOp, arith::MinSIOp, arith::MaxSIOp, arith::MinUIOp, ModOp>(op))
    return std::min(operand(0), operand(1));
  if (isa<arith::SelectOp>(op))
    return std::min(operand(1), operand(2));
  if (isa<arith::MulIOp>(op))
    return operand(0) * operand(1);
  if (isa<arith::AndIOp>(op))
    return std::max(operand(0), operand(1));
  std::optional<int64_t> rhs =
      op->getNumOperands() == 2 ? getConstantIntValue(op->getOperand(1)) : std::nullopt;
  if (isa<arith::ShLIOp>(op) && rhs && *rhs >= 0 && *rhs < 32)
    return operand(0) << *rhs;
  if (isa<arith::FloorDivSIOp>(op) && rhs && *rhs > 0 && operand(0) % *rhs == 0)
    return operand(0) / *rhs;
  return 1;
}

int64_t IntegerFacts::promisedMultiple(Value buffer) const {
  Value root = rootOf(buffer);
  bool aligned = spaceOf(root) == Space::Shared || alignedTensors.contains(root);
  if (auto argument = dyn_cast<BlockArgument>(root))
    if (auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp()))
      aligned = !!function.getArgAttr(argument.getArgNumber(), kAlignedAttr);
  return aligned ? std::max<int64_t>(1, kAlignedBytes / elementBytes(buffer)) : 1;
}

int64_t IntegerFacts::sizeMultiple(Value buffer, int64_t dim) {
  auto type = cast<MemRefType>(buffer.getType());
  if (!type.isDynamicDim(dim))
    return multipleOfConstant(type.getDimSize(dim));
  if (auto view = buffer.getDefiningOp<ViewOp>())
    return multipleOf(view.getDynamicSizes()[type.getDynamicDimIndex(dim)]);
  bool isRowLength = dim > 0 && dim == type.getRank() - 1;
  if (auto tensor = buffer.getDefiningOp<FromAddressOp>())
    return std::max(multipleOf(tensor.getDynamicSizes()[type.getDynamicDimIndex(dim)]),
                    isRowLength && type.getLayout().isIdentity() ? promisedMultiple(buffer) : 1);
  if (!isRowLength || !isa<BlockArgument>(buffer))
    return 1;
  // `tile.aligned` also covers a row's length where that is its pitch, and with buffer accesses.
  const Chip *chip = findChip(buffer.getParentBlock()->getParentOp());
  bool isPromised = type.getLayout().isIdentity() || (chip && chip->has(Feature::BufferAccesses));
  return isPromised ? promisedMultiple(buffer) : 1;
}

int64_t IntegerFacts::strideMultiple(Value buffer, int64_t dim) {
  if (buffer.getDefiningOp<memref::SubViewOp>()) {
    Window window = Window::of(buffer);
    return strideMultiple(window.buffer, window.dims[dim]) * multipleOfConstant(window.steps[dim]);
  }
  auto type = cast<MemRefType>(buffer.getType());
  if (auto strided = dyn_cast<StridedLayoutAttr>(type.getLayout())) {
    int64_t stride = strided.getStrides()[dim];
    if (ShapedType::isStatic(stride))
      return multipleOfConstant(stride);
    int64_t promised = dim + 1 < type.getRank() ? promisedMultiple(buffer) : 1;
    if (auto tensor = buffer.getDefiningOp<FromAddressOp>())
      return std::max(promised, multipleOf(tensor.getDynamicStrides()[llvm::count_if(
                                    strided.getStrides().take_front(dim), ShapedType::isDynamic)]));
    return promised;
  }
  int64_t multiple = 1;
  for (int64_t inner = dim + 1; inner < type.getRank(); ++inner)
    multiple = std::min(multiple * sizeMultiple(buffer, inner), kAnyMultiple);
  return multiple;
}

bool hasUnitInnerStride(Value buffer) {
  auto type = dyn_cast<MemRefType>(buffer.getType());
  return type && type.getRank() > 0 && type.isLastDimUnitStride();
}

bool IntegerFacts::isAlignedRun(Value buffer, ArrayRef<int64_t> indexMultiples, int64_t width) {
  auto tensor = rootOf(buffer).getDefiningOp<FromAddressOp>();
  int64_t first = std::max(promisedMultiple(buffer),
                           tensor ? multipleOf(tensor.getAddress()) / elementBytes(buffer) : 1);
  if (!hasUnitInnerStride(buffer) || first < width ||
      (!isRowMajor(buffer) && !sharedLayoutOf(buffer).keepsRunsOf(width * elementBytes(buffer))))
    return false;
  if (buffer.getDefiningOp<memref::SubViewOp>()) {
    Window window = Window::of(buffer);
    auto starts = multiplesOf(window.origin);
    if (window.dims.back() + 1 != static_cast<int64_t>(starts.size()) ||
        !isAlignedRun(window.buffer, starts, width))
      return false;
  }
  for (auto [dim, multiple] : llvm::enumerate(indexMultiples))
    if (multiple * strideMultiple(buffer, static_cast<int64_t>(dim)) < width)
      return false;
  return true;
}

bool IntegerFacts::isInBounds(Value buffer, int64_t dim, Interval indices) {
  ShapedType type = shapedTypeOf(buffer);
  return !type.isDynamicDim(dim) && indices.lo >= 0 && indices.hi < type.getDimSize(dim);
}

Interval IntegerFacts::reachOf(const Window &window, int64_t bufferDim) {
  Interval start = rangeOf(window.origin[bufferDim]);
  Wide span = 0;
  for (auto [dim, extent, step] : llvm::zip(window.dims, window.shape, window.steps))
    if (dim == bufferDim)
      span = ShapedType::isDynamic(extent) ? llvm::maxIntN(32) : Wide{extent - 1} * step;
  return hull(IntegerType::get(window.buffer.getContext(), 64),
              {start.lo, start.hi, start.lo + span, start.hi + span});
}

bool IntegerFacts::mayOverhang(const Window &window) {
  if (!window.limits.empty())
    return true;
  // Indexing outside an on-chip buffer is undefined, so it need not be guarded.
  if (spaceOf(window.buffer) != Space::Global || window.isWholeBuffer())
    return false;
  return llvm::any_of(llvm::seq(shapedTypeOf(window.buffer).getRank()), [&](int64_t dim) {
    return !isInBounds(window.buffer, dim, reachOf(window, dim));
  });
}

} // namespace mlir::tile
