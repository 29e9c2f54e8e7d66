// Makes a kernel's statements behave as if the block ran them one after another. It runs after
// allocation, because buffers that share bytes have hazards too.
//
// The pass carries forward the accesses that no barrier has ordered yet, and the ordinary accesses
// that no proxy fence has. A statement that conflicts with one gets the barrier or fence before it.
// A loop or branch that threads take differently is one statement.
// An asynchronous access is checked when it is issued, and counts as made when it is waited for.
// Where the author does the waiting, what remains for the pass is the order within each explicit
// role.
//
// `disable_barriers` drops only the barriers that could deadlock. The others may stand for a choice
// of layout or of bytes, or for a barrier inside an operation, which no author can see.

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/Contiguity.h"
#include "tile/Analysis/Divergence.h"
#include "tile/Analysis/Footprints.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEINSERTBARRIERS
#include "tile/Transforms/Passes.h.inc"

namespace {
struct Accesses {
  SmallVector<Footprint, 4> footprints;

  /// Every byte of those of the roots that lie in shared memory.
  template <typename Roots>
  static Accesses ofWhole(const Roots &roots, bool isWrite) {
    Accesses accesses;
    for (Value root : roots)
      if (spaceOf(root) == Space::Shared)
        accesses.add(Footprint::ofWhole(rootOf(root), isWrite));
    return accesses;
  }

  /// Returns whether anything was new.
  bool add(ArrayRef<Footprint> more) {
    bool isNew = false;
    for (const Footprint &footprint : more)
      isNew |= !llvm::is_contained(footprints, footprint) && addNew(footprint);
    return isNew;
  }

  /// Past a limit, a footprint widens an earlier one, so that time stays linear in unrolled code.
  bool addNew(const Footprint &added) {
    constexpr size_t kMostExact = 256;
    auto like = llvm::find_if(llvm::reverse(footprints), [&](Footprint other) {
      other.bytes = added.bytes;
      other.perThread = added.perThread;
      return other == added;
    });
    if (footprints.size() < kMostExact || like == footprints.rend()) {
      footprints.push_back(added);
      return true;
    }
    Footprint before = *like;
    like->bytes = {std::min(before.bytes.begin, added.bytes.begin),
                   std::max(before.bytes.end, added.bytes.end)};
    like->perThread = nullptr;
    return *like != before;
  }

  Accesses only(bool isWrite) const {
    return {llvm::filter_to_vector<4>(
        footprints, [&](const Footprint &footprint) { return footprint.isWrite == isWrite; })};
  }

  void assignTo(std::optional<ThreadRange> explicitRole) {
    for (Footprint &footprint : footprints)
      footprint.explicitRole = explicitRole;
  }

  bool conflictsWith(const Accesses &other, Space space) const {
    return llvm::any_of(footprints, [&](const Footprint &a) {
      return spaceOf(a.root) == space &&
             llvm::any_of(other.footprints, [&](const Footprint &b) { return a.conflictsWith(b); });
    });
  }
};

struct State {
  Accesses unordered, unfenced;
  /// Some threads may be waiting for what others have yet to do, and so cannot come to a barrier.
  bool isWaiting = false;

  bool join(const State &other) {
    bool changed = other.isWaiting && !std::exchange(isWaiting, true);
    changed |= unordered.add(other.unordered.footprints);
    return unfenced.add(other.unfenced.footprints) || changed;
  }
};

/// What a statement means for synchronization.
struct Statement {
  /// These must come after earlier accesses, by a barrier and by a fence.
  Accesses needsOrder, needsFence;
  /// What later statements must come after.
  State leaves;
};

/// The synchronization that one place lacks.
struct MissingSync {
  bool fence = false, globalFence = false, barrier = false;

  explicit operator bool() const { return fence || globalFence || barrier; }
  void operator|=(MissingSync other) {
    fence |= other.fence;
    globalFence |= other.globalFence;
    barrier |= other.barrier;
  }
};

class Synchronizer {
public:
  explicit Synchronizer(KernelOp kernel)
      : divergence(kernel), explicitRoles(kernel),
        trustsWaits(hasOption(kernel, "disable_barriers")) {
    Effects effects = Effects::of(kernel);
    for (Value root : containsOp(kernel, acquires) ? effects.reads : SetVector<Value>())
      effects.writes.insert(root);
    for (Value root : effects.writes)
      if (spaceOf(root) == Space::Global)
        published.add(Footprint::ofWhole(root, true));
    usesTma = containsOp(
        kernel, llvm::IsaPred<TmaLoadOp, TmaIm2colOp, TmaStoreOp, TmaGatherOp, TmaScatterOp>);
    kernel.walk([&](Operation *op) { survey(op); });
    State state;
    visit(*kernel.getBody(), state);
  }

private:
  void survey(Operation *op);
  Statement describe(Operation *op);
  Statement describeAlone(Operation *op);
  Statement describeChannelOp(Operation *op, ChannelOp channel);

