#include "tile/Analysis/Ownership.h"

namespace mlir::tile {

bool isHeldByAll(const Layout &layout) {
  constexpr int64_t kLongestSelectChain = 32;
  return layout.numCopies() == layout.numThreads() && layout.numRegisters() <= kLongestSelectChain;
}

std::optional<Coordinates> projectionOf(ParallelOp loop, const ElementAccess &access) {
  if (!loop.hasStaticExtents())
    return std::nullopt;
  Coordinates projection;
  for (auto [index, size] : llvm::zip(access.indices, shapedTypeOf(access.buffer).getShape())) {
    if (size == 1) {
      projection.push_back(Digit::kCopies);
      continue;
    }
    auto argument = dyn_cast<BlockArgument>(index);
    if (!argument || argument.getOwner() != loop.getBody() ||
        loop.getExtents()[argument.getArgNumber()] != size ||
        llvm::is_contained(projection, argument.getArgNumber()))
      return std::nullopt;
    projection.push_back(argument.getArgNumber());
  }
  return projection;
}

Layout projectToFragment(const Layout &loopLayout, size_t loopRank, ArrayRef<int64_t> projection) {
  Coordinates newDims(loopRank, Digit::kCopies);
  for (auto [fragmentDim, loopDim] : llvm::enumerate(projection))
    if (loopDim != Digit::kCopies)
      newDims[loopDim] = static_cast<int64_t>(fragmentDim);
  return loopLayout.project(newDims);
}

/// `value` as a function of the loop's indices, or null.
static AffineExpr expressionOf(ParallelOp loop, Value value) {
  MLIRContext *context = loop.getContext();
  if (std::optional<int64_t> known = getConstantIntValue(value))
    return getAffineConstantExpr(*known, context);
  if (auto argument = dyn_cast<BlockArgument>(value))
    return argument.getOwner() == loop.getBody()
               ? getAffineDimExpr(argument.getArgNumber(), context)
               : AffineExpr();
  Operation *op = value.getDefiningOp();
  if (!isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::FloorDivSIOp, ModOp>(op))
    return {};
  AffineExpr lhs = expressionOf(loop, op->getOperand(0));
  AffineExpr rhs = lhs ? expressionOf(loop, op->getOperand(1)) : AffineExpr();
  if (!rhs)
    return {};
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    return isa<arith::AddIOp>(op) ? lhs + rhs : lhs - rhs;
  auto constant = dyn_cast<AffineConstantExpr>(rhs);
  if (isa<arith::MulIOp>(op))
    return constant || isa<AffineConstantExpr>(lhs) ? lhs * rhs : AffineExpr();
  if (!constant || constant.getValue() < 1)
    return {};
  return isa<ModOp>(op) ? lhs % rhs : lhs.floorDiv(rhs);
}

/// Adds the links from the loop's indices to `expression`, as dimension `dim` of a fragment.
static bool addLinks(AffineExpr expression, int64_t dim, ArrayRef<int64_t> extents,
                     SmallVector<Link> &links) {
  if (auto index = dyn_cast<AffineDimExpr>(expression)) {
    int64_t extent = extents[index.getPosition()];
    links.push_back({{index.getPosition(), extent, 1}, {dim, extent, 1}});
  }
  auto binary = dyn_cast<AffineBinaryOpExpr>(expression);
  if (!binary)
    return true;
  if (binary.getKind() == AffineExprKind::Add)
    return addLinks(binary.getLHS(), dim, extents, links) &&
           addLinks(binary.getRHS(), dim, extents, links);
  SmallVector<Link> inner;
  int64_t number = cast<AffineConstantExpr>(binary.getRHS()).getValue();
  if (number < 1 || !addLinks(binary.getLHS(), dim, extents, inner))
    return false;
  for (auto [from, to] : inner) {
    if (binary.getKind() == AffineExprKind::Mul) {
      links.push_back({from, {dim, to.radix, to.weight * number}});
      continue;
    }
    if (number % to.weight != 0 && to.weight % number != 0)
      return false;
    // How far the digit counts below the divisor, and how far above.
    int64_t low = std::clamp<int64_t>(number / to.weight, 1, to.radix);
    int64_t high = llvm::divideCeilSigned(to.radix, low);
    if (binary.getKind() == AffineExprKind::Mod)
      links.push_back({{from.dim, low, from.weight}, {dim, low, to.weight}});
    else
      links.push_back({{from.dim, high, from.weight * low}, {dim, high, to.weight * low / number}});
    if (links.back().from.radix == 1)
      links.pop_back();
  }
  return true;
}

std::optional<SmallVector<Link>> linksOf(ParallelOp loop, const ElementAccess &access) {
  SmallVector<Link> links;
  for (auto [dim, index] : llvm::enumerate(access.indices)) {
    AffineExpr expression = expressionOf(loop, index);
    if (!expression || !loop.hasStaticExtents() ||
        !addLinks(expression, static_cast<int64_t>(dim), loop.getExtents(), links))
      return std::nullopt;
  }
  llvm::erase_if(links, [](const Link &link) { return link.from.radix == 1; });
  return links;
}

std::optional<Layout> layoutWantedBy(ParallelOp loop, const ElementAccess &access) {
  if (!loop.getLayout())
    return std::nullopt;
  const Layout &own = loop.getLayoutAttr().getValue();
  if (std::optional<Coordinates> projection = projectionOf(loop, access))
    return projectToFragment(own, loop.getExtents().size(), *projection);
  std::optional<SmallVector<Link>> links = linksOf(loop, access);
  return links ? own.carry(*links, loop.getExtents(), shapedTypeOf(access.buffer).getShape())
               : std::nullopt;
}

static int64_t evaluate(AffineExpr expression, ArrayRef<int64_t> iteration) {
  if (auto dim = dyn_cast<AffineDimExpr>(expression))
    return iteration[dim.getPosition()];
  if (auto constant = dyn_cast<AffineConstantExpr>(expression))
    return constant.getValue();
  auto binary = cast<AffineBinaryOpExpr>(expression);
  int64_t lhs = evaluate(binary.getLHS(), iteration), rhs = evaluate(binary.getRHS(), iteration);
  switch (binary.getKind()) {
  case AffineExprKind::Add:
    return lhs + rhs;
  case AffineExprKind::Mul:
    return lhs * rhs;
  case AffineExprKind::Mod:
    return llvm::mod(lhs, rhs);
  default:
    return llvm::divideFloorSigned(lhs, rhs);
  }
}

static bool isInside(ArrayRef<int64_t> point, ArrayRef<int64_t> shape) {
  return llvm::all_of_zip(point, shape, [](int64_t x, int64_t n) { return x >= 0 && x < n; });
}

std::optional<SmallVector<int64_t>> registersUsed(ParallelOp loop, const Layout &loopLayout,
                                                  const ElementAccess &access,
                                                  const Layout &fragmentLayout) {
  ArrayRef<int64_t> extents = loop.getExtents(), shape = shapedTypeOf(access.buffer).getShape();
  if (loopLayout.numThreads() != fragmentLayout.numThreads() || !loop.hasStaticExtents())
    return std::nullopt;
  SmallVector<AffineExpr> indices;
  for (auto [index, size] : llvm::zip(access.indices, shape)) {
    indices.push_back(size == 1 ? getAffineConstantExpr(0, loop.getContext())
                                : expressionOf(loop, index));
    if (!indices.back())
      return std::nullopt;
  }

  // Where the layouts' digits prove that all threads agree, checking thread zero is enough.
  // Otherwise every thread is checked.
  std::optional<Coordinates> projection = projectionOf(loop, access);
  bool proved = projection &&
                projectToFragment(loopLayout, extents.size(), *projection) == fragmentLayout &&
                (!access.isWrite ||
                 (ShapedType::getNumElements(shape) == ShapedType::getNumElements(extents) &&
                  loopLayout.numCopies() == fragmentLayout.numCopies()));
  if (access.isWrite && !proved && loopLayout.numCopies() != fragmentLayout.numCopies())
    return std::nullopt;

  SmallVector<int64_t> registers(loopLayout.numRegisters(), -1);
  bool countsWrites = access.isWrite && !proved && !isa<AccumulateOp>(access.op);
  SmallVector<int64_t> writes(countsWrites ? ShapedType::getNumElements(shape) : 0);
  Coordinates element(shape.size());
  for (int64_t thread = 0; thread < (proved ? 1 : loopLayout.numThreads()); ++thread) {
    for (auto [reg, used] : llvm::enumerate(registers)) {
      Coordinates iteration =
          loopLayout.elementAt(thread, static_cast<int64_t>(reg), extents.size());
      if (!isInside(iteration, extents))
        continue;
      int64_t linear = 0;
      for (auto [coordinate, index, size] : llvm::zip(element, indices, shape)) {
        coordinate = evaluate(index, iteration);
        linear = linear * size + coordinate;
      }
      // A valid program guards an access that falls outside the fragment.
      if (!isInside(element, shape))
        continue;
      int64_t holder = fragmentLayout.registerOf(element);
      if (!fragmentLayout.holds(thread, element) || (used >= 0 && used != holder) ||
          (!writes.empty() && ++writes[linear] > loopLayout.numCopies()))
        return std::nullopt;
      used = holder;
    }
  }
  return registers;
}

ConversionPlan planOf(ConvertLayoutOp op, int64_t warpSize) {
  FragmentType type = op.getSource().getType();
  // A boolean is a predicate, and travels alone.
  int64_t bits = type.getElementType().isInteger(1) ? 32 : 8 * bytesOf(type.getElementType());
  return ConversionPlan::of(*layoutOf(op.getSource()), *layoutOf(op.getDest()), type.getShape(),
                            bits, warpSize);
}

} // namespace mlir::tile
