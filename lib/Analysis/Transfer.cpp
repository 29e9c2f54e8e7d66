#include "tile/Analysis/Transfer.h"

#include "tile/Analysis/Contiguity.h"
#include "tile/Analysis/Effects.h"
#include "tile/Analysis/Explicit.h"
#include "tile/Analysis/SharedLayouts.h"
#include "tile/Analysis/Waves.h"

namespace mlir::tile {

bool isCopy(Operation *op) {
  return isa<CopyOp, linalg::CopyOp, memref::CopyOp>(op) && op->getNumResults() == 0 &&
         !isa<TensorType>(op->getOperand(0).getType());
}

/// Whether the window's last dimension is its buffer's, in steps of one.
static bool runsAlongRows(const Window &window) {
  return !window.dims.empty() && window.steps.back() == 1 &&
         window.dims.back() + 1 == shapedTypeOf(window.buffer).getRank();
}

static bool isAlignedRun(const Window &window, int64_t width, IntegerFacts &facts) {
  if (!runsAlongRows(window) || window.shape.back() % width != 0 ||
      (!window.limits.empty() && facts.multipleOf(window.limits.back()) < width))
    return false;
  auto multiples = facts.multiplesOf(window.origin);
  for (auto [dim, extent] : llvm::zip(ArrayRef(window.dims).drop_back(), window.shape))
    if (extent > 1)
      multiples[dim] = 1;
  return facts.isAlignedRun(window.buffer, multiples, width);
}

static bool isZero(Attribute fill) {
  return !fill || matchPattern(fill, m_Zero()) || matchPattern(fill, m_PosZeroFloat());
}

/// Bufferized copies keep their hints as discardable attributes of the same names.
static void readHints(Transfer &transfer) {
  Operation *op = transfer.op;
  if (auto engine = op->getAttrOfType<EngineAttr>("engine"))
    transfer.requested = engine.getValue();
  if (auto eviction = op->getAttrOfType<EvictionAttr>("eviction"))
    transfer.eviction = eviction.getValue();
  if (auto hint = op->getAttrOfType<IntegerAttr>("max_vector"))
    transfer.vector = std::min(transfer.vector, multipleOfConstant(hint.getInt()));
  if (isa<TmaLoadOp, TmaStoreOp>(op))
    transfer.requested = Engine::Tma;
  else if (isLeftInFlight(op))
    transfer.requested = Engine::AsyncCopy;
  transfer.allowsTma = isa<TmaLoadOp, TmaStoreOp>(op) ||
                       (!op->hasAttr("disable_tma") && !hasOption(op, "disable_tma"));
}

static std::optional<Transfer> describeCopy(Operation *op, IntegerFacts &facts, const Chip &chip) {
  if (ShapedType type = shapedTypeOf(op->getOperand(0));
      !type.hasStaticShape() || type.getNumElements() == 0)
    return std::nullopt;
  Window source = Window::of(op->getOperand(0)), dest = Window::of(op->getOperand(1));
  Transfer transfer{op, source.buffer, dest.buffer, source, dest};
  transfer.elements = ShapedType::getNumElements(source.shape);
  transfer.converts = getElementTypeOrSelf(source.buffer) != getElementTypeOrSelf(dest.buffer);
  transfer.masked = facts.mayOverhang(source);
  transfer.guarded = facts.mayOverhang(dest);
  if (auto copy = dyn_cast<CopyOp>(op))
    transfer.fillsWithZero = !transfer.masked || isZero(copy.getFillAttr());
  int64_t width =
      chip.vectorBytes / std::max(elementBytes(source.buffer), elementBytes(dest.buffer));
  while (width > 1 && !(isAlignedRun(source, width, facts) && isAlignedRun(dest, width, facts)))
    width /= 2;
  transfer.vector = width;
  return transfer;
}

static std::optional<Transfer> describeLoop(ParallelOp loop, IntegerFacts &facts,
                                            const Chip &chip) {
  SmallVector<ElementAccess> accesses = elementAccessesIn(loop);
  auto writes = llvm::to_vector(
      llvm::make_filter_range(accesses, [](const ElementAccess &a) { return a.isWrite; }));
  auto store = writes.size() == 1 ? dyn_cast<StoreOp>(writes.front().op) : StoreOp();
  if (!store || !loop.hasStaticExtents() || loop.getExtents().empty() ||
      containsOp(loop, isObservable))
    return std::nullopt;
  Value value = store.getValue();
  while (isa_and_present<arith::ExtFOp, arith::TruncFOp, arith::ExtSIOp, arith::ExtUIOp,
                         arith::TruncIOp, arith::SIToFPOp, arith::UIToFPOp, arith::FPToSIOp,
                         arith::FPToUIOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  auto load = value.getDefiningOp<LoadOp>();
  if (!load || !loop->isAncestor(load) || !value.hasOneUse())
    return std::nullopt;

  Transfer transfer{loop, load.getBuffer(), store.getBuffer(), {}, {}, load, store};
  transfer.elements = ShapedType::getNumElements(loop.getExtents());
  transfer.converts = value != store.getValue() ||
                      getElementTypeOrSelf(transfer.source) != getElementTypeOrSelf(transfer.dest);
  auto mayBeOutside = [&](Value buffer, ValueRange indices) {
    return spaceOf(buffer) == Space::Global &&
           llvm::any_of(llvm::enumerate(indices), [&](auto index) {
             return !facts.isInBounds(buffer, index.index(), facts.rangeOf(index.value()));
           });
  };
  transfer.masked = load.getMask() || mayBeOutside(transfer.source, load.getIndices());
  transfer.fillsWithZero = !transfer.masked || isZero(load.getFillAttr());
  transfer.guarded =
      store->getParentOp() != loop || mayBeOutside(transfer.dest, store.getIndices());

  Vectorization wanted = preferredVectorization(facts, loop, chip);
  if (loop.getLayout())
    wanted = vectorizationOf(loop.getLayoutAttr().getValue());
  ContiguityAnalysis contiguity(facts, loop, wanted.dim);
  int64_t width = wanted.width;
  for (const ElementAccess &access : accesses)
    if ((access.op == load || access.op == store) && spaceOf(access.buffer) != Space::Fragment)
      width =
          contiguity.vectorWidth(access.buffer, access.indices,
                                 std::min(width, chip.vectorBytes / elementBytes(access.buffer)));
  if (load.getMask())
    width = contiguity.constancy(load.getMask(), width);
  for (Operation *parent = store->getParentOp(); parent != loop; parent = parent->getParentOp())
    if (auto guard = dyn_cast<scf::IfOp>(parent))
      width = contiguity.constancy(guard.getCondition(), width);
    else
      width = 1;
  transfer.vector = width;
  return transfer;
}

static Transfer describeIm2col(Im2colOp op, IntegerFacts &facts, const Chip &chip) {
  Window dest = Window::of(op.getDest());
  Transfer transfer{op, op.getImage(), dest.buffer, std::nullopt, dest};
  transfer.elements = ShapedType::getNumElements(dest.shape);
  transfer.masked = true;
  transfer.guarded = facts.mayOverhang(dest);
  int64_t channels =
      std::min(facts.multipleOf(op.getColumn()), facts.sizeMultiple(op.getImage(), 3));
  transfer.vector = chip.vectorBytes / elementBytes(dest.buffer);
  while (transfer.vector > 1 &&
         !(isAlignedRun(dest, transfer.vector, facts) &&
           facts.isAlignedRun(op.getImage(), {1, 1, 1, channels}, transfer.vector)))
    transfer.vector /= 2;
  return transfer;
}

std::optional<Transfer> Transfer::of(Operation *op, IntegerFacts &facts, const Chip &chip) {
  std::optional<Transfer> transfer;
  if (isCopy(op) || isa<TmaLoadOp, TmaStoreOp>(op))
    transfer = describeCopy(op, facts, chip);
  else if (auto loop = dyn_cast<ParallelOp>(op))
    transfer = describeLoop(loop, facts, chip);
  else if (auto gather = dyn_cast<Im2colOp>(op))
    transfer = describeIm2col(gather, facts, chip);
  if (transfer)
    readHints(*transfer);
  return transfer;
}

SmallVector<int64_t> tmaBox(const Window &shared) {
  constexpr int64_t kLongestSide = 256, kBoxAlignment = 128;
  ShapedType type = shapedTypeOf(shared.buffer);
  int64_t bytes = elementBytes(shared.buffer), swizzle = swizzleOf(shared.buffer);
  auto rank = static_cast<int64_t>(shared.shape.size());
  if (!hasHardwareLayout(shared.buffer))
    return {};
  auto longestSide = [&](int64_t extent, int64_t unitBytes, int64_t alignment) -> int64_t {
    for (int64_t side = std::min(extent, kLongestSide); side > 0; --side)
      if (extent % side == 0 && (side == extent || side * unitBytes % alignment == 0))
        return side;
    return 0;
  };

  // A box lands densely, so it is a piece of one row, or whole rows of an atom column.
  SmallVector<int64_t> box(rank, 1);
  int64_t columns = shared.shape.back();
  box.back() = swizzle ? swizzle / bytes : longestSide(columns, bytes, kBoxAlignment);
  if (box.back() == 0 || columns % box.back() != 0 || box.back() * bytes % 16 != 0)
    return {};
  int64_t boxBytes = box.back() * bytes;
  bool hasRows = rank > 1 && shared.dims[rank - 2] == type.getRank() - 2;
  if (hasRows && (swizzle || box.back() == type.getShape().back())) {
    box[rank - 2] =
        longestSide(shared.shape[rank - 2], boxBytes, swizzle ? 8 * swizzle : kBoxAlignment);
    boxBytes *= box[rank - 2];
  }
  if (boxBytes == 0 || (swizzle && boxBytes % (8 * swizzle) != 0))
    return {};
  bool isOneBox = box == shared.shape;
  bool isDenselyPacked = swizzle || type.getShape().back() * bytes % kBoxAlignment == 0 ||
                         (shared.isWholeBuffer() && boxBytes % kBoxAlignment == 0);
  return isOneBox || isDenselyPacked ? box : SmallVector<int64_t>();
}

/// Whether the window starts where a box may: on a whole swizzle pattern, or on 128 bytes.
static bool startsOnBox(const Window &shared, IntegerFacts &facts) {
  int64_t bytes = elementBytes(shared.buffer), swizzle = swizzleOf(shared.buffer);
  size_t rank = shared.origin.size();
  if (swizzle)
    return facts.multipleOf(shared.origin[rank - 2]) >= 8 &&
           facts.multipleOf(shared.origin[rank - 1]) * bytes >= swizzle;
  return llvm::all_of(llvm::enumerate(shared.origin), [&](auto start) {
    return facts.multipleOf(start.value()) * facts.strideMultiple(shared.buffer, start.index()) *
               bytes >=
           128;
  });
}

/// Whether `value` is integer arithmetic on constants, sizes and the function's arguments, in at
/// most `steps` steps. The launch plan spells it out as a tree, which sharing makes exponential.
static bool isKnownOnHost(Value value, int64_t &steps) {
  if (--steps < 0)
    return false;
  Operation *op = value.getDefiningOp();
  if (!op)
    return isa<func::FuncOp>(value.getParentBlock()->getParentOp());
  return isa<arith::ConstantOp, arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::MinSIOp,
             arith::MaxSIOp, arith::IndexCastOp, arith::ExtSIOp, memref::DimOp>(op) &&
         llvm::all_of(op->getOperands(), [&](Value input) { return isKnownOnHost(input, steps); });
}

FailureOr<Value> hostKnownEnd(const Window &window, size_t dim) {
  if (window.limits.empty() ||
      getConstantIntValue(window.limits[dim]).value_or(0) >= window.shape[dim])
    return Value();
  OpFoldResult start = window.origin[window.dims[dim]];
  Value end = window.limits[dim];
  // A length that could wrap is `trunc(minui(maxsi(end, start) - start, extent))`.
  auto narrowing = end.getDefiningOp<arith::TruncIOp>();
  if (auto capped = (narrowing ? narrowing.getIn() : end).getDefiningOp<arith::MinUIOp>();
      capped && getConstantIntValue(capped.getRhs()).value_or(0) >= window.shape[dim])
    end = capped.getLhs();
  bool isCapped = end != window.limits[dim];
  if (auto length = end.getDefiningOp<arith::SubIOp>();
      length && getAsOpFoldResult(length.getRhs()) == start)
    end = length.getLhs();
  else if (!isZeroInteger(start))
    return failure();
  if (isCapped) {
    auto later = end.getDefiningOp<arith::MaxSIOp>();
    if (later && getAsOpFoldResult(later.getRhs()) == start)
      end = later.getLhs();
    else if (later && getAsOpFoldResult(later.getLhs()) == start)
      end = later.getRhs();
    else
      return failure();
  }
  // In `A[r : min(r + 64, n)]` the tile's own end says nothing.
  if (auto nearer = end.getDefiningOp<arith::MinSIOp>()) {
    for (unsigned side : {0, 1}) {
      auto add = nearer->getOperand(side).getDefiningOp<arith::AddIOp>();
      if (add && getAsOpFoldResult(add.getLhs()) == start &&
          getConstantIntValue(add.getRhs()).value_or(0) >= window.shape[dim])
        end = nearer->getOperand(1 - side);
    }
  }
  if (int64_t steps = 256; !isKnownOnHost(end, steps))
    return failure();
  return end;
}

/// Whether each run of `columns` columns of the matrix is channels of one pixel.
static bool isOneTap(Im2colOp op, int64_t columns, IntegerFacts &facts) {
  auto product = op.getColumn().getDefiningOp<arith::MulIOp>();
  bool startsOnRun = facts.multipleOf(op.getColumn()) % columns == 0 ||
                     isZeroInteger(op.getColumn()) ||
                     (product && getConstantIntValue(product.getRhs()).value_or(1) % columns == 0);
  return startsOnRun && op.getImage().getType().getDimSize(3) % columns == 0;
}

std::string im2colRefusal(Im2colOp op, IntegerFacts &facts, const Chip &chip) {
  if (!chip.hasTma())
    return (chip.name + " has none").str();
  if (hasOption(op, "disable_tma"))
    return "it is switched off";
  Value image = op.getImage();
  MemRefType type = op.getImage().getType();
  Window dest = Window::of(op.getDest());
  WindowAttr window = op.getWindow();
  int64_t span = window.getDilation() * (window.getSize() - 1), bytes = elementBytes(image);
  if (window.getStride() > 8 || window.getPad() > 127 || span - window.getPad() > 128 || span > 255)
    return "the window is too large for a tensor map";
  if (spaceOf(dest.buffer) != Space::Shared || !dest.isDense() || !runsAlongRows(dest) ||
      dest.dims[0] + 1 != dest.dims[1] || dest.shape[0] > 1024)
    return "the tile is not up to 1024 whole rows of shared memory";
  // A tensor map must have a pixel to start from, whatever the sizes turn out to be.
  auto hasOutput = [&](int64_t dim) {
    return (type.isDynamicDim(dim) ? 1 : type.getDimSize(dim)) + 2 * window.getPad() > span;
  };
  if (!isa<BlockArgument>(image) || type.isDynamicDim(3) ||
      llvm::is_contained(type.getShape(), 0) || !hasOutput(1) || !hasOutput(2))
    return "the channels of " + nameOf(image) +
           " are dynamic, or it may be smaller than the window";
  if (!facts.isAlignedRun(image, {1, 1, 1, kAnyMultiple}, 16 / bytes))
    return "the pixels of " + nameOf(image) + " are not known to be 16-byte aligned";
  int64_t atomWidth =
      widestSwizzle(shapedTypeOf(dest.buffer).getShape(), type.getElementType()) / bytes;
  if (!isOneTap(op, atomWidth ? atomWidth : dest.shape[1], facts))
    return "the channels of " + nameOf(image) + " are no multiple of the tile's swizzle atoms";
  return "";
}

static std::string tmaRefusal(const Transfer &transfer, IntegerFacts &facts, const Chip &chip) {
  if (!chip.hasTma())
    return (chip.name + " has none").str();
  if (!transfer.allowsTma)
    return "it is switched off";
  for (Value side : {transfer.source, transfer.dest})
    if (!hasHardwareLayout(side))
      return "the layout of " + nameOf(side) + " is neither row-major nor a swizzle of its own";
  if (transfer.op->hasAttr("pin"))
    return "its layout says which thread copies what";
  if (auto gather = dyn_cast<Im2colOp>(transfer.op)) {
    if (std::string reason = im2colRefusal(gather, facts, chip); !reason.empty())
      return reason;
    const Window &dest = *transfer.destWindow;
    SmallVector<int64_t> box = tmaBox(dest);
    bool fits = !box.empty() && startsOnBox(dest, facts) && isOneTap(gather, box[1], facts) &&
                (swizzleOf(dest.buffer) || (dest.isWholeBuffer() && box[1] == dest.shape[1]));
    return fits ? ""
                : "a swizzle atom of " + nameOf(dest.buffer) + " spans several taps of the window";
  }
  if (!transfer.sourceWindow)
    return "a loop of element copies is not a rectangle";
  bool isLoad = transfer.goes(Space::Global, Space::Shared);
  const Window &global = isLoad ? *transfer.sourceWindow : *transfer.destWindow;
  const Window &shared = isLoad ? *transfer.destWindow : *transfer.sourceWindow;
  if (!shared.isDense() || llvm::any_of(global.steps, [](int64_t step) { return step != 1; }))
    return "a slice has a step, or ends inside the tile";
  for (size_t dim = 0; dim < global.limits.size(); ++dim)
    if ((isLoad || isa<TmaStoreOp>(transfer.op)) && failed(hostKnownEnd(global, dim)))
      return "the end of the slice of " + nameOf(global.buffer) + " is known only on the device";
  ShapedType type = shapedTypeOf(global.buffer);
  if (!isa<BlockArgument>(rootOf(global.buffer)))
    return "the tensor's address is known only on the device";
  if (type.getRank() > 5)
    return nameOf(global.buffer) + " has more than five dimensions";
  if (llvm::is_contained(type.getShape(), 0))
    return nameOf(global.buffer) + " is empty";
  if (!runsAlongRows(global) || !runsAlongRows(shared) || !hasUnitInnerStride(global.buffer))
    return "the tile does not run along the rows of its tensor";

  int64_t width = 16 / elementBytes(global.buffer), last = type.getRank() - 1;
  SmallVector<int64_t> multiples(type.getRank(), 1);
  multiples.back() = facts.multipleOf(global.origin.back());
  if (!facts.isAlignedRun(global.buffer, multiples, width) ||
      (!isLoad && transfer.guarded && facts.sizeMultiple(global.buffer, last) < width))
    return "the rows of " + nameOf(global.buffer) + " are not known to be 16-byte aligned";
  for (int64_t dim = 0; dim <= last; ++dim) {
    Interval start = facts.rangeOf(global.origin[dim]);
    if (!llvm::isInt<32>(start.lo) || !llvm::isInt<32>(start.hi) ||
        type.getDimSize(dim) > llvm::maxIntN(32))
      return "a coordinate may need more than 32 bits";
  }
  if (auto view = global.buffer.getDefiningOp<ViewOp>())
    if (!view.getDynamicSizes().empty() && view->getParentOfType<KernelOp>())
      return "the sizes of " + nameOf(global.buffer) + " are computed on the device";
  if (tmaBox(shared).empty() || !startsOnBox(shared, facts))
    return "the tile of " + nameOf(shared.buffer) + " cannot be cut into aligned boxes";
  return "";
}

std::string fourRowsRefusal(Value matrix, Value four, Value column, IntegerFacts &facts) {
  int64_t width = 16 / elementBytes(matrix), columns = shapedTypeOf(four).getDimSize(1);
  if (!isa<BlockArgument>(matrix) || llvm::is_contained(shapedTypeOf(matrix).getShape(), 0))
    return nameOf(matrix) + " is empty, or is no argument of the function";
  if (!facts.isAlignedRun(matrix, {1, facts.multipleOf(column)}, width))
    return "the rows of " + nameOf(matrix) + " are not known to be 16-byte aligned at that column";
  if (columns % width != 0 || columns > 256)
    return "the rows of " + nameOf(four) +
           " are not a multiple of 16 bytes, in at most 256 elements";
  return "";
}

static std::string landingRefusal(const Transfer &transfer, IntegerFacts &facts, const Chip &chip) {
  StoreOp store = transfer.store;
  if (transfer.op->hasAttr("layout"))
    return "its layout says which thread copies what";
  int64_t last = shapedTypeOf(transfer.source).getRank() - 1;
  if (transfer.vector * elementBytes(transfer.source) != chip.vectorBytes ||
      (transfer.masked && facts.sizeMultiple(transfer.source, last) < transfer.vector))
    return "its runs of 16 bytes are not known to be whole, contiguous and aligned";
  if (!hasShortOffsets(transfer.source))
    return nameOf(transfer.source) + " may span 2 GiB or more";
  bool fillsInOrder =
      overwrites(transfer.op, transfer.dest) &&
      (store ? llvm::equal(store.getIndices(), cast<ParallelOp>(transfer.op).getIndices())
             : transfer.destWindow->shape.size() == 2);
  if (!fillsInOrder || !contiguousLanding(transfer.dest, threadsOf(transfer.op).size(), chip))
    return "the waves cannot fill all of " + nameOf(transfer.dest) +
           " in equal pieces of 1024 bytes";
  return "";
}

std::string Transfer::refusal(Engine engine, IntegerFacts &facts, const Chip &chip) const {
  if (engine == Engine::Threads)
    return "";
  bool isLoad = goes(Space::Global, Space::Shared);
  bool isTmaStore = engine == Engine::Tma && goes(Space::Shared, Space::Global);
  if (!isLoad && !isTmaStore)
    return ("it does not go from " + spaceName(spaceOf(source)) + " to " +
            spaceName(spaceOf(dest)) + " memory")
        .str();
  if (converts)
    return "the copy converts its elements";
  if (!fillsWithZero)
    return "it fills only with zero";
  if (engine == Engine::Tma)
    return tmaRefusal(*this, facts, chip);
  if (!chip.hasAsyncCopy())
    return (chip.name + " has none" + (chip.landsContiguously() ? " that is 16 bytes wide" : ""))
        .str();
  if (vector * elementBytes(source) < 4)
    return "no run of 4 bytes is known to be contiguous and aligned";
  // Unless its author gave it, a loop has a layout this early only because it has read a fragment.
  auto isOnChip = [&](Value root) {
    return spaceOf(root) == Space::Fragment || root == rootOf(dest);
  };
  if (load && ((op->hasAttr("layout") && !op->hasAttr("pin")) ||
               llvm::any_of(Effects::of(op).reads, isOnChip)))
    return "its indices come from a fragment or from the tile itself";
  return chip.landsContiguously() ? landingRefusal(*this, facts, chip) : "";
}

} // namespace mlir::tile
