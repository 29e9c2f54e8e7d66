// Guards the accesses to on-chip memory that are not proved to be in range, as the emitters guard
// those to tensors. A kernel whose indices are all proved is left as it was.
//  1. An element's load gets a mask, and its store or atomic a branch.
//  2. A copy, fill or gemm keeps its form where its tiles lie inside, and elsewhere becomes a loop
//     of guarded elements:   if inside: copy  else: parallel { load if ..; if ..: store }
//  3. A barrier or an asynchronous operation cannot be left out, as others wait for it. An index of
//     one is asserted to be in range, and clamped for the threads that run on.

#include "tile/Analysis/LayoutObservers.h"
#include "tile/Analysis/Ranges.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Transfer.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Im2col.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEGUARDINDICES
#include "tile/Transforms/Passes.h.inc"

namespace {
/// An index that must be tested at run time.
struct Check {
  /// The index itself, or a slice whose origin along `dim` it is.
  OpOperand *operand;
  Value index;
  Interval allowed;
  /// What it is an index of, for messages.
  std::string what;
  std::optional<unsigned> dim = std::nullopt;
  /// Whether a tile that is not wholly inside may still be partly inside.
  bool mayStraddle = false;
};
using Plan = llvm::MapVector<Operation *, SmallVector<Check, 1>>;
} // namespace

/// Whether the index certainly reaches both ends of its range: it is a sum of multiples of
/// different indices of loops with constant bounds.
static bool sweepsItsRange(OpFoldResult index, DenseSet<Value> &seen) {
  if (getConstantIntValue(index))
    return true;
  auto value = cast<Value>(index);
  if (scf::ForOp loop = loopCountedBy(value))
    return getConstantIntValue(loop.getLowerBound()) && getConstantIntValue(loop.getUpperBound()) &&
           isOneInteger(loop.getStep()) && seen.insert(value).second;
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto loop = dyn_cast<ParallelOp>(argument.getOwner()->getParentOp());
    return loop && loop.hasStaticExtents() && seen.insert(value).second;
  }
  Operation *op = value.getDefiningOp();
  return isa<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op) &&
         sweepsItsRange(op->getOperand(0), seen) && sweepsItsRange(op->getOperand(1), seen);
}

static LogicalResult checkIndex(Operation *op, Value buffer, int64_t dim, OpFoldResult index,
                                Interval reach) {
  DenseSet<Value> seen;
  int64_t size = shapedTypeOf(buffer).getDimSize(dim);
  if (spaceOf(buffer) == Space::Global || (reach.lo >= 0 && reach.hi < size) ||
      op->getParentOfType<scf::IfOp>() || !sweepsItsRange(index, seen))
    return success();
  return emitError(op->getLoc()) << "index " << (reach.lo < 0 ? reach.lo : reach.hi)
                                 << " is outside dimension " << dim << " of " << nameOf(buffer)
                                 << ", which has " << size
                                 << " elements; enlarge the buffer or guard the access";
}

static LogicalResult refuseCertainFaults(KernelOp kernel) {
  IntegerFacts facts;
  for (const ElementAccess &access : elementAccessesIn(kernel)) {
    if (auto load = dyn_cast<LoadOp>(access.op); load && load.getMask())
      continue;
    for (auto [dim, index] : llvm::enumerate(access.indices))
      if (failed(checkIndex(access.op, access.buffer, dim, index, facts.rangeOf(index))))
        return failure();
  }
  for (SliceOp slice : collect<SliceOp>(kernel)) {
    Window window = Window::of(slice);
    for (auto [dim, start] : llvm::enumerate(window.origin))
      if (window.limits.empty() &&
          failed(checkIndex(slice, window.buffer, dim, start, facts.reachOf(window, dim))))
        return failure();
  }
  return success();
}

