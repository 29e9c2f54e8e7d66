// An on-chip buffer starts at zero. Only one that may be read before it is written needs a fill,
// and that goes as late as it can, so that the buffer's lifetime and its threads stay the same.

#include "tile/Analysis/Explicit.h"
#include "tile/Analysis/Initialization.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/TensorMemory.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEINITIALIZE
#include "tile/Transforms/Passes.h.inc"

static void clearPrivate(ScalarBuilder &b, Value buffer, Value zero, SmallVector<Value> indices) {
  // An array can stay in registers only if all its indices are constants.
  constexpr int64_t kMostRegisters = 256;
  ShapedType type = shapedTypeOf(buffer);
  if (std::ssize(indices) == type.getRank()) {
    StoreOp::create(b, zero, buffer, indices);
    return;
  }
  int64_t size = type.getDimSize(indices.size());
  auto clearAt = [&](Value index) {
    indices.push_back(index);
    clearPrivate(b, buffer, zero, indices);
    indices.pop_back();
  };
  if (type.getNumElements() > kMostRegisters)
    return b.loop(b.i32(0), b.i32(size), b.i32(1), clearAt);
  for (int64_t index = 0; index < size; ++index)
    clearAt(b.i32(index));
}

/// Only copies by whole warpgroups reach tensor memory, a matrix at a time.
static void clearTensorMemory(ScalarBuilder &b, AllocOp buffer, Value zero) {
  ArrayRef<int64_t> shape = shapedTypeOf(buffer).getShape(), matrix = shape.take_back(2);
  Type element = getElementTypeOrSelf(buffer);
  int64_t rank = std::ssize(shape), threads = threadsOf(buffer).size();
  auto clearMatrix = [&](Value zeros, Value number) {
    SmallVector<Value> origin(rank, b.i32(0));
    for (int64_t dim = rank - 3; dim >= 0; number = b.div(number, shape[dim--]))
      origin[dim] = b.rem(number, shape[dim]);
    CopyOp::create(b, zeros,
                   SliceOp::create(b, RegionType::get(b.getContext(), matrix, element), buffer,
                                   origin, ArrayRef{rank - 2, rank - 1}, DenseI64ArrayAttr(),
                                   ValueRange()));
  };
  if (threads < kTmemLanes)
    return;
  b.when(threads % kTmemLanes == 0 ? Value() : b.less(ThreadIdOp::create(b), kTmemLanes), [&] {
    Value zeros = allocFragment(b, matrix, element, "zeros");
    FillOp::create(b, zeros, zero);
    b.loop(b.i32(0), b.i32(ShapedType::getNumElements(shape.drop_back(2))), b.i32(1),
           [&](Value number) { clearMatrix(zeros, number); });
  });
}

static void clear(ScalarBuilder &b, AllocOp buffer) {
  b.setLoc(buffer.getLoc());
  Value zero = b.zero(getValueType(buffer.getType()));
  if (spaceOf(buffer) == Space::Local)
    clearPrivate(b, buffer, zero, {});
  else if (isInTensorMemory(buffer))
    clearTensorMemory(b, buffer, zero);
  else
    FillOp::create(b, buffer, zero);
}

/// Whether the threads that enter `region` can carry out a tile operation together.
static bool admitsTileOperations(Region &region, const Divergence &divergence) {
  auto isTileOperation = [](Operation *op) { return isCollective(op) && !isa<BarrierOp>(op); };
  return !isa<ParallelOp>(region.getParentOp()) &&
         (!divergence.splitsThreads(region.getParentOp()) ||
          llvm::any_of(region.getOps(),
                       [&](Operation &op) { return containsOp(&op, isTileOperation); }));
}

/// Hoists the allocation out of each region that cannot hold its fill. A manually scheduled loop is
/// one, since its lists have an entry for each statement.
static void hoist(AllocOp buffer, const Divergence &divergence) {
  for (Region *region = buffer->getParentRegion(); !isa<KernelOp>(region->getParentOp());
       region = region->getParentRegion())
    if ((region == buffer->getParentRegion() && region->getParentOp()->hasAttr(kStageListAttr)) ||
        (spaceOf(buffer) != Space::Local && !admitsTileOperations(*region, divergence)))
      buffer->moveBefore(region->getParentOp());
}

static void clearBeforeFirstUse(Block &block, AllocOp buffer, const Initialization &analysis) {
  const Divergence &divergence = analysis.divergence;
  SmallVector<Operation *> uses = accessorsOf(buffer, analysis.opaqueOps);
  SetVector<Operation *> statements;
  for (Operation *use : uses)
    if (Operation *statement = block.findAncestorOpInBlock(*use))
      statements.insert(statement);
  if (statements.empty())
    return;
  Operation *first = *llvm::min_element(
      statements, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  // The two sides of a test on the thread share a shared buffer, but have registers of their own.
  auto canHoldFill = [&](Region &side) {
    auto isInside = [&](Operation *use) { return side.isAncestor(use->getParentRegion()); };
    return llvm::none_of(uses, isInside) ||
           (spaceOf(buffer) == Space::Shared
                ? !divergence.splitsThreads(first)
                : spaceOf(buffer) == Space::Local || admitsTileOperations(side, divergence));
  };
  if (statements.size() > 1 || !isa<scf::IfOp>(first) ||
      !llvm::all_of(first->getRegions(), canHoldFill)) {
    ScalarBuilder b(first);
    return clear(b, buffer);
  }
  for (Region &side : first->getRegions())
    for (Block &inner : side)
      clearBeforeFirstUse(inner, buffer, analysis);
}

/// Any thread, and any block of the cluster, may write such a buffer as soon as it starts.
static void clearAtStart(KernelOp kernel, AllocOp buffer) {
  buffer->moveBefore(kernel.getBody(), kernel.getBody()->begin());
  ScalarBuilder b(buffer);
  b.setInsertionPointAfter(buffer);
  clear(b, buffer);
  if (llvm::none_of(accessorsOf(buffer), reachesPeer))
    return;
  FenceOp::create(b);
  ClusterArriveOp::create(b);
  ClusterWaitOp::create(b);
}

static void clearUnwritten(KernelOp kernel) {
  Initialization analysis(kernel);
  SmallVector<AllocOp> unwritten;
  for (AllocOp buffer : collect<AllocOp>(kernel)) {
    Operation *read = analysis.firstUnwrittenRead(buffer);
    if (!read)
      continue;
    remarkMissed(read, "cleared-first",
                 "{buffer} is cleared first, as this may read what nothing has written",
                 {{"buffer", buffer.getResult()}});
    unwritten.push_back(buffer);
  }
  for (AllocOp buffer : unwritten) {
    if (analysis.isOrderedByAuthor(buffer)) {
      clearAtStart(kernel, buffer);
    } else {
      hoist(buffer, analysis.divergence);
      clearBeforeFirstUse(*buffer->getBlock(), buffer, analysis);
    }
  }
}

namespace {
struct Initialize : impl::TileInitializeBase<Initialize> {
  void runOnOperation() override {
    llvm::for_each(collect<KernelOp>(getOperation()), clearUnwritten);
  }
};
} // namespace

} // namespace mlir::tile
