#include "tile/Transforms/Layout/Pins.h"

#include "tile/Analysis/LayoutObservers.h"
#include "tile/Analysis/Ownership.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Resources.h"
#include "tile/Analysis/SharedLayouts.h"
#include "tile/Analysis/Transfer.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Layout/Layouts.h"

namespace mlir::tile {

namespace {
/// A layout, or why there is none.
struct Fit {
  std::optional<Layout> layout;
  std::string problem;
};
} // namespace

static PinAttr pinOf(Operation *op) { return op->getAttrOfType<PinAttr>("pin"); }

static std::string nameInText(Operation *op) {
  return isa<AllocOp>(op) ? nameOf(op->getResult(0)) : isa<CopyOp>(op) ? "this copy" : "this loop";
}

static std::string lineOf(Location location) {
  auto place = location->findInstanceOf<FileLineColLoc>();
  return place ? "line " + std::to_string(place.getLine()) : "an unknown line";
}

/// Gives up the layout of `op`, which is an error if `observer` names code that may depend on it.
static LogicalResult dropPin(Operation *op, StringRef problem, Observer observer) {
  PinAttr pin = pinOf(op);
  if (observer)
    return emitError(pin.getAt() ? Location(pin.getAt()) : op->getLoc())
           << "the layout of " << nameInText(op) << " cannot be honoured, as " << problem
           << "; it cannot be ignored either, since " << lineOf(*observer)
           << " may depend on it. Give another layout, or none";
  auto alloc = dyn_cast<AllocOp>(op);
  remarkMissed(op, "layout-ignored",
               "the given layout[ of {buffer}] is ignored, as {reason}; no result depends on it",
               {alloc ? RemarkField{"buffer", Value(alloc)} : RemarkField{"buffer", StringRef()},
                {"reason", problem}});
  op->removeAttr("pin");
  return success();
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

/// An op whose instruction or engine the author chose has no fallback. Says why such an op cannot
/// use the layout that `buffer` now has, or gives the empty string.
static std::string explicitUseRefusal(Value buffer, const Chip &chip) {
  for (Operation *use : accessorsOf(buffer)) {
    IntegerFacts facts;
    auto gemm = dyn_cast<GemmOp>(use);
    if (gemm && (gemm.getIsAsync() || gemm.isOnTensorMemory()) && !swizzleOf(buffer))
      return "the gemm at " + lineOf(use->getLoc()) + " reads only the hardware's swizzles";
    if (isa<ScaleCopyOp, TmaGatherOp, TmaScatterOp>(use) && !isRowMajor(buffer))
      return "the copy at " + lineOf(use->getLoc()) + " needs row-major order";
    Operation *statement = isa<ParallelOp>(use->getParentOp()) ? use->getParentOp() : use;
    if (std::optional<Transfer> transfer = Transfer::of(statement, facts, chip);
        transfer && transfer->requested &&
        !transfer->refusal(*transfer->requested, facts, chip).empty())
      return "the copy at " + lineOf(use->getLoc()) + " could not use the engine that it asks for";
  }
  return "";
}

static int64_t widestElementOf(Value buffer) {
  int64_t widest = elementBytes(buffer);
  for (Operation *user : buffer.getUsers())
    if (auto view = dyn_cast<ViewOp>(user))
      widest = std::max(widest, widestElementOf(view));
  return widest;
}

static LogicalResult pinBuffer(AllocOp alloc, const Chip &chip) {
  PinAttr pin = alloc.getPinAttr();
  auto space = dyn_cast_if_present<SharedAttr>(pin.getLayout());
  if (!space || spaceOf(alloc) != Space::Shared) {
    auto keepsRunsOf = [&](int64_t bytes) { return bytes <= pin.getRun(); };
    return dropPin(alloc, pin.getProblem() ? pin.getProblem() : StringRef("it is for other memory"),
                   observerOfAddresses(alloc, keepsRunsOf));
  }
  auto type = cast<MemRefType>(alloc.getType());
  if (space.getSwizzle() > widestSwizzle(type.getShape(), type.getElementType()))
    return alloc.emitOpError("needs whole atoms of eight rows for the swizzle of its pin");
  SharedLayout layout = sharedLayoutOf(space, type);
  std::string problem;
  if (layout.spanBytes() > chip.sharedBytes || totalBytes(alloc) > chip.sharedBytes) {
    problem = llvm::formatv("it spans {0} bytes, more than {1} has", layout.spanBytes(), chip.name);
  } else if (!layout.places(totalBytes(alloc))) {
    return alloc.emitOpError("has a pin that does not give every byte a place of its own");
  } else if (!layout.keepsRunsOf(widestElementOf(alloc))) {
    problem = "it parts the bytes of an element of a view";
  } else {
    setSharedSpace(alloc, sharedSpaceFor(layout, type));
    problem = explicitUseRefusal(alloc, chip);
  }
  if (problem.empty())
    return success();
  setSharedSpace(alloc, cast<SharedAttr>(type.getMemorySpace()));
  auto keepsRunsOf = [&](int64_t bytes) { return layout.keepsRunsOf(bytes); };
  return dropPin(alloc, problem, observerOfAddresses(alloc, keepsRunsOf));
}

LogicalResult pinMemory(KernelOp kernel, const Chip &chip) {
  for (AllocOp alloc : collect<AllocOp>(kernel))
    if (alloc.getPin() && spaceOf(alloc) != Space::Fragment && failed(pinBuffer(alloc, chip)))
      return failure();
  return success();
}

//===----------------------------------------------------------------------===//
// Threads
//===----------------------------------------------------------------------===//

/// Extends a layout for fewer threads to `threads`. The added threads hold only padding.
static Fit spreadOver(const Layout &layout, ArrayRef<int64_t> shape, int64_t threads) {
  int64_t own = layout.numThreads();
  if (own == threads)
    return {layout};
  auto digits = llvm::to_vector(layout.threads());
  if (own < threads && threads % own == 0 && !shape.empty()) {
    int64_t dim = (llvm::find_if(shape, [](int64_t n) { return n != 1; }) - shape.begin()) %
                  std::ssize(shape);
    digits.push_back({dim, threads / own, layout.paddedExtent(dim)});
  } else if (own < threads && !digits.empty() && !digits.back().isCopies()) {
    digits.back().radix = threads / (own / digits.back().radix);
  }
  if (Layout spread(layout.registers(), digits);
      spread.numThreads() == threads && spread.covers(shape))
    return {spread};
  return {std::nullopt, llvm::formatv("it is for {0} threads, and {1} run here", own, threads)};
}

/// Carries a layout over to a tile whose rows hold the same bits in elements of another width, as
/// they do once vectors and sub-byte types have been lowered.
static std::optional<Layout> withRowsOf(const Layout &layout, ArrayRef<int64_t> from,
                                        ArrayRef<int64_t> to) {
  if (from.empty() || from.size() != to.size() || from.drop_back() != to.drop_back())
    return std::nullopt;
  int64_t last = std::ssize(from) - 1, units = std::min(from.back(), to.back());
  if (units < 1 || from.back() % units != 0 || to.back() % units != 0)
    return std::nullopt;
  SmallVector<Link> links{{{last, units, from.back() / units}, {last, units, to.back() / units}}};
  for (auto [dim, extent] : llvm::enumerate(from.drop_back())) {
    Digit whole{static_cast<int64_t>(dim), extent, 1};
    links.push_back({whole, whole});
  }
  std::optional<Layout> carried = layout.carry(links, from, to);
  return carried && carried->numCopies() == layout.numCopies() ? carried : std::nullopt;
}

static bool isFlat(PinAttr pin, ArrayRef<int64_t> shape) {
  return pin.getShape() && pin.getShape().size() == 1 && shape.size() > 1 &&
         ShapedType::isStaticShape(shape) && pin.getShape()[0] == ShapedType::getNumElements(shape);
}

/// Adapts the author's layout to the shape and the threads that the op has by now. A tile's shape
/// can have changed only by rescaling its rows. A loop's changes when it is split, and then the
/// layout no longer applies.
static Fit fitPin(PinAttr pin, ArrayRef<int64_t> shape, int64_t threads, bool isTile) {
  auto given = dyn_cast_if_present<LayoutAttr>(pin.getLayout());
  if (!given)
    return {std::nullopt, pin.getProblem() ? pin.getProblem().str() : "it names no threads"};
  ArrayRef<int64_t> own = pin.getShape() ? pin.getShape().asArrayRef() : shape;
  if (!given.getValue().covers(own))
    return {std::nullopt, "it does not give every element one place"};
  bool isSame =
      own.size() == shape.size() && llvm::all_of_zip(own, shape, [](int64_t a, int64_t b) {
        return a == b || ShapedType::isDynamic(b);
      });
  std::optional<Layout> layout = isSame   ? given.getValue()
                                 : isTile ? withRowsOf(given.getValue(), own, shape)
                                          : std::nullopt;
  if (!layout)
    return {std::nullopt, "the compiler has had to give it another shape"};
  return spreadOver(*layout, shape, threads);
}

/// Makes the loop count its iterations in row-major order.
static ParallelOp flatten(ParallelOp loop) {
  ScalarBuilder b(loop);
  ParallelOp flat = b.parallel(ShapedType::getNumElements(loop.getExtents()), [&](ValueRange at) {
    SmallVector<Value> indices(loop.getIndices());
    Value rest = at.front();
    for (auto [index, extent] : llvm::reverse(llvm::zip(indices, loop.getExtents()))) {
      index = b.createOrFold<ModOp>(rest, b.i32(extent));
      rest = b.createOrFold<arith::FloorDivSIOp>(rest, b.i32(extent));
    }
    IRRewriter(b).inlineBlockBefore(loop.getBody(), b.getInsertionBlock(), b.getInsertionPoint(),
                                    indices);
  });
  copyHints(loop, flat);
  loop.erase();
  return flat;
}

static ArrayRef<int64_t> extentsOf(Operation *statement) {
  auto loop = dyn_cast<ParallelOp>(statement);
  return loop ? loop.getExtents() : shapedTypeOf(statement->getOperand(0)).getShape();
}

/// Why the loop, which has its layout, cannot be emitted. Or the empty string.
static std::string loopRefusal(ParallelOp loop, const Chip &chip) {
  if (!fragmentAccessesIn(loop).empty() &&
      loop.getLayoutAttr().getValue().numRegisters() > kMostUnrolledIterations)
    return "it gives each thread too many iterations to unroll";
  IntegerFacts facts;
  std::optional<Transfer> transfer = Transfer::of(loop, facts, chip);
  return transfer && transfer->requested ? transfer->refusal(*transfer->requested, facts, chip)
                                         : "";
}

static LogicalResult pinLoop(Operation *statement, Observer observer, const Chip &chip) {
  PinAttr pin = pinOf(statement);
  auto copy = dyn_cast<CopyOp>(statement);
  if (copy && (!isCopy(copy) || llvm::any_of(copy->getOperands(), isInTensorMemory)))
    return dropPin(copy, "the threads do not make this copy element by element", observer);
  // A one-dimensional layout needs a flattened loop, whose indices the later passes follow less
  // well. So it is honoured only if a result may depend on it.
  bool flattens = isFlat(pin, extentsOf(statement));
  if (flattens && !observer)
    return dropPin(statement, "its threads run on from one row into the next", observer);
  Fit fit = fitPin(pin, flattens ? pin.getShape().asArrayRef() : extentsOf(statement),
                   threadsOf(statement).size(), copy != nullptr);
  if (!fit.layout)
    return dropPin(statement, fit.problem, observer);

  Operation *trial = OpBuilder(statement).clone(*statement);
  ParallelOp loop = copy ? expandCopy(trial) : cast<ParallelOp>(trial);
  loop = flattens ? flatten(loop) : loop;
  setLayout(loop, *fit.layout);
  if (std::string problem = loopRefusal(loop, chip); !problem.empty()) {
    loop.erase();
    return dropPin(statement, problem, observer);
  }
  if (copy && copy.getIsAsync()) {
    remarkAnalysis(copy, "async-copy-by-layout",
                   "copy {source} to {dest}: asynchronous, by the threads that its layout names",
                   {{"source", copy->getOperand(0)}, {"dest", copy->getOperand(1)}});
    loadAsynchronously(loop);
  }
  eraseWithViews(statement);
  return success();
}

/// The layout that `coalesced_width` stands for when a result may depend on it: each thread in turn
/// takes that many consecutive iterations, in row-major order.
static PinAttr coalescedPin(Operation *statement, int64_t width, const Chip &chip) {
  ArrayRef<int64_t> extents = extentsOf(statement);
  Effects effects = Effects::of(statement);
  width = std::gcd(static_cast<int64_t>(llvm::bit_floor<uint64_t>(width)), extents.back());
  for (Value root : llvm::concat<const Value>(effects.reads, effects.writes)) {
    if (spaceOf(root) == Space::Fragment)
      return {};
    if (spaceOf(root) != Space::Local)
      width = std::min(width, chip.vectorBytes / elementBytes(root));
  }
  int64_t count = ShapedType::getNumElements(extents), threads = threadsOf(statement).size();
  int64_t round = width * threads;
  Layout layout({{0, width, 1}, {0, llvm::divideCeilSigned(count, round), round}},
                Digit{0, threads, width});
  MLIRContext *context = statement->getContext();
  return PinAttr::get(context, LayoutAttr::get(context, layout),
                      DenseI64ArrayAttr::get(context, count), {}, 0, {});
}

/// The `coalesced_width` of a loop or an asynchronous copy. Any other copy may go to TMA, so the
/// width says nothing about its threads.
static IntegerAttr coalescedWidthOf(Operation *statement) {
  ArrayRef<int64_t> extents = extentsOf(statement);
  bool isOfThreads = isa<ParallelOp>(statement) || isLeftInFlight(statement);
  return isOfThreads && !extents.empty() && ShapedType::isStaticShape(extents) &&
                 llvm::isInt<31>(ShapedType::getNumElements(extents))
             ? statement->getAttrOfType<IntegerAttr>("max_vector")
             : IntegerAttr();
}

LogicalResult pinLoops(KernelOp kernel, const Chip &chip) {
  SmallVector<Operation *> statements = collectAny<ParallelOp, CopyOp>(kernel);
  llvm::erase_if(statements, [](Operation *op) { return !pinOf(op) && !coalescedWidthOf(op); });
  if (statements.empty())
    return success();
  // Pinning replaces statements, which invalidates the analysis. So query it for all of them first.
  ThreadObservers analysis(kernel);
  auto observers =
      llvm::map_to_vector(statements, [&](Operation *op) { return analysis.ofStatement(op); });
  for (auto [statement, observer] : llvm::zip(statements, observers)) {
    if (!pinOf(statement) && observer)
      if (PinAttr pin = coalescedPin(statement, coalescedWidthOf(statement).getInt(), chip))
        statement->setAttr("pin", pin);
    if (pinOf(statement) && failed(pinLoop(statement, observer, chip)))
      return failure();
  }
  return success();
}

static Fit fitFragment(AllocOp alloc, const Chip &chip) {
  SmallVector<Operation *> uses = accessorsOf(alloc);
  Operation *user = uses.empty() ? alloc : uses.front();
  Fit fit = fitPin(alloc.getPinAttr(), alloc.getType().getShape(), threadsOf(user).size(), true);
  int64_t registers = fit.layout ? fit.layout->numRegisters() * elementBytes(alloc) / 4 : 0;
  if (registers >= registerBudgetAt(user, chip))
    return {std::nullopt, llvm::formatv("it takes {0} registers in each thread", registers)};
  return fit;
}

std::optional<Layout> pinnedLayoutOf(Value fragment, const Chip &chip) {
  auto alloc = fragment.getDefiningOp<AllocOp>();
  return alloc && alloc.getPin() ? fitFragment(alloc, chip).layout : std::nullopt;
}

LogicalResult unpinFragment(AllocOp fragment, StringRef problem) {
  ThreadObservers observers(fragment->getParentOfType<KernelOp>());
  return dropPin(fragment, problem, observers.ofFragment(fragment));
}

/// Makes the threads that would repeat the iterations of others stay idle.
static Layout withoutCopies(const Layout &layout) {
  auto threads = llvm::to_vector(layout.threads());
  int64_t reach = layout.paddedExtent(0);
  for (Digit &digit : threads) {
    if (digit.isCopies()) {
      digit = {0, digit.radix, reach};
      reach *= digit.radix;
    }
  }
  return {layout.registers(), threads};
}

/// The layout with which each iteration runs in the threads that hold the element it accesses.
static std::optional<Layout> layoutFollowing(ParallelOp loop, const ElementAccess &access) {
  const Layout &held = *layoutOf(access.buffer);
  std::optional<Layout> layout;
  if (std::optional<Coordinates> projection = describeAccess(loop, access).projection()) {
    Layout swept = held.project(*projection);
    auto registers = llvm::to_vector(swept.registers());
    for (auto [dim, extent] : llvm::enumerate(loop.getExtents()))
      if (!llvm::is_contained(*projection, static_cast<int64_t>(dim)))
        registers.insert(registers.begin(), {static_cast<int64_t>(dim), extent, 1});
    layout = Layout(registers, swept.threads());
  } else if (std::optional<SmallVector<Link>> links = describeAccess(loop, access).links()) {
    for (Link &link : *links)
      std::swap(link.from, link.to);
    layout = held.carry(*links, shapedTypeOf(access.buffer).getShape(), loop.getExtents());
  }
  // A loop over part of the fragment has no work for the threads that hold the rest.
  if (layout && held.numCopies() == 1 && !loop.getExtents().empty())
    layout = withoutCopies(*layout);
  bool serves = layout && layout->numRegisters() <= kMostUnrolledIterations &&
                registersUsed(loop, *layout, access, held);
  return serves ? layout : std::nullopt;
}

/// The solver may run a loop in other threads than those that hold its fragments, and move the
/// values. If a result may depend on which thread runs an iteration, the loop must instead follow
/// the author's layout, whatever that costs.
static LogicalResult followPins(ParallelOp loop, const ThreadObservers &observers) {
  SmallVector<ElementAccess> accesses = fragmentAccessesIn(loop);
  llvm::erase_if(accesses, [](const ElementAccess &access) {
    const Layout *held = layoutOf(access.buffer);
    return !pinOf(access.buffer.getDefiningOp()) ||
           (!access.isWrite && held->numCopies() == held->numThreads());
  });
  Observer observer =
      loop.getLayout() || accesses.empty() ? std::nullopt : observers.ofStatement(loop);
  if (!observer)
    return success();
  // Prefer a fragment that the loop writes, and then the largest.
  llvm::stable_sort(accesses, [](const ElementAccess &a, const ElementAccess &b) {
    return std::pair(a.isWrite, shapedTypeOf(a.buffer).getNumElements()) >
           std::pair(b.isWrite, shapedTypeOf(b.buffer).getNumElements());
  });
  for (const ElementAccess &access : accesses) {
    if (std::optional<Layout> layout = layoutFollowing(loop, access)) {
      setLayout(loop, *layout);
      return success();
    }
  }
  return dropPin(accesses.front().buffer.getDefiningOp(),
                 "the loop at " + lineOf(loop.getLoc()) +
                     " cannot run each iteration where its element is",
                 observer);
}

LogicalResult pinFragments(KernelOp kernel, const Chip &chip) {
  auto pinned = llvm::filter_to_vector(collect<AllocOp>(kernel), [](AllocOp alloc) {
    return alloc.getPin() && spaceOf(alloc) == Space::Fragment;
  });
  if (pinned.empty())
    return success();
  for (AllocOp alloc : pinned) {
    Fit fit = fitFragment(alloc, chip);
    const Layout *anchored = layoutOf(alloc);
    if (fit.layout && !anchored)
      setLayout(alloc, *fit.layout);
    else if (fit.layout && anchored->threads() != fit.layout->threads())
      fit.problem = "a gemm that is left in flight needs another";
    if (!fit.problem.empty() && failed(unpinFragment(alloc, fit.problem)))
      return failure();
  }
  ThreadObservers observers(kernel);
  for (ParallelOp loop : collect<ParallelOp>(kernel))
    if (failed(followPins(loop, observers)))
      return failure();
  return success();
}

} // namespace mlir::tile