  void visit(Block &block, State &state) {
    for (Operation &op : block) {
      bool startsWait = trustsWaits && waitsInSomeThreads(&op);
      if (startsWait && !state.unordered.footprints.empty())
        insertSync(&op, {.fence = feedsAsyncReads(state), .barrier = true}, state);
      if (state.isWaiting && needsAllThreads(&op))
        state.isWaiting = false;
      visit(&op, state);
      state.isWaiting |= startsWait;
    }
  }

  bool waitsInSomeThreads(Operation *op) const {
    return (isa<RolesOp>(op) || divergence.splitsThreads(op)) &&
           containsOp(op, [](Operation *nested) {
             return isa<NamedBarrierOp, AwaitOp>(nested) ||
                    (isa<AtomicOp>(nested) && nested->getParentOfType<scf::WhileOp>());
           });
  }

  /// Whether `op` is a tile operation, or a store that one thread makes for all.
  bool needsAllThreads(Operation *op) const {
    return isa<StoreOp>(op) ? !divergence.isPerThread(op) : isCollective(op) && !isa<RolesOp>(op);
  }

  void visit(Operation *op, State &state) {
    if (isa<BarrierOp>(op))
      return apply({.barrier = true}, state);
    if (auto fence = dyn_cast<FenceOp>(op))
      return apply({.fence = true, .globalFence = fence.getCoversGlobal()}, state);
    if (hasStatements(op))
      return isa<scf::IfOp, RolesOp>(op) ? visitAlternatives(op, state) : visitLoop(op, state);
    Statement statement = describe(op);
    MissingSync missing = missingSyncOf(statement, state);
    missing.fence |= isa<NamedBarrierOp>(op) && feedsAsyncReads(state);
    // The op is a barrier of the block too.
    missing.barrier &= !isa<GridBarrierOp>(op);
    insertSync(op, missing, state);
    state.join(statement.leaves);
    if (isa<GridBarrierOp>(op) ||
        (isa<ClusterWaitOp>(op) && isa_and_present<ClusterArriveOp>(op->getPrevNode()) &&
         !divergence.splitAround(op)))
      apply({.barrier = true}, state);
  }

  /// Whether barriers can stand inside `op`. One that the author put there shows that they can.
  bool takesBarriers(Operation *op) const {
    return !(divergence.splitsThreads(op) || divergence.splitAround(op)) ||
           containsOp(op, llvm::IsaPred<BarrierOp>);
  }

  /// Whether barriers, or at least fences, may be needed inside `op`.
  bool hasStatements(Operation *op) const {
    return isa<scf::ForOp, scf::WhileOp, scf::IfOp, RolesOp>(op) && !vectorLoopLength(op) &&
           (takesBarriers(op) || containsOp(op, [](Operation *nested) {
              return isLeftInFlight(nested) || isa<ArriveOp, AwaitOp, GroupWaitOp>(nested);
            }));
  }

  bool feedsAsyncReads(const State &state) const {
    return llvm::any_of(state.unfenced.footprints, [&](const Footprint &footprint) {
      return footprint.isWrite && asyncReads.contains(footprint.root);
    });
  }

  MissingSync missingSyncOf(const Statement &statement, const State &state) const {
    MissingSync missing;
    missing.barrier = state.unordered.conflictsWith(statement.needsOrder, Space::Shared) ||
                      state.unordered.conflictsWith(statement.needsOrder, Space::Global) ||
                      state.unordered.conflictsWith(statement.needsOrder, Space::TensorMemory);
    missing.globalFence = state.unfenced.conflictsWith(statement.needsFence, Space::Global);
    // Writers fence before the barrier that publishes their data, where it will be needed anyway.
    missing.fence = state.unfenced.conflictsWith(statement.needsFence, Space::Shared) ||
                    (missing.barrier && feedsAsyncReads(state));
    return missing;
  }

  static void apply(MissingSync missing, State &state) {
    llvm::erase_if(state.unfenced.footprints, [&](const Footprint &footprint) {
      return missing.globalFence || (missing.fence && spaceOf(footprint.root) == Space::Shared);
    });
    if (missing.barrier)
      state.unordered = {};
  }

  void insertSync(Operation *before, MissingSync missing, State &state) {
    missing.barrier &= !state.isWaiting;
    if (dryRunResult)
      *dryRunResult |= missing;
    missing.barrier = missing.barrier && takesBarriers(before->getParentOp());
    apply(missing, state);
    if (dryRunResult)
      return;
    ScalarBuilder b(before);
    if (missing.fence || missing.globalFence)
      FenceOp::create(b, missing.globalFence);
    if (missing.barrier)
      BarrierOp::create(b);
  }

