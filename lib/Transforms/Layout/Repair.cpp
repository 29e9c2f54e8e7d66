// Repairs the statements that need elements which their threads do not hold. If another layout of
// the fragment would serve a loop, the loop gets a copy in that layout:
//
//   parallel (i, j): g[i, j] = f[j, i]      convert_layout f to copy
//                                       =>  parallel (i, j): g[i, j] = copy[j, i]
//
// If none would, as with indices from data, the statement uses a copy in shared memory.

#include "tile/Analysis/Collisions.h"
#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Ownership.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Layout/FragmentCopies.h"
#include "tile/Transforms/Layout/Layouts.h"
#include "tile/Transforms/Normalize/Reductions.h"

namespace mlir::tile {

constexpr int64_t kNegligibleBytes = 4096;

static SmallVector<ElementAccess> accessesOf(Value buffer, Operation *statement) {
  return llvm::filter_to_vector(elementAccessesIn(statement),
                                [&](const ElementAccess &a) { return a.buffer == buffer; });
}

/// Where a statement only reads a large fragment, and along some dimensions at one constant index,
/// just that part is copied to shared memory.
static bool stagePartInShared(Operation *statement, Value fragment) {
  SmallVector<ElementAccess> reads = accessesOf(fragment, statement);
  if (totalBytes(fragment) <= kNegligibleBytes || Effects::of(statement).writes.contains(fragment))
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
  Value scratch = allocScratch(b, fragment, shape);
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

/// A small fragment is copied ahead of the serial loops that leave it unchanged.
static Operation *placeToCopy(Operation *statement, Value fragment) {
  while (totalBytes(fragment) <= kNegligibleBytes && isa<scf::ForOp>(statement->getParentOp()) &&
         !statement->getParentOp()->isAncestor(fragment.getDefiningOp()) &&
         !Effects::of(statement->getParentOp()).mayWrite(fragment))
    statement = statement->getParentOp();
  return statement;
}

/// Makes the statement use a copy of the fragment in shared memory. Returns that copy, or null if
/// only a part was copied.
static Value stageInShared(Operation *statement, Value fragment, FragmentCopies &copies) {
  remarkThroughSharedMemory(statement, fragment, "no-layout",
                            "no layout gives its elements to the threads that use them here");
  Operation *start = placeToCopy(statement, fragment);
  ScalarBuilder b(statement->getLoc(), start);
  Value scratch = copies.find(fragment, nullptr, start);
  if (!scratch && stagePartInShared(statement, fragment))
    return {};
  if (!scratch) {
    scratch = allocScratch(b, fragment, shapedTypeOf(fragment).getShape());
    if (!overwrites(statement, fragment))
      setLayout(buildCopyLoop(b, fragment, scratch), *layoutOf(fragment));
  }
  copies.add(fragment, scratch, start);
  b.setInsertionPointAfter(statement);
  if (Effects::of(statement).writes.contains(fragment))
    setLayout(buildCopyLoop(b, scratch, fragment), *layoutOf(fragment));
  fragment.replaceUsesWithIf(scratch,
                             [&](OpOperand &use) { return statement->isAncestor(use.getOwner()); });
  return scratch;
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
  SmallVector<ElementAccess> accesses = accessesOf(scratch, loop);
  if (llvm::all_of(accesses, canBeAtomicStore) &&
      Collisions::of(loop, accesses, Divergence(loop->getParentOfType<KernelOp>())).shareWrite)
    makeStoresAtomic(accesses);
}

namespace {
/// Accesses of a loop, and a layout of their fragment that serves them all.
struct Relayout {
  Layout layout;
  SmallVector<ElementAccess> accesses;
};
} // namespace

/// A copy in another layout is worth making if it is about as small as the fragment, and the loop
/// uses at least half of it. The loop's other reads stay with the fragment, unless it also writes.
static std::optional<Relayout> relayoutFor(ParallelOp loop, Value fragment) {
  constexpr int64_t kFewRegisters = 32;
  const Layout &own = loop.getLayoutAttr().getValue();
  SmallVector<ElementAccess> accesses = accessesOf(fragment, loop);
  auto *model = llvm::find_if(accesses, [](const ElementAccess &a) { return a.isWrite; });
  if (model == accesses.end()) {
    llvm::erase_if(accesses,
                   [&](const ElementAccess &a) { return isServedByRegisters(loop, own, a); });
    model = accesses.begin();
  }
  std::optional<Layout> layout = layoutWantedBy(loop, *model);
  if (!layout || layout->numRegisters() > std::max({kFewRegisters, own.numRegisters(),
                                                    layoutOf(fragment)->numRegisters()}))
    return std::nullopt;
  DenseSet<int64_t> used;
  for (const ElementAccess &access : accesses) {
    std::optional<SmallVector<int64_t>> registers = registersUsed(loop, own, access, *layout);
    if (!registers)
      return std::nullopt;
    used.insert_range(*registers);
  }
  used.erase(-1);
  if (2 * std::ssize(used) < layout->numRegisters())
    return std::nullopt;
  return Relayout{*layout, accesses};
}

static void convert(ParallelOp loop, Value fragment, const Relayout &relayout,
                    FragmentCopies &copies) {
  ScalarBuilder b(loop);
  bool isWritten = Effects::of(loop).writes.contains(fragment);
  Value copy = isWritten ? Value() : copies.find(fragment, &relayout.layout, loop);
  if (!copy) {
    copy = allocFragment(b, fragment, getElementTypeOrSelf(fragment), bareNameOf(fragment));
    setLayout(copy, relayout.layout);
    if (!overwrites(loop, fragment))
      ConvertLayoutOp::create(b, fragment, copy);
  }
  b.setInsertionPointAfter(loop);
  if (isWritten)
    ConvertLayoutOp::create(b, copy, fragment);
  else
    copies.add(fragment, copy, loop);
  for (const ElementAccess &access : relayout.accesses)
    access.op->replaceUsesOfWith(fragment, copy);
}

static void repairLoop(ParallelOp loop, FragmentCopies &copies) {
  const Layout *layout = loop.getLayout() ? &loop.getLayoutAttr().getValue() : nullptr;
  SmallVector<std::pair<Value, Relayout>, 0> relayouts;
  // Moving a fragment to shared memory can make the loop update memory, which rules out more
  // fragments. So this repeats until nothing changes.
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
    changed = false;
    relayouts.clear();
    for (Value fragment : unserved) {
      bool isWritten = Effects::of(loop).writes.contains(fragment);
      if (layout && (!isWritten || !mustRunOnce)) {
        if (std::optional<Relayout> relayout = relayoutFor(loop, fragment)) {
          relayouts.emplace_back(fragment, *relayout);
          continue;
        }
      }
      Value scratch = stageInShared(loop, fragment, copies);
      if (isWritten)
        separateStores(loop, scratch);
      changed = true;
    }
  }
  for (const auto &[fragment, relayout] : relayouts)
    convert(loop, fragment, relayout, copies);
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
  ScalarBuilder b(reduce);
  Type element = getElementTypeOrSelf(dest);
  Value partial = allocFragment(b, shape, element, bareNameOf(dest));
  setLayout(partial, layout);
  reduce.getDestMutable().assign(partial);
  b.setInsertionPointAfter(reduce);
  if (shape[dim] == 1) {
    ConvertLayoutOp::create(b, partial, dest);
    return;
  }

  remarkAnalysis(reduce, "reduction-across-warps",
                 "reduction: {partials} partial results meet in shared memory",
                 {{"partials", shape[dim]}});
  Value scratch = allocShared(b, shape, element, bareNameOf(dest) + " (partial)");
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
/// threads reach it, and one copy in shared memory serves all of it.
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
  FragmentCopies copies;
  Divergence divergence(kernel);
  for (const ElementAccess &access : fragmentAccessesIn(kernel)) {
    // Each thread can use its own copy of a replicated fragment, unless the threads write different
    // elements: the copies would then differ.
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
    stageInShared(statement, access.buffer, copies);
  }
  return success();
}

LogicalResult repairFragmentUses(KernelOp kernel, const Chip &chip) {
  FragmentCopies copies;
  for (ParallelOp loop : collect<ParallelOp>(kernel))
    repairLoop(loop, copies);
  for (ReduceOp reduce : collect<ReduceOp>(kernel))
    splitReduction(reduce, chip);
  return repairScalarAccesses(kernel);
}

} // namespace mlir::tile
