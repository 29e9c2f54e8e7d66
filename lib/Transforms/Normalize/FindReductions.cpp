// Gives a parallel loop whose iterations meet in one element the result that a serial loop has.
// For each buffer that the loop writes, the first of these that applies is done:
//  1. nothing, if its iterations provably keep apart;
//  2. if the loop only updates the buffer, with one combiner, the updates become tile.accumulate;
//  3. if different values certainly meet, and no test on the old value picks among them, it is an
//     error;
//  4. if the order of the iterations may matter, the dimensions along which they meet turn serial.
// What is left are stores that meet, of which one wins, and which in memory become atomic stores;
// and indices from data, which are the author's promise that they do not meet.

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Collisions.h"
#include "tile/Analysis/Updates.h"
#include "tile/Transforms/Normalize/Reductions.h"

#include "mlir/Analysis/SliceAnalysis.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEFINDREDUCTIONS
#include "tile/Transforms/Passes.h.inc"

static void accumulate(const Update &update) {
  StoreOp store = update.store;
  for (Value old : update.olds) {
    ScalarBuilder b(old.getDefiningOp());
    old.replaceAllUsesWith(exactIdentity(b, update.combiner, old.getType()));
    if (!old.getDefiningOp<LoadOp>())
      old.getDefiningOp()->erase();
  }
  llvm::for_each(update.loads, [](LoadOp load) { load.erase(); });
  ScalarBuilder b(store);
  Operation *narrowing = store.getValue().getDefiningOp();
  AccumulateOp::create(b, update.combiner, store.getBuffer(), store.getIndices(), update.result);
  bool narrows = store.getValue() != update.result;
  store.erase();
  if (narrows)
    narrowing->erase();
}

/// Whether the updates, all of one kind, are the only way in which the loop reaches their buffer.
static bool areOneReduction(ArrayRef<Update> updates, ParallelOp loop) {
  DenseSet<Operation *> parts;
  for (const Update &update : updates) {
    if (update.isObserved || update.combiner != updates.front().combiner)
      return false;
    parts.insert(update.store);
    for (LoadOp load : update.loads)
      parts.insert(load);
  }
  StoreOp first = updates.front().store;
  return !containsOp(loop, [&](Operation *op) {
    return op->getNumRegions() == 0 && !parts.contains(op) &&
           Effects::of(op).touches(first.getBuffer());
  });
}

/// Whether the loaded value feeds a comparison, as in `y[i] = x if x > y[i] else y[i]`. The order
/// of such iterations often makes no difference.
static bool feedsComparison(Operation *load) {
  SetVector<Operation *> users;
  getForwardSlice(load, &users);
  return load->getResult(0).getType().isInteger(1) ||
         llvm::any_of(users, llvm::IsaPred<arith::CmpIOp, arith::CmpFOp>);
}

bool canBeAtomicStore(const ElementAccess &access) {
  Type type = getElementTypeOrSelf(access.buffer);
  return access.isWrite && type.getIntOrFloatBitWidth() >= (isa<FloatType>(type) ? 16 : 8);
}

void makeStoresAtomic(ArrayRef<ElementAccess> stores) {
  for (const ElementAccess &access : stores) {
    auto store = cast<StoreOp>(access.op);
    OpBuilder b(store);
    AtomicOp::create(b, store.getLoc(), store.getValue().getType(), AtomicKind::Store,
                     store.getBuffer(), store.getIndices(), store.getValue());
    store.erase();
  }
}

static std::string describe(ArrayRef<std::optional<int64_t>> iteration) {
  auto indices = llvm::map_to_vector(
      iteration, [](std::optional<int64_t> index) { return index ? std::to_string(*index) : "_"; });
  return indices.size() == 1 ? indices.front() : "(" + llvm::join(indices, ", ") + ")";
}

static LogicalResult refuse(const Collision &collision) {
  std::string first = describe(collision.firstIteration),
              second = describe(collision.secondIteration), name = nameOf(collision.first.buffer);
  InFlightDiagnostic error = emitError(collision.second.op->getLoc());
  if (collision.second.isWrite)
    return error << "iterations " << first << " and " << second
                 << " of this parallel loop write different values to one element of " << name
                 << "; give each an element of its own, guard the store, or combine the values "
                    "with +=, T.max or T.min";
  return error
         << "iteration " << second << " of this parallel loop reads the element of " << name
         << " that iteration " << first
         << " writes, and they run in no order; write to another buffer, or use a serial loop";
}

static LogicalResult resolve(ParallelOp loop, const Divergence &divergence) {
  llvm::MapVector<Value, SmallVector<ElementAccess>> byBuffer;
  for (const ElementAccess &access : elementAccessesIn(loop))
    if (isa<LoadOp, StoreOp>(access.op) && spaceOf(access.buffer) != Space::Local)
      byBuffer[access.buffer].push_back(access);
  byBuffer.remove_if([](auto &entry) {
    return llvm::none_of(entry.second, [](const ElementAccess &access) { return access.isWrite; });
  });

  llvm::SmallBitVector parallel(loop.getExtents().size(), true);
  SmallVector<Update> reductions;
  SmallVector<ElementAccess> racing;
  SmallVector<Value> ordered;
  for (auto &[buffer, accesses] : byBuffer) {
    Collisions collisions = Collisions::of(loop, accesses, divergence);
    if (!collisions.areSuspected)
      continue;
    SmallVector<Update> updates;
    for (const ElementAccess &access : accesses)
      if (auto store = dyn_cast<StoreOp>(access.op))
        if (std::optional<Update> update = Update::of(store, loop))
          updates.push_back(*update);
    if (!updates.empty() && areOneReduction(updates, loop)) {
      llvm::append_range(reductions, updates);
    } else if (collisions.certain && llvm::none_of(accesses, [](const ElementAccess &access) {
                 return !access.isWrite && feedsComparison(access.op);
               })) {
      return refuse(*collisions.certain);
    } else if (collisions.needOrder || !updates.empty() ||
               (collisions.shareWrite && !llvm::all_of(accesses, canBeAtomicStore))) {
      parallel &= separatingDims(loop, accesses, divergence);
      ordered.push_back(buffer);
    } else if (collisions.shareWrite && spaceOf(buffer) != Space::Fragment) {
      llvm::append_range(racing, accesses);
    }
  }
  llvm::for_each(reductions, accumulate);
  makeStoresAtomic(racing);
  if (!ordered.empty())
    serialize(loop, parallel, ordered);
  return success();
}

namespace {
struct FindReductions : impl::TileFindReductionsBase<FindReductions> {
  void runOnOperation() override {
    for (KernelOp kernel : collect<KernelOp>(getOperation())) {
      Divergence divergence(kernel);
      for (ParallelOp loop : collect<ParallelOp>(kernel))
        // A loop that names an engine is a copy, which tile-simplify makes read before it writes.
        if (!loop.getEngine() && failed(resolve(loop, divergence)))
          return signalPassFailure();
    }
  }
};
} // namespace

} // namespace mlir::tile