  /// Runs `body` without changing the IR, and returns what it found lacking.
  MissingSync dryRun(function_ref<void()> body) {
    std::optional<MissingSync> outer = std::exchange(dryRunResult, MissingSync());
    body();
    return *std::exchange(dryRunResult, outer);
  }

  void visitAlternatives(Operation *op, State &state) {
    // What every path needs may as well come first, where it serves the statements after it too.
    // Roles have no choice, since their own barriers leave the other threads out.
    if (isa<RolesOp>(op) || holdsOnlyLoads(op) || !takesBarriers(op))
      insertSync(op, missingSyncAtEntry(op, {settled(state.unordered, op), state.unfenced}), state);
    State entry = state;
    if (isa<scf::IfOp>(op) && !op->getRegion(1).empty())
      state = {};
    for (Region &region : op->getRegions()) {
      if (region.empty())
        continue;
      State inner = entry;
      inner.isWaiting &= !isa<RolesOp>(op);
      visit(region.front(), inner);
      // What only one path makes necessary is paid for on that path.
      if (isa<scf::IfOp>(op) && takesBarriers(op) && !missingSyncAfter(op, entry))
        insertSync(region.front().getTerminator(), missingSyncAfter(op, inner), inner);
      state.join(inner);
    }
    // Nor do a role's barriers order its accesses for the threads outside it.
    if (!isa<RolesOp>(op))
      return;
    Accesses made;
    op->walk([&](Operation *nested) {
      if (nested->getNumRegions() == 0)
        made.add(accessesLeftBy(nested).footprints);
    });
    state.unordered.add(settled(made, op).footprints);
  }

  Accesses accessesLeftBy(Operation *op) {
    if (isLeftInFlight(op) || isa<GroupWaitOp>(op))
      return describe(op).leaves.unordered;
    Accesses accesses{llvm::to_vector<4>(footprintsOf(op, facts))};
    accesses.assignTo(explicitRoles.around(op));
    return accesses;
  }

  /// An explicit role among the regions of `op` orders its own accesses inside itself.
  Accesses settled(Accesses accesses, Operation *op) const {
    for (Region &role : op->getRegions())
      if (explicitRoles.contains(role))
        for (Footprint &footprint : accesses.footprints)
          footprint.isSettled |= footprint.explicitRole == threadsOf(&role.front().front());
    return accesses;
  }

  /// What the statement after `branch` would lack, if the branch has only one side.
  MissingSync missingSyncAfter(Operation *branch, const State &state) {
    Operation *next = branch->getNextNode();
    while (next && (isMemoryEffectFree(next) || isa<AllocOp>(next)))
      next = next->getNextNode();
    if (!next || hasStatements(next) || !branch->getRegion(1).empty())
      return {};
    return missingSyncOf(describe(next), state);
  }

  /// A prefetch, which is skipped only in the last iterations.
  static bool holdsOnlyLoads(Operation *branch) {
    return !collect<ProduceOp>(branch).empty() && collect<WaitOp>(branch).empty();
  }

  MissingSync missingSyncAtEntry(Operation *op, const State &state) {
    MissingSync missing;
    op->walk<WalkOrder::PreOrder>([&](Operation *nested) {
      if (hasStatements(nested))
        return WalkResult::advance();
      missing |= missingSyncOf(describe(nested), state);
      return WalkResult::skip();
    });
    return missing;
  }

