// Chooses the tile of a group.

#include "tile/Conversion/Linalg/Groups.h"

#include "tile/Analysis/Buffers.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Target/Tiles.h"

namespace mlir::tile {

/// What a dynamic extent is taken to be in a product, and elsewhere. A tile that is too long for
/// the real extent idles most of its threads.
constexpr int64_t kUsualSide = 4096, kUsualRow = 512;
/// Along the axis whose neighbours are neighbours in memory, this many fill whole sectors.
constexpr int64_t kCoalesced = 64;

std::optional<unsigned> fastestAxisOf(AffineMap map) {
  for (AffineExpr index : llvm::reverse(map.getResults()))
    for (unsigned axis = 0; axis < map.getNumDims(); ++axis)
      if (index.isFunctionOfDim(axis))
        return axis;
  return std::nullopt;
}

static int64_t extentOr(int64_t extent, int64_t usual) {
  return ShapedType::isDynamic(extent) ? usual : std::max<int64_t>(extent, 1);
}

static int64_t roundedUp(int64_t extent) {
  return static_cast<int64_t>(llvm::PowerOf2Ceil(extent));
}

/// The operand that moves the most data decides, and among equals an output.
static SmallVector<unsigned> orderInMemory(Member root) {
  AffineMap main;
  auto count = [](AffineMap map) { return getUnusedDimsBitVector(map).flip().count(); };
  for (OpOperand &operand : root.op->getOpOperands())
    if (AffineMap map = root.mapOf(&operand); !main || count(map) >= count(main))
      main = map;
  auto order = llvm::to_vector(llvm::seq(main.getNumDims()));
  auto place = [&](unsigned axis) {
    auto uses = [&](AffineExpr index) { return index.isFunctionOfDim(axis); };
    return llvm::find_if(llvm::reverse(main.getResults()), uses) - main.getResults().rbegin();
  };
  llvm::stable_sort(order, [&](unsigned a, unsigned b) { return place(a) > place(b); });
  return order;
}

static int64_t widestElement(ArrayRef<OpOperand *> operands) {
  int64_t bytes = 1;
  for (OpOperand *operand : operands)
    if (isa<MemRefType>(operand->get().getType()))
      bytes = std::max(bytes, elementBytes(operand->get()));
  return bytes;
}

static void tileProduct(Tiling &tiling, const Group &group, const Chip &chip) {
  const Form &axes = group.axes();
  const Contraction &product = axes.contraction;
  double matrices = 1;
  for (auto [axis, extent] : llvm::enumerate(axes.extents))
    if (!axes.reduces[axis] && axis != product.m && axis != product.n)
      matrices *= static_cast<double>(extentOr(extent, 1));
  int64_t bytes = bytesOf(product.operandType);
  GemmTile tile = chooseGemmTile(chip, {bytes, isa<FloatType>(product.operandType), true,
                                        extentOr(axes.extents[product.m], kUsualSide),
                                        extentOr(axes.extents[product.n], kUsualSide),
                                        static_cast<double>(chip.processors) / matrices});
  // A factor that is computed has a second tile, for what it is computed from.
  auto isComputed = [&](Value factor) {
    return !isa<BlockArgument>(factor) || factor.getType() != product.operandType;
  };
  int64_t widest = widestElement(BodySlice::of(group.root.op, product.factors).operands);
  int64_t shortest = std::max<int64_t>(32 / bytes, 8);
  if (llvm::any_of(product.factors, isComputed) && widest > 2)
    tile.k = std::max(shortest, tile.k / 2);
  int64_t depth = roundedUp(extentOr(axes.extents[product.k], kUsualSide));
  tiling.sizes[product.m] = tile.m;
  tiling.sizes[product.n] = tile.n;
  tiling.sizes[product.k] = std::min(tile.k, std::max(2 * shortest, depth));
  tiling.threads = tile.threads;
  tiling.stages = tile.stages;
  for (unsigned axis : {product.m, product.n, product.k}) {
    llvm::erase(tiling.order, axis);
    tiling.order.push_back(axis);
  }
}

/// Gives each axis that has no size yet as much of `elements` as it can use, the fastest first.
static void shareOut(Tiling &tiling, const Form &axes, int64_t elements) {
  for (int64_t size : tiling.sizes)
    elements /= std::max<int64_t>(size, 1);
  for (unsigned axis : llvm::reverse(tiling.order)) {
    if (tiling.sizes[axis] != 0)
      continue;
    auto most = static_cast<int64_t>(llvm::bit_floor(std::max<uint64_t>(elements, 1)));
    bool isOnly = llvm::count(tiling.sizes, 0) == 1;
    int64_t extent = extentOr(axes.extents[axis], isOnly ? most : kUsualRow / 2);
    elements /= tiling.sizes[axis] = std::min(most, roundedUp(extent));
  }
}

static void tileOthers(Tiling &tiling, const Group &group) {
  const Form &axes = group.axes();
  Member root = group.root;
  for (auto [axis, extent] : llvm::enumerate(axes.extents))
    tiling.sizes[axis] = extent == 1 || (axes.kind == Form::Serial && axes.reduces[axis]) ? 1 : 0;
  auto isOpen = [&](unsigned axis) { return tiling.sizes[axis] == 0; };
  auto last = llvm::find_if(llvm::reverse(tiling.order), isOpen);
  if (last == tiling.order.rend())
    return;
  unsigned fastest = *last;
  auto coalesce = [&](unsigned axis) {
    tiling.sizes[axis] = std::min(kCoalesced, roundedUp(extentOr(axes.extents[axis], kCoalesced)));
  };
  auto operands = llvm::to_vector(llvm::make_pointer_range(root.op->getOpOperands()));
  int64_t elements = axes.kind == Form::Serial ? tiling.threads : 16 * tiling.threads;
  if (axes.kind == Form::Reducing && axes.reduces[fastest]) {
    RowTile tile = chooseRowTile(extentOr(axes.extents[fastest], kUsualRow),
                                 widestElement(ArrayRef(operands).take_front(
                                     std::max<int64_t>(root.op.getNumDpsInputs(), 1))));
    tiling.sizes[fastest] = tile.columns;
    tiling.threads = tile.threads;
    elements = tile.rows * tile.columns;
  } else if (axes.kind == Form::Reducing) {
    coalesce(fastest);
    tiling.threads = 256;
    elements = 16 * tiling.threads;
  } else if (axes.kind == Form::Elementwise) {
    // A transposed operand needs a square tile, so that both it and the output fill their sectors.
    for (OpOperand *operand : operands)
      if (AffineMap map = root.mapOf(operand); map.isFunctionOfDim(fastest))
        if (unsigned other = fastestAxisOf(map).value_or(fastest); other != fastest) {
          coalesce(fastest);
          coalesce(other);
          break;
        }
  }
  shareOut(tiling, axes, elements);
}

static LogicalResult checkSizes(const Tiling &tiling, const Group &group) {
  constexpr int64_t kLongestSide = 512;
  constexpr double kLargestTile = 65536;
  const Form &axes = group.axes();
  const Contraction &product = axes.contraction;
  double elements = 1;
  for (auto [axis, size] : llvm::enumerate(tiling.sizes)) {
    bool isSide = axis == product.m || axis == product.n || axis == product.k;
    if (axes.kind != Form::Contracting)
      elements *= static_cast<double>(size);
    else if (isSide ? size % 8 != 0 || size > kLongestSide : size != 1)
      return emitError(group.root.op->getLoc())
             << "loop " << axis << " cannot have a tile of " << size << "; the loops " << product.m
             << ", " << product.n << " and " << product.k
             << " make the product, and take multiples of 8 up to " << kLongestSide
             << ", and any other takes 1";
  }
  if (elements > kLargestTile)
    return emitError(group.root.op->getLoc(), "a tile has at most 65536 elements");
  return success();
}

FailureOr<Tiling> Tiling::of(const Group &group, const Chip &chip) {
  const Form &axes = group.axes();
  Tiling tiling{SmallVector<int64_t>(axes.extents.size(), 1), orderInMemory(group.root)};
  if (axes.kind == Form::Contracting)
    tileProduct(tiling, group, chip);
  else
    tileOthers(tiling, group);
  Hints hints = Hints::of(group.root.op);
  if (hints.sizes)
    for (auto [size, given, extent] :
         llvm::zip(tiling.sizes, hints.sizes.asArrayRef(), axes.extents))
      size = given == 0 || extent == 1 ? size : given;
  if (hints.threads)
    tiling.threads = static_cast<int64_t>(hints.threads.getValue().getZExtValue());
  else if (hints.sizes && axes.kind == Form::Contracting) {
    // Each thread holds at most 128 sums.
    int64_t sums = tiling.sizes[axes.contraction.m] * tiling.sizes[axes.contraction.n];
    tiling.threads = std::clamp(roundedUp(sums / 128), 4 * chip.lanes(), chip.maxThreads);
  }
  if (hints.stages && linalg::GenericOp(group.root.op).getNumReductionLoops() == 0)
    return emitError(group.root.op->getLoc(), "only a product of matrices has stages");
  if (hints.stages)
    tiling.stages = static_cast<int64_t>(hints.stages.getValue().getZExtValue());
  if (failed(checkSizes(tiling, group)))
    return failure();
  return tiling;
}

void reportTiling(const Group &group, const Tiling &tiling) {
  constexpr std::array<StringRef, 4> kKinds{"elementwise", "reduction", "product", "serial"};
  auto sizes = llvm::map_to_vector(tiling.sizes, [](int64_t size) { return llvm::itostr(size); });
  remarkAnalysis(
      group.root.op, "linalg-kernel",
      "linalg: a kernel for this {form} op[, in tiles of {tile}], with {threads} threads",
      {{"form", kKinds[group.axes().kind]},
       {"tile", StringRef(llvm::join(sizes, "x"))},
       {"threads", tiling.threads}});
  for (const Member &member : group.members)
    if (member.op != group.root.op)
      remarkPassed(member.op, "linalg-fused", "linalg: in the kernel of another op");
}

} // namespace mlir::tile
