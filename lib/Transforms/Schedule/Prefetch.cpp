// Where the same threads fill and drain a multi-buffer of depth d, runs its loads d - 1 iterations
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

namespace mlir::tile {

#define GEN_PASS_DEF_TILEPREFETCH
#include "tile/Transforms/Passes.h.inc"

namespace {
/// Builds a statement of a loop as it would run in another iteration.
class Replay {
public:
  Replay(ScalarBuilder &b, scf::ForOp loop, Operation *op) : b(b), loop(loop), op(op) {}

  void at(Value index) {
    SmallVector<Block *> guarded;
    for (Block *block = op->getBlock(); block != loop.getBody();
         block = block->getParentOp()->getBlock())
      guarded.insert(guarded.begin(), block);
    orSkip(b.less(index, loop.getUpperBound()), [&] {
      // The clamp changes nothing here, but keeps the index's range known.
      bool hasUnitStep = isOneInteger(loop.getStep());
      mapping.map(loop.getInductionVar(),
                  hasUnitStep ? b.min(index, b.add(loop.getUpperBound(), -1)) : index);
      under(guarded);
    });
  }

private:
  void under(ArrayRef<Block *> guarded) {
    if (guarded.empty())
      return (void)cloneWithInputs(b, loop, op, mapping);
    auto branch = cast<scf::IfOp>(guarded.front()->getParentOp());
    Value condition = valueOf(branch.getCondition());
    orSkip(guarded.front() == branch.thenBlock() ? condition : b.negate(condition),
           [&] { under(guarded.drop_front()); });
  }

  void orSkip(Value condition, function_ref<void()> body) {
    auto produce = dyn_cast<ProduceOp>(op);
    if (!produce || usesBarriers(channelOf(produce.getChannel())))
      return b.when(condition, body);
    auto branch = scf::IfOp::create(b, condition, /*withElseRegion=*/true);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(branch.elseYield());
    SkipOp::create(b, produce.getChannel());
    b.setInsertionPoint(branch.thenYield());
    body();
  }

  Value valueOf(Value value) {
    if (Operation *input = value.getDefiningOp(); input && loop->isProperAncestor(input))
      cloneWithInputs(b, loop, input, mapping);
    return mapping.lookupOrDefault(value);
  }

  ScalarBuilder &b;
  scf::ForOp loop;
  Operation *op;
  IRMapping mapping;
};
} // namespace

/// The slots that the consumer never holds, which loads can fill ahead of it.
static int64_t spareSlotsOf(ProduceOp load) {
  ChannelOp channel = channelOf(load.getChannel());
  return static_cast<int64_t>(channel.getDepth()) - slotsHeldAtOnce(channel);
}

static void prefetch(scf::ForOp loop, SmallVector<ProduceOp> loads) {
  // Looked up first, since a channel has several produces once its load has been replayed.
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

  ScalarBuilder b(loop);
  b.loop(b.i32(0), b.i32(distance), b.i32(1), [&](Value step) {
    Value index = b.add(loop.getLowerBound(), b.mul(step, loop.getStep()));
    for (ProduceOp load : loads)
      Replay(b, loop, load).at(index);
  });

  // A load is issued after the run of waits that its own belongs to, or before a guarded wait.
  bool computes = containsOp(loop, llvm::IsaPred<GemmOp>);
  auto issuedBefore = llvm::map_to_vector(loads, [&](ProduceOp load) {
    Operation *next = statementOf(load);
    while (computes && isa<WaitOp>(next))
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
  for (auto [load, next] : llvm::zip(loads, issuedBefore)) {
    b.setInsertionPoint(next);
    Replay(b, loop, load).at(b.add(loop.getInductionVar(), b.mul(loop.getStep(), distance)));
  }
  llvm::for_each(loads, [](ProduceOp load) { load.erase(); });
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

static void stageInRegisters(scf::ForOp loop, ProduceOp produce, const Chip &chip) {
  ScalarBuilder b(loop);
  Replay(b, loop, produce).at(loop.getLowerBound());
  auto replayNext = [&](Operation *op) {
    Replay(b, loop, op).at(b.add(loop.getInductionVar(), loop.getStep()));
    op->erase();
  };
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(*produce.getBody()))) {
    ParallelOp fetch = splitFetch(loop, op, chip);
    if (!fetch)
      continue;
    remarkPassed(fetch, "prefetched-in-registers",
                 "the next tile of {buffer} waits in registers while the loop uses this one",
                 {{"buffer", Effects::of(fetch).writes.front()}});
    b.setInsertionPointToStart(loop.getBody());
    replayNext(fetch);
  }
  b.setInsertionPoint(loop.getBody()->getTerminator());
  SetVector<Value> inputs = Effects::of(produce).reads;
  replayNext(produce);
  // Nothing in these passes from one iteration to the next.
  for (Value staged : inputs)
    if (spaceOf(staged) == Space::Fragment && Effects::of(loop).writes.contains(staged))
      staged.getDefiningOp()->moveBefore(&loop.getBody()->front());
}

namespace {
struct Prefetch : impl::TilePrefetchBase<Prefetch> {
  void runOnOperation() override {
    llvm::MapVector<scf::ForOp, SmallVector<ProduceOp>> loops;
    const Chip *chip = findChip(getOperation());
    for (ProduceOp produce : collect<ProduceOp>(getOperation())) {
      ChannelOp channel = channelOf(produce.getChannel());
      auto loop = produce->getParentOfType<scf::ForOp>();
      if (!loop || !isMultiBuffered(channel) || crossesRoles(channel) || !matchingWait(produce))
        continue;
      if (spareSlotsOf(produce) > 0)
        loops[loop].push_back(produce);
      else if (channel.getDepth() == 1 && chip && chip->stagesLoads() &&
               channel.getEngine() == Engine::Threads)
        stageInRegisters(loop, produce, *chip);
    }
    for (auto &[loop, loads] : loops)
      prefetch(loop, loads);
  }
};
} // namespace

} // namespace mlir::tile