  void visitLoop(Operation *loop, State &state) {
    auto iterate = [&](State entry) {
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
      return entry;
    };
    // The hazards between iterations come first. Starting from the back edge's state puts each
    // barrier at the first statement that needs it, where it may also serve later ones.
    std::pair<Operation *, unsigned> key{loop, dryRunResult.has_value()};
    State carried = carriedBy.lookup(key);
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

  IntegerFacts facts;
  Divergence divergence;
  ExplicitRoles explicitRoles;
  DenseSet<Value> asyncReads;
  /// All that the asynchronous units access.
  Accesses ofAsyncUnits;
  /// What an author's waits may complete: `cp.async` copies, TMA stores, and the peers' stores.
  Accesses copied, stored, received;
  /// What a handshake may pass on to other blocks, or take over from them.
  Accesses published;
  bool trustsWaits, usesTma;
  std::optional<MissingSync> dryRunResult;
  /// What a loop's iterations leave to each other, in a dry run and in the real one. Finding it
  /// anew at each visit would take time exponential in the depth of the loops.
  DenseMap<std::pair<Operation *, unsigned>, State> carriedBy;
};
} // namespace

Statement Synchronizer::describeChannelOp(Operation *op, ChannelOp channel) {
  Accesses load, sources;
  for (ProduceOp produce : usersOf<ProduceOp>(channel))
    load.add(footprintsOf(produce, facts));
  for (const Footprint &footprint : load.footprints)
    if (!footprint.isWrite)
      sources.add(footprint);
  SetVector<Value> buffers = effectsOf(channel).writes;
  Accesses filled = Accesses::ofWhole(buffers, true), drained = Accesses::ofWhole(buffers, false);
  bool isTma = channel.getEngine() == Engine::Tma;
  Statement statement;
  if (crossesRoles(channel)) {
    // The channel's own barriers order the two roles; only the proxies are left to reconcile.
    if (isa<WaitOp>(op) && !isTma)
      statement.leaves.unfenced = filled;
    if (isa<ReleaseOp>(op) && isTma)
      statement.needsFence = filled;
    return statement;
  }
  if (isa<ProduceOp>(op)) {
    statement.needsOrder = load;
    statement.needsFence = isTma ? load : Accesses();
    statement.leaves.unordered = sources;
  } else if (isa<WaitOp>(op)) {
    // Every thread sees a TMA load land, but must have seen it before the barrier is armed again.
    statement.leaves = isTma ? State{drained, {}} : State{load, load};
  }
  return statement;
}

static bool runsOnAsyncUnit(Operation *op) {
  auto gemm = dyn_cast<GemmOp>(op);
  return gemm ? gemm.getMmaAttr() && gemm.getMmaAttr().isAsynchronous()
              : isa<TmaLoadOp, TmaStoreOp, TmaGatherOp, TmaScatterOp, ScaleCopyOp>(op);
}

void Synchronizer::survey(Operation *op) {
  if (auto store = dyn_cast<PeerStoreOp>(op))
    received.add(Footprint::ofWhole(rootOf(store.getBuffer()), true));
  if (isa<AsyncLoadOp>(op) && isLeftInFlight(op))
    copied.add(footprintsOf(op, facts));
  if (!runsOnAsyncUnit(op))
    return;
  SmallVector<Footprint> footprints = footprintsOf(op, facts);
  if (isa<TmaStoreOp, TmaScatterOp>(op) && isLeftInFlight(op))
    stored.add(footprints);
  ofAsyncUnits.add(footprints);
  for (const Footprint &footprint : footprints)
    if (!footprint.isWrite && spaceOf(footprint.root) == Space::Shared)
      asyncReads.insert(footprint.root);
}

Statement Synchronizer::describe(Operation *op) {
  Statement statement = describeAlone(op);
  statement.needsOrder.assignTo(explicitRoles.around(op));
  statement.leaves.unordered.assignTo(explicitRoles.around(op));
  return statement;
}

Statement Synchronizer::describeAlone(Operation *op) {
  if (isa<ProduceOp, WaitOp, ReleaseOp>(op))
    return describeChannelOp(op, channelOf(op->getOperand(0)));
  if (auto wait = dyn_cast<GemmWaitOp>(op))
    return {.leaves = {Accesses::ofWhole(wait.getRetired(), false), {}}};
  // Each thread waits only for its own groups.
  if (auto wait = dyn_cast<GroupWaitOp>(op))
    return {.leaves = wait.getEngine() == Engine::Tma
                          ? State{wait.getOnlyRead() ? stored.only(false) : stored, {}}
                          : State{copied, copied}};
  // Whoever waits for an arrival may go on to use the asynchronous units.
  if (auto arrive = dyn_cast<ArriveOp>(op); arrive || isa<ClusterArriveOp>(op))
    return {.needsFence = !arrive || arrive.getWho() <= Arrival::Once ? ofAsyncUnits : Accesses()};
  if (isa<AwaitOp, ClusterWaitOp>(op)) {
    Accesses landed = copied.only(true);
    landed.add(received.footprints);
    return {.leaves = {{}, landed}};
  }

  Accesses accesses;
  accesses.add(statementFootprints(op, facts, divergence));
  if (containsOp(op,
                 [](Operation *o) { return isa<AtomicOp, GridBarrierOp>(o) && isHandshake(o); })) {
    accesses.add(published.footprints);
    return {accesses, usesTma ? published : Accesses(), {accesses, accesses}};
  }
  if (runsOnAsyncUnit(op))
    return {accesses, accesses, {isLeftInFlight(op) ? Accesses() : accesses, {}}};
  return {accesses, {}, {accesses, accesses}};
}

namespace {
struct InsertBarriers : impl::TileInsertBarriersBase<InsertBarriers> {
  void runOnOperation() override {
    for (KernelOp kernel : collect<KernelOp>(getOperation()))
      Synchronizer{kernel};
  }
};
} // namespace

} // namespace mlir::tile
