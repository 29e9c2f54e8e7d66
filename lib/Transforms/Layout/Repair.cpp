// Where a statement needs elements that its threads do not hold, it uses a copy of the fragment in
// shared memory instead:
//
//   parallel (i, j): g[i, j] = f[j, i]      parallel (i, j): scratch[i, j] = f[i, j]
//                                       =>  parallel (i, j): g[i, j] = scratch[j, i]

#include "tile/Analysis/Collisions.h"
#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Ownership.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Layout/Layouts.h"
#include "tile/Transforms/Normalize/Reductions.h"

namespace mlir::tile {

/// Copies of fragments in shared memory, each with the statement that it was made for.
using Detours = DenseMap<Value, SmallVector<std::pair<Operation *, Value>>>;

/// A copy that an earlier statement of the same block left, and that is still up to date.
static Value currentCopy(Detours &detours, Operation *statement, Value fragment) {
  for (auto [earlier, scratch] : llvm::reverse(detours[fragment])) {
    if (earlier->getBlock() != statement->getBlock() || !earlier->isBeforeInBlock(statement))
      continue;
    bool isStale =
        llvm::any_of(llvm::make_range(earlier->getIterator(), statement->getIterator()),
                     [&](Operation &op) { return Effects::of(&op).writes.contains(fragment); });
    return isStale ? Value() : scratch;
  }
  return {};
}

/// Where a statement only reads a large fragment, and along some dimensions at one constant index,
/// just that part makes the detour.
static bool detourPart(Operation *statement, Value fragment) {
  constexpr int64_t kNegligible = 4096;
  auto reads = llvm::filter_to_vector(fragmentAccessesIn(statement),
                                      [&](const ElementAccess &a) { return a.buffer == fragment; });
  if (totalBytes(fragment) <= kNegligible || Effects::of(statement).writes.contains(fragment))
    return false;
  SmallVector<int64_t> shape(shapedTypeOf(fragment).getShape());
  SmallVector<std::pair<unsigned, int64_t>> fixed;
  for (auto [dim, extent] : llvm::enumerate(shape)) {
    auto indices = llvm::map_to_vector(
        reads, [&](const ElementAccess &read) { return getConstantIntValue(read.indices[dim]); });
    if (extent > 1 && indices.front() && llvm::all_equal(indices)) {
      fixed.emplace_back(dim, *indices.front());
      extent = 1;
    }
  }
  if (fixed.empty())
    return false;

  ScalarBuilder b(statement);
  Value scratch =
      allocShared(b, shape, getElementTypeOrSelf(fragment), bareNameOf(fragment) + " (in transit)");
  Value zero = b.i32(0);
  ParallelOp copy = b.parallel(shapedTypeOf(fragment).getShape(), [&](ValueRange position) {
    SmallVector<Value> indices(position);
    Value isRead, value = LoadOp::create(b, fragment, position);
    for (auto [dim, index] : fixed)
      isRead = b.both(isRead, b.equal(std::exchange(indices[dim], zero), index));
    b.when(isRead, [&] { StoreOp::create(b, value, scratch, indices); });
  });
  setLayout(copy, *layoutOf(fragment));
  for (const ElementAccess &read : reads) {
    auto load = cast<LoadOp>(read.op);
    load.getBufferMutable().assign(scratch);
    for (unsigned dim : llvm::make_first_range(fixed))
      load.getIndicesMutable()[dim].assign(zero);
  }
  return true;
}

static void detour(Operation *statement, Value fragment, Detours &detours) {
  remarkMissed(statement, "through-shared-memory",
               "{buffer} passes through shared memory, as the threads that use its elements here "
               "do not hold them",
               {{"buffer", fragment}});
  ScalarBuilder b(statement);
  ShapedType type = shapedTypeOf(fragment);
  Value scratch = currentCopy(detours, statement, fragment);
  if (!scratch && detourPart(statement, fragment))
    return;
  if (!scratch) {
    scratch = allocShared(b, type.getShape(), type.getElementType(),
                          bareNameOf(fragment) + " (in transit)");
    if (!overwrites(statement, fragment))
      setLayout(buildCopyLoop(b, fragment, scratch), *layoutOf(fragment));
  }
  detours[fragment].emplace_back(statement, scratch);
  b.setInsertionPointAfter(statement);
  if (Effects::of(statement).writes.contains(fragment))
    setLayout(buildCopyLoop(b, scratch, fragment), *layoutOf(fragment));
  fragment.replaceUsesWithIf(scratch,
                             [&](OpOperand &use) { return statement->isAncestor(use.getOwner()); });
}

/// Whether copies of an iteration would race: one writes memory that the others read.
static bool updatesMemory(ParallelOp loop) {
  Effects effects = Effects::of(loop);
  return llvm::any_of(effects.writes, [&](Value root) {
    return effects.mayRead(root) &&
           llvm::is_contained({Space::Global, Space::Shared}, spaceOf(root));
  });
}

/// Iterations that store to one element of a fragment would race in its copy.
static void separateStores(ParallelOp loop, Value scratch) {
  auto accesses = llvm::filter_to_vector(
      elementAccessesIn(loop), [&](const ElementAccess &a) { return a.buffer == scratch; });
  if (llvm::all_of(accesses, canBeAtomicStore) &&
      Collisions::of(loop, accesses, Divergence(loop->getParentOfType<KernelOp>())).shareWrite)
    makeStoresAtomic(accesses);
}

static void repairLoop(ParallelOp loop, Detours &detours) {
  const Layout *layout = loop.getLayout() ? &loop.getLayoutAttr().getValue() : nullptr;
  // A detour of a fragment that is read and written is such an update too, hence the repetition.
  for (bool changed = true; changed;) {
    bool mustRunOnce = layout && layout->numCopies() > 1 && updatesMemory(loop);
    SetVector<Value> unserved;
    for (const ElementAccess &access : fragmentAccessesIn(loop)) {
      bool served = layout ? isServedByRegisters(loop, *layout, access)
                           : !access.isWrite && isHeldByAll(*layoutOf(access.buffer)) &&
                                 !isTooLongToUnroll(loop);
      if (!served || (access.isWrite && mustRunOnce))
        unserved.insert(access.buffer);
    }
    for (Value fragment : unserved) {
      bool isWritten = Effects::of(loop).writes.contains(fragment);
      detour(loop, fragment, detours);
      if (isWritten)
        separateStores(loop, detours[fragment].back().second);
    }
    changed = !unserved.empty();
  }
}

/// Shuffles reduce within a warp. What is left meets in shared memory.
static void splitReduction(ReduceOp reduce, const Chip &chip) {
  Value dest = reduce.getDest();
  auto dim = static_cast<int64_t>(reduce.getDim());
  Layout layout = layoutOf(reduce.getSource())->reduced(dim, chip.warpSize);
  if (layout == *layoutOf(dest))
    return;
  SmallVector<int64_t> shape(shapedTypeOf(dest).getShape());
  shape[dim] = layout.paddedExtent(dim);
  remarkAnalysis(reduce, "reduction-across-warps",
                 "reduction: {partials} partial results meet in shared memory",
                 {{"partials", shape[dim]}});

  ScalarBuilder b(reduce);
  Type element = getElementTypeOrSelf(dest);
  Value scratch = allocShared(b, shape, element, bareNameOf(dest) + " (partial)");
  Value partial = allocFragment(b, scratch, element, bareNameOf(dest));
  setLayout(partial, layout);
  reduce.getDestMutable().assign(partial);
  b.setInsertionPointAfter(reduce);
  setLayout(buildCopyLoop(b, partial, scratch), layout);
  ParallelOp gather = b.parallel(shapedTypeOf(dest).getShape(), [&](ValueRange position) {
    SmallVector<Value> indices(position);
    Value total;
    for (int64_t part = 0; part < shape[dim]; ++part) {
      indices[dim] = b.i32(part);
      Value value = LoadOp::create(b, scratch, indices);
      total = total ? b.combine(reduce.getCombiner(), total, value) : value;
    }
    StoreOp::create(b, total, dest, position);
  });
  setLayout(gather, *layoutOf(dest));
}

/// The largest statement around an access in which only scalar code uses the fragment. All the
/// threads reach it, and one detour serves it whole.
static Operation *scalarStatementAround(const ElementAccess &access) {
  Operation *statement = access.op;
  for (Operation *parent = statement->getParentOp();
       !isa<KernelOp, RolesOp>(parent) && !parent->isAncestor(access.buffer.getDefiningOp()) &&
       !containsOp(parent, isCollective);
       parent = parent->getParentOp())
    statement = parent;
  return statement;
}

static LogicalResult repairScalarAccesses(KernelOp kernel) {
  Detours detours;
  Divergence divergence(kernel);
  for (const ElementAccess &access : fragmentAccessesIn(kernel)) {
    // Holders cannot all take a write to an element that each thread chooses for itself.
    if (access.op->getParentOfType<ParallelOp>() ||
        !llvm::is_contained(access.op->getOperands(), access.buffer) ||
        (isHeldByAll(*layoutOf(access.buffer)) &&
         !(access.isWrite && divergence.varies(access.indices))))
      continue;
    Operation *statement = scalarStatementAround(access);
    if (divergence.splitAround(statement))
      return emitError(access.op->getLoc())
             << "the elements of " << nameOf(access.buffer)
             << " are spread over threads that do not all come here; make it a shared tile, or "
                "T.alloc_local for an array of each thread's own";
    detour(statement, access.buffer, detours);
  }
  return success();
}

LogicalResult repairFragmentUses(KernelOp kernel, const Chip &chip) {
  Detours detours;
  for (ParallelOp loop : collect<ParallelOp>(kernel))
    repairLoop(loop, detours);
  for (ReduceOp reduce : collect<ReduceOp>(kernel))
    splitReduction(reduce, chip);
  return repairScalarAccesses(kernel);
}

} // namespace mlir::tile
