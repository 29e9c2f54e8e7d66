// Chooses the engine of each transfer, once, and writes the choice into the IR:
//
//   copy A[...] to S        %ch = channel tma depth 1
//   ...                 =>  produce %ch { tma_load A[...] to S }
//   gemm S, ...             ...
//                           wait %ch
//                           gemm S, ...

#include "tile/Analysis/Aliases.h"
#include "tile/Analysis/AlignmentGuess.h"
#include "tile/Analysis/Channels.h"
#include "tile/Analysis/Explicit.h"
#include "tile/Analysis/Rectangles.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Transfer.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Im2col.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEASYNCCOPY
#include "tile/Transforms/Passes.h.inc"

static std::string titleOf(const Transfer &transfer) {
  return (onlyAdds(transfer.op) ? "add " : "copy ") + nameOf(transfer.source) + " to " +
         nameOf(transfer.dest) + ": ";
}

static StringRef titleOf(Engine engine, const Chip &chip) {
  if (engine == Engine::AsyncCopy && chip.vendor == Vendor::Amd)
    return "direct loads";
  return engine == Engine::Tma         ? "TMA"
         : engine == Engine::AsyncCopy ? "cp.async"
                                       : "plain accesses";
}

/// Why `cp.async` would be faster for a load that TMA can do, or the empty string.
static std::string tmaDrawback(const Transfer &transfer, IntegerFacts &facts, const Chip &chip) {
  constexpr int64_t kMostBoxes = 32, kSmallBoxBytes = 1024;
  if (!transfer.sourceWindow || !transfer.refusal(Engine::AsyncCopy, facts, chip).empty())
    return "";
  int64_t box = ShapedType::getNumElements(tmaBox(*transfer.destWindow));
  if (transfer.elements / box > kMostBoxes && box * elementBytes(transfer.dest) <= kSmallBoxBytes)
    return "one thread would have to issue " + std::to_string(transfer.elements / box) + " boxes";
  // TMA must first fetch its tensor map and set up a barrier, which only more work can hide.
  auto kernel = transfer.op->getParentOfType<KernelOp>();
  if (transfer.elements <= transfer.vector * threadsOf(transfer.op).size() &&
      !transfer.op->getParentOfType<LoopLikeOpInterface>() &&
      !containsOp(kernel, llvm::IsaPred<GemmOp>))
    return "one instruction of each thread starts sooner";
  return "";
}

/// Threads can take wider accesses where they find the tile aligned when they run.
static void widenByGuess(Transfer &transfer, const Chip &chip) {
  AlignmentGuess guess = AlignmentGuess::of(transfer.op);
  if (guess.empty())
    return;
  IntegerFacts tested = guess.facts();
  transfer.vector = Transfer::of(transfer.op, tested, chip)->vector;
}

static FailureOr<Engine> chooseEngine(Transfer &transfer, IntegerFacts &facts, const Chip &chip) {
  bool isLoad = transfer.goes(Space::Global, Space::Shared);
  Engine engine = Engine::Threads;
  std::string notTma, notAsync;
  if (transfer.requested) {
    engine = *transfer.requested;
    if (std::string reason = transfer.refusal(engine, facts, chip); !reason.empty())
      return emitError(transfer.op->getLoc())
             << titleOf(transfer) << titleOf(engine, chip) << " was asked for, but " << reason
             << (isLeftInFlight(transfer.op) ? "; use T.copy" : "; drop prefer_instruction")
             << " to let the compiler choose";
  } else if (isLoad || transfer.goes(Space::Shared, Space::Global)) {
    static constexpr Engine kFastestFirst[] = {Engine::Tma, Engine::AsyncCopy};
    for (Engine faster : ArrayRef(kFastestFirst).take_front(isLoad ? 2 : 1)) {
      if (faster == Engine::Tma && chip.vendor != Vendor::Nvidia)
        continue;
      std::string reason = transfer.refusal(faster, facts, chip);
      if (reason.empty() && faster == Engine::Tma && isLoad)
        reason = tmaDrawback(transfer, facts, chip);
      if (reason.empty()) {
        engine = faster;
        break;
      }
      (faster == Engine::Tma ? notTma : notAsync) = reason;
    }
  }
  if (engine == Engine::Threads || (engine == Engine::AsyncCopy && !chip.landsContiguously()))
    widenByGuess(transfer, chip);
  Value inMemory = spaceOf(transfer.source) == Space::Fragment ? transfer.dest : transfer.source;
  bool isInRegisters = spaceOf(inMemory) == Space::Fragment;
  std::optional<int64_t> bytes;
  if (engine != Engine::Tma && !isInRegisters)
    bytes = transfer.vector * elementBytes(inMemory);
  remarkAnalysis(
      transfer.op, "transfer",
      "{operation} {source} to {dest}: {engine}[ of {bytes} bytes][ of {between}][; as {choice}]"
      "[; not TMA, as {not_tma}][; not {async_engine}, as {not_async}]",
      {{"operation", onlyAdds(transfer.op) ? "add" : "copy"},
       {"source", transfer.source},
       {"dest", transfer.dest},
       {"engine", titleOf(engine, chip)},
       {"bytes", bytes},
       {"between", isInRegisters ? "registers" : ""},
       {"choice", transfer.requested ? "asked" : ""},
       {"not_tma", notTma},
       {"async_engine", notAsync.empty() ? "" : titleOf(Engine::AsyncCopy, chip)},
       {"not_async", notAsync}});
  return engine;
}

