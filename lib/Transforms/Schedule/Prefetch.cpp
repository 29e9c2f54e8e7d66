// Where the same threads fill and drain a multi-buffer of depth d, plans its loads d - 1 stages
// ahead:
//
//   for k: produce(k); wait; use(k)      for k in the first d - 1: produce(k)
//                                    =>  for k: wait; produce(k + d - 1); use(k)
//
// Producing after the wait lets one barrier both publish tile k and free the slot of tile k - 1.
// A loop without gemms spends most of its time in the wait. It produces before that, which takes a
// second barrier but keeps one more tile in flight.
//
// Where plain loads are staged in registers instead, the multi-buffer needs only one slot:
//
//   produce(0);  for k: fetch(k + 1) to registers; wait; use(k); produce(k + 1) from those

#include "tile/Analysis/Channels.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Transfer.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Iterations.h"
#include "tile/Transforms/Layout/Layouts.h"
#include "tile/Transforms/Passes.h"
#include "tile/Transforms/Schedule/LoopPlan.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEPREFETCH
#include "tile/Transforms/Passes.h.inc"

/// Makes a statement of `loop` of an op that stands in its branches, under the same conditions.
static Operation *makeStatement(scf::ForOp loop, Operation *op) {
  if (op->getBlock() == loop.getBody())
    return op;
  SmallVector<Block *> sides;
  for (Block *side = op->getBlock(); side != loop.getBody(); side = side->getParentOp()->getBlock())
    sides.push_back(side);
  Operation *outermost = sides.back()->getParentOp();
  ScalarBuilder b(op->getLoc(), outermost);
  IRMapping mapping;
  std::function<void(ArrayRef<Block *>)> under = [&](ArrayRef<Block *> guarded) {
    if (guarded.empty())
      return (void)cloneWithInputs(b, outermost, op, mapping);
    auto branch = cast<scf::IfOp>(guarded.back()->getParentOp());
    Value condition = branch.getCondition();
    if (Operation *test = condition.getDefiningOp(); test && outermost->isAncestor(test))
      cloneWithInputs(b, outermost, test, mapping);
    condition = mapping.lookupOrDefault(condition);
    whenOrSkip(b, guarded.back() == branch.thenBlock() ? condition : b.negate(condition),
               collect<ProduceOp>(op), [&] { under(guarded.drop_back()); });
  };
  under(sides);
  op->erase();
  return outermost->getPrevNode();
}

/// The slots that the consumer never holds, which loads can fill ahead of it.
static int64_t spareSlotsOf(ProduceOp load) {
  ChannelOp channel = channelOf(load.getChannel());
  return static_cast<int64_t>(channel.getDepth()) - slotsHeldAtOnce(channel);
}

namespace {
/// A statement that runs `distance` stages ahead, just before `next`, or last if that is null.
struct EarlyStatement {
  Operation *op, *next;
  int64_t distance;
};
} // namespace

static SmallVector<EarlyStatement> planAhead(scf::ForOp loop, SmallVector<ProduceOp> loads) {
  if (loads.empty())
    return {};
  DenseMap<Operation *, WaitOp> waits;
  for (ProduceOp load : loads)
    waits[load] = matchingWait(load);
  auto statementOf = [&](ProduceOp load) {
    return loop.getBody()->findAncestorOpInBlock(*waits[load]);
  };
  llvm::stable_sort(loads, [&](ProduceOp a, ProduceOp b) {
    return statementOf(a) != statementOf(b) && statementOf(a)->isBeforeInBlock(statementOf(b));
  });
  int64_t distance = *llvm::min_element(llvm::map_to_vector(loads, spareSlotsOf));

  // A load is issued after the run of waits that its own belongs to, or before a guarded wait.
  bool computes = containsOp(loop, llvm::IsaPred<GemmOp>);
  auto issuedBefore = llvm::map_to_vector(loads, [&](ProduceOp load) {
    Operation *next = statementOf(load);
    while (computes && (isa<WaitOp>(next) || isMemoryEffectFree(next)) && next->getNextNode())
      next = next->getNextNode();
    while (!computes && isa_and_present<WaitOp>(next->getPrevNode()))
      next = next->getPrevNode();
    return next;
  });
  for (auto [position, load] : llvm::enumerate(loads)) {
    int64_t ahead = 0;
    for (auto [otherPosition, other] : llvm::enumerate(loads)) {
      bool isReissued = !statementOf(load)->isBeforeInBlock(issuedBefore[otherPosition]);
      if (engineOf(other) == engineOf(load))
        ahead += distance - 1 + (otherPosition > position) + isReissued;
    }
    waits[load].setAhead(ahead);
  }
  SmallVector<EarlyStatement> early;
  for (auto [load, next] : llvm::zip(loads, issuedBefore))
    early.push_back({makeStatement(loop, load), next, distance});
  return early;
}