static void planSlice(OpOperand &operand, Ranges &ranges, IntegerFacts &facts, Plan &plan) {
  auto slice = operand.get().getDefiningOp<SliceOp>();
  if (!slice || spaceOf(slice) == Space::Global)
    return;
  Operation *op = operand.getOwner();
  Window window = Window::of(slice);
  for (auto [dim, start, size] :
       llvm::enumerate(slice.getOrigin(), shapedTypeOf(window.buffer).getShape())) {
    size_t along = llvm::find(window.dims, dim) - window.dims.begin();
    int64_t extent = window.extentAlong(dim);
    int64_t step = extent > 1 ? std::clamp(window.steps[along], -size, size) : 1;
    int64_t span = (std::min(extent, size + 1) - 1) * step;
    Interval allowed{std::max<int64_t>(0, -span), size - 1 - std::max<int64_t>(0, span)};
    if (ShapedType::isDynamic(size) || ranges.isWithin(op, start, allowed))
      continue;
    if (extent > 1 && !window.limits.empty() &&
        ranges.isWithin(op, start, {0, size - (step < 0)})) {
      Interval end = ranges.at(op, start, window.limits[along], window.steps[along]);
      if (step > 0 ? end.hi < size + step : end.lo >= step)
        continue;
    }
    bool isAligned = step == 1 && size % extent == 0 && facts.multipleOf(start) % extent == 0;
    plan[op].push_back({&operand, start, allowed, nameOf(slice), dim, !isAligned});
  }
}

static void planIndex(OpOperand &index, int64_t size, const Twine &what, Ranges &ranges,
                      Plan &plan) {
  if (!ranges.isWithin(index.getOwner(), index.get(), {0, size - 1}))
    plan[index.getOwner()].push_back({&index, index.get(), {0, size - 1}, what.str()});
}

static Plan planOperations(KernelOp kernel) {
  Ranges ranges;
  IntegerFacts facts;
  Plan plan;
  kernel.walk([&](Operation *op) {
    for (OpOperand &operand : op->getOpOperands()) {
      planSlice(operand, ranges, facts, plan);
      if (auto barriers = operand.get().getDefiningOp<BarriersOp>())
        planIndex(op->getOpOperand(operand.getOperandNumber() + 1),
                  std::ssize(barriers.getCounts()), nameOf(barriers), ranges, plan);
    }
    if (auto arrive = dyn_cast<ArriveOp>(op); arrive && arrive.getRank())
      planIndex(arrive.getRankMutable()[0], kernel.getClusterSize(), "the cluster", ranges, plan);
    if (auto store = dyn_cast<PeerStoreOp>(op))
      planIndex(store.getRankMutable(), kernel.getClusterSize(), "the cluster", ranges, plan);
  });
  return plan;
}

static Plan planElements(KernelOp kernel) {
  Ranges ranges;
  Plan plan;
  for (const ElementAccess &access : elementAccessesIn(kernel)) {
    if (spaceOf(access.buffer) == Space::Global)
      continue;
    SmallVector<int64_t> shape(shapedTypeOf(access.buffer).getShape());
    if (auto copy = dyn_cast<AsyncLoadOp>(access.op); copy && copy.getWidth())
      shape.back() -= lengthInRowOf(copy) - 1;
    for (auto [dim, size] : llvm::enumerate(shape))
      if (ShapedType::isStatic(size))
        planIndex(access.indices.getBase()[dim], size, nameOf(access.buffer), ranges, plan);
  }
  return plan;
}

static Value passes(ScalarBuilder &b, const Check &check) {
  auto [lo, hi] = check.allowed;
  if (hi < lo)
    return b.constant(b.getBoolAttr(false));
  return b.compare(arith::CmpIPredicate::ule, b.add(check.index, -lo), b.number(hi - lo));
}

static Value passesAll(ScalarBuilder &b, ArrayRef<Check> checks) {
  return b.all(llvm::map_to_vector(checks, [&](const Check &check) { return passes(b, check); }));
}