static EvictionAttr evictionOf(const Transfer &transfer) {
  return transfer.op->getAttrOfType<EvictionAttr>("eviction");
}

static ParallelOp makeLoopAsync(const Transfer &transfer) {
  Operation *op = transfer.op;
  ParallelOp loop = isa<Im2colOp>(op) ? expandIm2col(cast<Im2colOp>(op))
                    : isCopy(op)      ? expandCopy(op)
                                      : cast<ParallelOp>(op);
  loop.setMaxVector(transfer.vector);
  loadAsynchronously(loop);
  return loop;
}

/// Waits just before the first statement that needs the load to have landed.
static void placeWait(ProduceOp produce) {
  Effects load = Effects::of(produce);
  Operation *last = produce;
  for (Operation *next = last->getNextNode(); next && !next->hasTrait<OpTrait::IsTerminator>();
       next = next->getNextNode()) {
    if (synchronizes(next) || load.conflictsWith(Effects::of(next)))
      break;
    last = next;
  }
  OpBuilder builder(produce.getContext());
  builder.setInsertionPointAfter(last);
  WaitOp::create(builder, produce.getLoc(), produce.getChannel(), 0);
}

static ProduceOp makeLoadAsync(KernelOp kernel, const Transfer &transfer, Engine engine) {
  Operation *op = transfer.op;
  ScalarBuilder b(op);
  b.setInsertionPointToStart(kernel.getBody());
  Value channel = ChannelOp::create(b, engine, threadsOf(op));
  b.setInsertionPoint(op);
  auto produce = ProduceOp::create(b, channel);
  Block *body = produce.getBody();
  b.setInsertionPointToStart(body);
  auto gather = dyn_cast<Im2colOp>(op);
  if (engine == Engine::Tma && gather) {
    lowerIm2colToTma(gather, produce);
  } else if (engine == Engine::Tma) {
    TmaLoadOp::create(b, op->getOperand(0), op->getOperand(1), Value(), Value(),
                      evictionOf(transfer), IntegerAttr(), IntegerAttr(), Value());
    op->erase();
  } else if (engine == Engine::Threads) {
    op->moveBefore(body, body->end());
  } else {
    makeLoopAsync(transfer)->moveBefore(body, body->end());
  }
  return produce;
}

static void makeTmaStore(KernelOp kernel, const Transfer &transfer) {
  Operation *op = transfer.op;
  bool isLastAccess = (onlyAdds(op) || !op->getParentOfType<LoopLikeOpInterface>()) &&
                      dependentsOf(op, transfer.dest, kernel).empty();
  ScalarBuilder b(op);
  // TMA cannot store a tile that starts before its tensor, or stop at the end of a slice. Threads
  // take the few tiles that do.
  const Window &dest = *transfer.destWindow;
  IntegerFacts facts;
  Value isPlain, whole = op->getOperand(1);
  for (auto [start, index] : llvm::zip(dest.origin, dest.indicesAt(b, {})))
    if (facts.rangeOf(start).lo < 0)
      isPlain = b.both(isPlain, b.negate(b.less(index, 0)));
  for (auto [limit, extent] : llvm::zip(dest.limits, dest.shape))
    isPlain = b.both(isPlain, b.negate(b.less(limit, extent)));
  if (!dest.limits.empty()) {
    auto unbounded = cast<SliceOp>(b.clone(*whole.getDefiningOp()));
    unbounded.getLimitsMutable().clear();
    whole = unbounded;
  }
  auto byTma = [&] {
    TmaStoreOp::create(b, op->getOperand(0), whole, evictionOf(transfer), !isLastAccess,
                       /*is_async=*/false, onlyAdds(op));
    return SmallVector<Value>();
  };
  b.branch(isPlain, byTma, [&] {
    expandCopy(b.clone(*op)).removeEngineAttr();
    return SmallVector<Value>();
  });
  op->erase();
}