/// Makes a load of `produce` take its elements from a new fragment, declared before `loop`. Returns
/// the loop that fills it, or null if registers cannot hold the tile.
static ParallelOp splitFetch(scf::ForOp loop, Operation *op, const Chip &chip) {
  constexpr int64_t kMostBytesPerThread = 256;
  IntegerFacts facts;
  std::optional<Transfer> transfer = Transfer::of(op, facts, chip);
  if (!transfer || containsOp(op, llvm::IsaPred<LoopLikeOpInterface>) ||
      transfer->elements * elementBytes(transfer->source) >
          kMostBytesPerThread * threadsOf(op).size())
    return {};
  ParallelOp fill = isCopy(op) ? expandCopy(op) : dyn_cast<ParallelOp>(op);
  IntegerFacts fresh;
  transfer = fill ? Transfer::of(fill, fresh, chip) : std::nullopt;
  if (!transfer)
    return {};
  Layout layout = fill.getPin() ? fill.getLayoutAttr().getValue() : chooseLayout(fill, chip, fresh);
  setLayout(fill, layout);
  ScalarBuilder b(loop);
  auto type = FragmentType::get(b.getContext(), fill.getExtents(),
                                getElementTypeOrSelf(transfer->source), {});
  Value staged = AllocOp::create(b, type, bareNameOf(transfer->dest));
  setLayout(staged, layout);

  // Even a conversion would have to wait for its element, so that stays with the stores.
  IRMapping mapping;
  b.setInsertionPoint(fill->getParentOp());
  auto fetch = cast<ParallelOp>(b.clone(*fill, mapping));
  auto keep = cast<StoreOp>(mapping.lookup(transfer->store.getOperation()));
  keep.getValueMutable().assign(mapping.lookup(transfer->load.getResult()));
  keep.getBufferMutable().assign(staged);
  keep.getIndicesMutable().assign(fetch.getIndices());
  b.setInsertionPoint(transfer->load);
  transfer->load.replaceAllUsesWith(LoadOp::create(b, staged, fill.getIndices()).getResult());
  transfer->load.erase();
  return fetch;
}

/// Gives each loop that uses `fragment` one of its own, as nothing in it passes between iterations.
static void declareInLoops(Value fragment) {
  DenseMap<Operation *, Value> own;
  for (OpOperand &use : llvm::make_early_inc_range(fragment.getUses())) {
    auto loop = cast<scf::ForOp>(fragment.getParentBlock()->findAncestorOpInBlock(*use.getOwner()));
    if (!own.contains(loop))
      own[loop] =
          OpBuilder::atBlockBegin(loop.getBody()).clone(*fragment.getDefiningOp())->getResult(0);
    use.set(own[loop]);
  }
  fragment.getDefiningOp()->erase();
}

static LogicalResult planLoads(scf::ForOp loop, const Chip *chip) {
  SmallVector<ProduceOp> ahead, staged;
  for (ProduceOp produce : collect<ProduceOp>(loop)) {
    ChannelOp channel = channelOf(produce.getChannel());
    if (produce->getParentOfType<scf::ForOp>() != loop || !isMultiBuffered(channel) ||
        crossesRoles(channel) || !matchingWait(produce))
      continue;
    if (spareSlotsOf(produce) > 0)
      ahead.push_back(produce);
    else if (channel.getDepth() == 1 && chip && chip->stagesLoads() &&
             channel.getEngine() == Engine::Threads)
      staged.push_back(produce);
  }
  SmallVector<EarlyStatement> early = planAhead(loop, ahead);
  SmallVector<Operation *> fetches;
  SmallVector<Value> registers;
  for (ProduceOp produce : staged) {
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(*produce.getBody())))
      if (ParallelOp fetch = splitFetch(loop, op, *chip)) {
        remarkPassed(fetch, "prefetched-in-registers",
                     "the next tile of {buffer} waits in registers while the loop uses this one",
                     {{"buffer", registers.emplace_back(Effects::of(fetch).writes.front())}});
        fetches.push_back(makeStatement(loop, fetch));
      }
    early.push_back({makeStatement(loop, produce), nullptr, 1});
  }
  if (early.empty())
    return success();

  LoopPlan plan(loop);
  for (Operation *fetch : fetches)
    early.push_back({fetch, plan.statements.front().op, 1});
  // Before each statement there is room for all the early ones. The waits count on their order.
  int64_t room = std::ssize(early);
  auto orderAt = [&](size_t position) { return static_cast<int64_t>(position) * (room + 1); };
  for (PlannedStatement &statement : plan.statements)
    statement.order = orderAt(statement.position) + room;
  for (auto [rank, statement] : llvm::enumerate(early)) {
    size_t next = statement.next ? plan[statement.next].position : plan.statements.size();
    plan[statement.op].stage = -statement.distance;
    plan[statement.op].order = orderAt(next) + static_cast<int64_t>(rank);
  }
  if (!plan.isSound())
    return loop.emitOpError("has a load into a multi-buffer that cannot run ahead");
  remarkPassed(loop, "loads-ahead", "loop: its own threads load ahead; a step runs lines {lines}",
               {{"lines", plan.describe()}});
  plan.expand(Ends::Apart);
  llvm::for_each(registers, declareInLoops);
  return success();
}

namespace {
struct Prefetch : impl::TilePrefetchBase<Prefetch> {
  void runOnOperation() override {
    const Chip *chip = findChip(getOperation());
    // Inner loops first, since an outer one copies them.
    SmallVector<scf::ForOp> loops = collect<scf::ForOp>(getOperation());
    for (scf::ForOp loop : llvm::reverse(loops))
      if (failed(planLoads(loop, chip)))
        return signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
