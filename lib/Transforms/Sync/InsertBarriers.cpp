// Makes a kernel's statements behave as if the block ran them one after another. It runs after
// allocation, because buffers that share bytes have hazards too.
//
// The pass carries forward the accesses that no barrier has ordered yet, and the ordinary accesses
// that no proxy fence has. A statement that conflicts with one gets the barrier or fence before it.
// A loop or branch that threads take differently is one statement.
// Where the author does the waiting, what remains for the pass is the order within each explicit
// role.
//
// `disable_barriers` drops only the barriers that could deadlock. The others stay, since an author
// cannot see the layouts, the reused bytes or the insides of operations that need them.

#include "tile/Analysis/Contiguity.h"
#include "tile/Analysis/Hazards.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEINSERTBARRIERS
#include "tile/Transforms/Passes.h.inc"

namespace {
class BarrierPlacer {
public:
  explicit BarrierPlacer(KernelOp kernel)
      : hazards(kernel), trustsWaits(hasOption(kernel, "disable_barriers")) {
    PendingAccesses state;
    visit(*kernel.getBody(), state);
  }

private:
  void visit(Block &block, PendingAccesses &state) {
    for (Operation &op : block) {
      bool startsWait = trustsWaits && waitsInSomeThreads(&op);
      if (startsWait && !state.unordered.footprints.empty())
        insertSync(&op, {.fence = hazards.feedsAsyncReads(state), .barrier = true}, state);
      if (state.isWaiting && needsAllThreads(&op))
        state.isWaiting = false;
      visit(&op, state);
      state.isWaiting |= startsWait;
    }
  }

  /// Whether some threads wait inside `op`, at a barrier or in a spin loop, while others go on.
  bool waitsInSomeThreads(Operation *op) const {
    return (isa<RolesOp>(op) || divergence.splitsThreads(op)) &&
           containsOp(op, [](Operation *nested) {
             return (isBlockHandshake(nested) &&
                     synchronizationOf(nested).kind != SyncKind::Signal) ||
                    (isa<AtomicOp>(nested) && nested->getParentOfType<scf::WhileOp>());
           });
  }

  /// Whether `op` is a tile operation, or a store that one thread makes for all.
  bool needsAllThreads(Operation *op) const {
    return isa<StoreOp>(op) ? !divergence.isPerThread(op) : isCollective(op) && !isa<RolesOp>(op);
  }

  void visit(Operation *op, PendingAccesses &state) {
    if (isa<BarrierOp>(op))
      return state.apply({.barrier = true});
    if (auto fence = dyn_cast<FenceOp>(op))
      return state.apply({.fence = true, .globalFence = fence.getCoversGlobal()});
    if (hasStatements(op))
      return isa<scf::IfOp, RolesOp>(op) ? visitAlternatives(op, state) : visitLoop(op, state);
    StatementAccesses statement = hazards.describe(op);
    MissingSync missing = hazards.missingSyncOf(statement, state);
    missing.fence |= isa<NamedBarrierOp>(op) && hazards.feedsAsyncReads(state);
    // A grid barrier includes a barrier of the block.
    missing.barrier &= !isa<GridBarrierOp>(op);
    insertSync(op, missing, state);
    state.join(statement.leaves);
    if (isa<GridBarrierOp>(op) ||
        (isa<ClusterWaitOp>(op) && isa_and_present<ClusterArriveOp>(op->getPrevNode()) &&
         !divergence.splitAround(op)))
      state.apply({.barrier = true});
  }

  /// Whether barriers can stand inside `op`: all threads take it alike, or the author has promised
  /// that by putting a barrier there.
  bool takesBarriers(Operation *op) const {
    return !(divergence.splitsThreads(op) || divergence.splitAround(op)) ||
           containsOp(op, llvm::IsaPred<BarrierOp>);
  }

  /// Whether barriers, or at least fences, may be needed inside `op`.
  bool hasStatements(Operation *op) const {
    return isa<scf::ForOp, scf::WhileOp, scf::IfOp, RolesOp>(op) && !vectorLoopLength(op) &&
           (takesBarriers(op) || containsOp(op, [](Operation *nested) {
              return isLeftInFlight(nested) || isSplitBarrier(nested) ||
                     syncScopeOf(nested) == SyncScope::Thread;
            }));
  }

  void insertSync(Operation *before, MissingSync missing, PendingAccesses &state) {
    missing.barrier &= !state.isWaiting;
    if (dryRunResult)
      *dryRunResult |= missing;
    missing.barrier = missing.barrier && !state.unordered.footprints.empty() &&
                      takesBarriers(before->getParentOp());
    // Writers fence before the barrier that publishes their data, where it will be needed anyway.
    missing.fence |= missing.barrier && hazards.publishesToAsyncReads(state);
    state.apply(missing);
    if (dryRunResult)
      return;
    ScalarBuilder b(before);
    if (missing.fence || missing.globalFence)
      FenceOp::create(b, missing.globalFence);
    if (missing.barrier)
      BarrierOp::create(b);
  }

  /// Runs `body` without changing the IR, and returns what it would have inserted.
  MissingSync dryRun(function_ref<void()> body) {
    std::optional<MissingSync> outer = std::exchange(dryRunResult, MissingSync());
    body();
    return *std::exchange(dryRunResult, outer);
  }