/// Joins `later` with the nearest load before it of another part of the same buffer. They are then
/// in flight together, and may fill the whole buffer, which lets them run ahead. Gives that load,
/// which is erased, or null.
static ProduceOp joinParts(ProduceOp later) {
  auto isTma = [](ProduceOp load) { return engineOf(load) == Engine::Tma; };
  Effects own = Effects::of(later);
  SmallVector<Operation *> between;
  for (Operation *op = later->getPrevNode(); op && isTma(later); op = op->getPrevNode()) {
    Effects effects = Effects::of(op);
    if (!synchronizes(op) && !effects.conflictsWith(own)) {
      between.push_back(op);
      continue;
    }
    auto earlier = dyn_cast<ProduceOp>(op);
    if (!earlier || !isTma(earlier) || effects.writes != own.writes ||
        !llvm::hasSingleElement(earlier.getChannel().getUsers()) ||
        llvm::any_of(between, [&](Operation *x) { return effects.conflictsWith(Effects::of(x)); }))
      return {};
    SmallVector<Operation *> parts;
    for (ProduceOp load : {earlier, later})
      llvm::append_range(parts, llvm::make_pointer_range(*load.getBody()));
    if (elementsSetBy(parts, own.writes.front()) == 0)
      return {};
    Block *body = later.getBody();
    body->getOperations().splice(body->begin(), earlier.getBody()->getOperations());
    ChannelOp channel = channelOf(earlier.getChannel());
    earlier.erase();
    channel.erase();
    return earlier;
  }
  return {};
}

static bool isInPipelinedLoop(Operation *op) {
  auto loop = op->getParentOfType<scf::ForOp>();
  return loop && loop->hasAttr(kStagesAttr);
}

static SmallVector<Operation *> possibleTransfersIn(KernelOp kernel) {
  auto ops = collectAny<CopyOp, Im2colOp, linalg::CopyOp, memref::CopyOp, ParallelOp>(kernel);
  llvm::erase_if(ops, [](Operation *op) { return op->getParentOfType<ProduceOp>(); });
  llvm::copy_if(collectAny<TmaLoadOp, TmaStoreOp>(kernel), std::back_inserter(ops), isLeftInFlight);
  return ops;
}

static LogicalResult chooseEngines(KernelOp kernel, const Chip &chip) {
  if (!chip.isGpu())
    return success();
  SmallVector<ProduceOp> loads;
  for (Operation *op : possibleTransfersIn(kernel)) {
    IntegerFacts facts;
    std::optional<Transfer> transfer = Transfer::of(op, facts, chip);
    if (!transfer)
      continue;
    FailureOr<Engine> engine = chooseEngine(*transfer, facts, chip);
    if (failed(engine))
      return failure();
    if (isLeftInFlight(op)) {
      if (*engine == Engine::AsyncCopy)
        makeLoopAsync(*transfer);
      continue;
    }
    // Plain accesses gain from a channel only if they can run ahead, which needs a free layout.
    bool canRunAhead = isInPipelinedLoop(op) && !op->hasAttr("layout");
    if (transfer->goes(Space::Global, Space::Shared) && (*engine != Engine::Threads || canRunAhead))
      loads.push_back(makeLoadAsync(kernel, *transfer, *engine));
    else if (*engine == Engine::Tma)
      makeTmaStore(kernel, *transfer);
  }
  SetVector<Operation *> joined(loads.begin(), loads.end());
  for (ProduceOp load : loads)
    joined.remove(joinParts(load));
  for (Operation *load : joined)
    placeWait(cast<ProduceOp>(load));
  return success();
}

namespace {
struct AsyncCopy : impl::TileAsyncCopyBase<AsyncCopy> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), chooseEngines)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