static void guardElement(Operation *op, ArrayRef<Check> checks) {
  ScalarBuilder b(op);
  Value isInside = passesAll(b, checks);
  if (auto load = dyn_cast<LoadOp>(op))
    return load.getMaskMutable().assign(b.both(load.getMask(), isInside));
  if (op->getNumResults() == 0) {
    b.when(isInside, [&] { op->moveBefore(b.getInsertionBlock(), b.getInsertionPoint()); });
    return;
  }
  Value zero = b.zero(op->getResult(0).getType());
  auto made = [&] { return SmallVector<Value>(b.clone(*op)->getResults()); };
  op->replaceAllUsesWith(b.branch(isInside, made, [&] { return SmallVector<Value>{zero}; }));
  op->erase();
}

static bool hasElementwiseForm(Operation *op) {
  auto gemm = dyn_cast<GemmOp>(op);
  return (gemm ? !gemm.getIsAsync() : isCopy(op) || isa<FillOp, Im2colOp>(op)) &&
         llvm::none_of(op->getOperands(), isInTensorMemory);
}

/// Replaces `op` by what it does where a check fails.
static void expandOutside(Operation *op, bool mayStraddle) {
  auto gemm = dyn_cast<GemmOp>(op);
  if (gemm && mayStraddle) {
    expandGemm(gemm);
  } else if (gemm) {
    // A whole factor is zero, or the whole result is dropped.
    ScalarBuilder b(gemm);
    if (gemm.getClear())
      b.when(gemm.getClear(), [&] {
        expandFill(FillOp::create(b, gemm.getC(), b.zero(getValueType(gemm.getC().getType()))));
      });
    gemm.erase();
  } else if (auto fill = dyn_cast<FillOp>(op)) {
    expandFill(fill);
  } else if (auto gather = dyn_cast<Im2colOp>(op)) {
    expandIm2col(gather);
  } else {
    expandCopy(op).removeEngineAttr();
  }
}

static void guardTiles(Operation *op, ArrayRef<Check> checks) {
  bool mayStraddle = llvm::any_of(checks, [](const Check &check) { return check.mayStraddle; });
  ScalarBuilder b(op);
  Value isInside = passesAll(b, checks);
  if (matchPattern(isInside, m_Zero()))
    return expandOutside(op, mayStraddle);
  auto branch = scf::IfOp::create(b, isInside, /*withElseRegion=*/true);
  op->moveBefore(branch.thenYield());
  b.setInsertionPoint(branch.elseYield());
  expandOutside(b.clone(*op), mayStraddle);
}

static LogicalResult assertAndClamp(Operation *op, ArrayRef<Check> checks) {
  ScalarBuilder b(op);
  for (const Check &check : checks) {
    if (check.allowed.hi < check.allowed.lo)
      return emitError(op->getLoc())
             << "this tile is larger than " << check.what << "; enlarge the buffer";
    Value isInside = passes(b, check);
    AssertOp::create(b, isInside, "an index is outside " + check.what);
    Value clamped =
        b.select(isInside, check.index, b.integer(check.index.getType(), check.allowed.lo));
    if (check.dim) {
      auto slice = cast<SliceOp>(b.clone(*check.operand->get().getDefiningOp()));
      slice.getOriginMutable()[*check.dim].set(clamped);
      clamped = slice;
    }
    check.operand->set(clamped);
  }
  return success();
}

static void report(Operation *op, ArrayRef<Check> checks) {
  remarkMissed(op, "index-guarded",
               "an index of {indexed} is tested at run time, as it is not proved to be in range",
               {{"indexed", checks.front().what}});
}

static LogicalResult guard(KernelOp kernel, const Chip &) {
  if (failed(refuseCertainFaults(kernel)))
    return failure();
  if (hasOption(kernel, "disable_bounds_checks"))
    return success();
  for (auto &[op, checks] : planOperations(kernel)) {
    report(op, checks);
    if (hasElementwiseForm(op))
      guardTiles(op, checks);
    else if (failed(assertAndClamp(op, checks)))
      return failure();
  }
  for (auto &[op, checks] : planElements(kernel)) {
    report(op, checks);
    guardElement(op, checks);
  }
  return success();
}

namespace {
struct GuardIndices : impl::TileGuardIndicesBase<GuardIndices> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), guard)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