  void visitAlternatives(Operation *op, PendingAccesses &state) {
    // A barrier inside a role leaves the other threads out, and a divergent branch can have none,
    // so theirs goes in front. So does that of a prefetch, where it also serves later statements.
    if (isa<RolesOp>(op) || holdsOnlyLoads(op) || !takesBarriers(op))
      insertSync(op, missingSyncAtEntry(op, {settled(state.unordered, op), state.unfenced}), state);
    PendingAccesses entry = state;
    if (isa<scf::IfOp>(op) && !op->getRegion(1).empty())
      state = {};
    for (Region &region : op->getRegions()) {
      if (region.empty())
        continue;
      PendingAccesses inner = entry;
      inner.isWaiting &= !isa<RolesOp>(op);
      visit(region.front(), inner);
      // What only one path makes necessary is paid for on that path.
      if (isa<scf::IfOp>(op) && takesBarriers(op) && !missingSyncAfter(op, entry))
        insertSync(region.front().getTerminator(), missingSyncAfter(op, inner), inner);
      // So is the slow fence after the few tiles that threads store in place of TMA.
      if (standsInForTma(region) && op->getParentOfType<LoopLikeOpInterface>())
        insertSync(region.front().getTerminator(), {.globalFence = true}, inner);
      state.join(inner);
    }
    // A role's barriers do not order its accesses for the threads outside it.
    if (!isa<RolesOp>(op))
      return;
    AccessSet made;
    op->walk([&](Operation *nested) {
      if (nested->getNumRegions() == 0)
        made.add(hazards.accessesLeftBy(nested).footprints);
    });
    state.unordered.add(settled(made, op).footprints);
  }

  /// Marks the accesses of the explicit roles of `op`, each of which has its own barriers for them.
  AccessSet settled(AccessSet accesses, Operation *op) const {
    for (Region &role : op->getRegions())
      if (hazards.explicitRoles.contains(role))
        for (Footprint &footprint : accesses.footprints)
          footprint.isSettled |= footprint.explicitRole == threadsOf(&role.front().front());
    return accesses;
  }

  /// What the statement after `branch` would lack, if the branch has only one side.
  MissingSync missingSyncAfter(Operation *branch, const PendingAccesses &state) {
    Operation *next = branch->getNextNode();
    while (next && (isMemoryEffectFree(next) || isa<AllocOp>(next)))
      next = next->getNextNode();
    if (!next || hasStatements(next) || !branch->getRegion(1).empty())
      return {};
    return hazards.missingSyncOf(hazards.describe(next), state);
  }

  static bool standsInForTma(Region &side) {
    auto branch = dyn_cast<scf::IfOp>(side.getParentOp());
    return branch && &side == &branch.getElseRegion() &&
           !branch.thenBlock()->getOps<TmaStoreOp>().empty() && side.getOps<TmaStoreOp>().empty();
  }

  /// Whether the branch is a prefetch, which is skipped only in the last iterations.
  static bool holdsOnlyLoads(Operation *branch) {
    return !collect<ProduceOp>(branch).empty() && collect<WaitOp>(branch).empty();
  }

  MissingSync missingSyncAtEntry(Operation *op, const PendingAccesses &state) {
    MissingSync missing;
    op->walk<WalkOrder::PreOrder>([&](Operation *nested) {
      if (hasStatements(nested))
        return WalkResult::advance();
      missing |= hazards.missingSyncOf(hazards.describe(nested), state);
      return WalkResult::skip();
    });
    return missing;
  }

  void visitLoop(Operation *loop, PendingAccesses &state) {
    auto iterate = [&](PendingAccesses entry) {
      for (Region &region : loop->getRegions())
        visit(region.front(), entry);
      // In the next iteration the same indices may mean another thread's element.
      for (Footprint &footprint : entry.unordered.footprints)
        if (footprint.perThread &&
            llvm::any_of(
                footprint.perThread->getOperands().drop_front(isa<StoreOp>(footprint.perThread)),
                [&](Value value) {
                  return loop->isAncestor(value.getParentBlock()->getParentOp());
                }))
          footprint.perThread = nullptr;
      AccessSet left;
      for (Footprint footprint : entry.unordered.footprints) {
        if (footprint.visit && loop->isAncestor(footprint.visit) &&
            (!footprint.earlierIn || loop->isAncestor(footprint.earlierIn)))
          footprint.earlierIn = loop;
        left.add(footprint);
      }
      entry.unordered = left;
      return entry;
    };
    // The hazards between iterations come first. Starting from the back edge's state puts each
    // barrier at the first statement that needs it, where it may also serve later ones.
    std::pair<Operation *, unsigned> key{loop, dryRunResult.has_value()};
    PendingAccesses carried = carriedBy.lookup(key);
    if (!carriedBy.contains(key)) {
      dryRun([&] { carried = iterate({}); });
      while (carried.join(iterate(carried))) {
      }
      carriedBy[key] = carried;
    }
    // A hazard with what precedes the loop is paid for once, outside it.
    MissingSync missing;
    if (!dryRunResult)
      missing = dryRun([&] { iterate(state); });
    insertSync(loop, missing, state);
    state.join(carried);
    while (state.join(iterate(state))) {
    }
    // A while loop ends in its first region.
    if (auto whileLoop = dyn_cast<scf::WhileOp>(loop))
      visit(*whileLoop.getBeforeBody(), state);
  }

  Hazards hazards;
  const Divergence &divergence = hazards.divergence;
  bool trustsWaits;
  std::optional<MissingSync> dryRunResult;
  /// What a loop's iterations leave to each other, in a dry run and in the real one. Finding it
  /// anew at each visit would take time exponential in the depth of the loops.
  DenseMap<std::pair<Operation *, unsigned>, PendingAccesses> carriedBy;
};

struct InsertBarriers : impl::TileInsertBarriersBase<InsertBarriers> {
  void runOnOperation() override {
    for (KernelOp kernel : collect<KernelOp>(getOperation()))
      BarrierPlacer{kernel};
  }
};
} // namespace

} // namespace mlir::tile
