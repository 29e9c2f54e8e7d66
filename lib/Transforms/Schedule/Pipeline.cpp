// Gives the loads of a pipelined loop a multi-buffer, so that a later pass can run them ahead.
// The loop itself stays sequential. A load gets a multi-buffer only if that cannot change the
// result:
//  1. it overwrites its whole buffer, and nothing in the iteration uses the buffer before it or on
//     a path that skips it;
//  2. nothing outside the loop reads what the loop left in the buffer;
//  3. its source, addresses and guards depend on nothing that the loop changes, its index aside;
//  4. the loop has no handshake, after which others may have changed the source.

#include "tile/Analysis/Channels.h"
#include "tile/Analysis/Cycles.h"
#include "tile/Analysis/Explicit.h"
#include "tile/Analysis/Integers.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Transforms/Iterations.h"
#include "tile/Transforms/Passes.h"
#include "tile/Transforms/Schedule/MultiBuffers.h"
#include "tile/Transforms/Schedule/Overlap.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEPIPELINE
#include "tile/Transforms/Passes.h.inc"

/// Whether `op` comes after `first`, in its block or nested there.
static bool comesAfter(Operation *op, Operation *first) {
  Operation *statement = first->getBlock()->findAncestorOpInBlock(*op);
  return statement && first->isBeforeInBlock(statement);
}

/// Why the inputs of `op` cannot be known an iteration early, or the empty string.
static std::string dependenceOnLoop(scf::ForOp loop, const Effects &loopEffects, Operation *op,
                                    DenseSet<Operation *> &seen) {
  if (!seen.insert(op).second)
    return "";
  Effects effects = Effects::of(op);
  for (Value root : effects.reads)
    if (loopEffects.mayWrite(root) || spaceOf(root) == Space::Local)
      return "it depends on " + nameOf(root) + ", which the loop may change";
  if (containsOp(op, isObservable) || (!isa<ProduceOp>(op) && !effects.writes.empty()))
    return "its address comes from a statement with side effects";

  SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  if (isa<ProduceOp>(op))
    for (Operation *parent = op->getParentOp(); parent != loop; parent = parent->getParentOp())
      inputs.insert(cast<scf::IfOp>(parent).getCondition());
  for (Value input : inputs) {
    if (!loop.getRegion().isAncestor(input.getParentRegion()) || input == loop.getInductionVar() ||
        input.getDefiningOp<AllocOp>())
      continue;
    if (!input.getDefiningOp())
      return "it depends on a value that the loop carries";
    if (std::string reason = dependenceOnLoop(loop, loopEffects, input.getDefiningOp(), seen);
        !reason.empty())
      return reason;
  }
  return "";
}

static std::optional<Obstacle> multiBufferRefusal(scf::ForOp loop, ProduceOp produce,
                                                  Value buffer) {
  if (!buffer.getDefiningOp<AllocOp>() || !overwrites(produce, buffer))
    return Obstacle{"partial-write", "it fills only part of the buffer"};
  for (Operation *use : accessorsOf(buffer)) {
    if (produce->isAncestor(use))
      continue;
    if (isLeftInFlight(use) || (isa<GemmOp>(use) && cast<GemmOp>(use).getIsAsync()))
      return Obstacle{"explicit-use", "only the author knows when the use of the buffer is over"};
    if (loop->isAncestor(use) && !comesAfter(use, produce))
      return Obstacle{"carried-buffer", "the loop also uses what an earlier iteration left there"};
  }
  if (containsOp(loop, isHandshake) || containsOp(loop, llvm::IsaPred<AwaitPredecessorOp>))
    return Obstacle{"handshake", "the loop waits for other threads or blocks"};
  if (isReadOutside(loop, buffer))
    return Obstacle{"read-outside", "the buffer is read outside the loop"};
  DenseSet<Operation *> seen;
  if (std::string reason = dependenceOnLoop(loop, Effects::of(loop), produce, seen);
      !reason.empty())
    return Obstacle{"dependence", reason};
  return std::nullopt;
}

/// Whether an iteration multiplies for so long that all the next one's loads land meanwhile.
static bool outlastsItsLoads(scf::ForOp loop) {
  constexpr double kLatency = 1024;
  return loop->getAttrOfType<IntegerAttr>(kStagesAttr).getInt() > 1 &&
         tensorCyclesOf(loop) >= std::max(kLatency, bytesLoadedIn(loop) / kLoadBytesPerCycle);
}

/// Whether two loads may as well share a channel. Each wait stalls its warp, even for a slot that
/// is full, so they do if one statement needs both first, or if neither is likely to be late.
static bool canMerge(ProduceOp first, ProduceOp second, scf::ForOp loop) {
  WaitOp earlier = matchingWait(first), later = matchingWait(second);
  if (first->getBlock() != second->getBlock() || !second->isBeforeInBlock(earlier) ||
      engineOf(first) != engineOf(second))
    return false;
  return statementAfter(earlier) == statementAfter(later) ||
         (outlastsItsLoads(loop) && !mayBePutOff(statementAfter(earlier), loop) &&
          !mayBePutOff(statementAfter(later), loop));
}

/// Moves the loads of `first` into `second`, where all their operands are defined.
static void merge(ProduceOp first, ProduceOp second) {
  ChannelOp channel = channelOf(first.getChannel());
  if (matchingWait(first)->isBeforeInBlock(matchingWait(second)))
    matchingWait(second)->moveBefore(matchingWait(first));
  matchingWait(first).erase();
  second.getBody()->getOperations().splice(second.getBody()->begin(),
                                           first.getBody()->getOperations());
  first.erase();
  channel.erase();
}

static int64_t depthFor(scf::ForOp loop) {
  int64_t stages = loop->getAttrOfType<IntegerAttr>(kStagesAttr).getInt();
  IntegerFacts facts;
  Interval begin = facts.rangeOf(loop.getLowerBound()), end = facts.rangeOf(loop.getUpperBound());
  // Under an outer loop, spare slots already take the loads of the next round.
  if (loop->getParentOfType<LoopLikeOpInterface>() || begin.lo < 0 || end.hi - begin.lo >= stages)
    return stages;
  remarkAnalysis(loop, "stages-limited-by-iterations",
                 "loop: num_stages is lowered to the number of iterations");
  return std::max<int64_t>(1, end.hi - begin.lo);
}

static void pipeline(scf::ForOp loop) {
  SmallVector<ProduceOp> loads;
  for (ProduceOp produce : collect<ProduceOp>(loop)) {
    Operation *parent = produce->getParentOp();
    while (isa<scf::IfOp>(parent))
      parent = parent->getParentOp();
    Effects effects = Effects::of(produce);
    if (parent != loop || !isPlainLoad(produce) || effects.writes.size() != 1)
      continue;
    Value buffer = effects.writes.front();
    if (std::optional<Obstacle> obstacle = multiBufferRefusal(loop, produce, buffer)) {
      remarkMissed(produce, "load-not-pipelined",
                   "the load of {buffer} is not pipelined, as {reason}",
                   {{"buffer", buffer}, {"cause", obstacle->cause}, {"reason", obstacle->reason}});
      continue;
    }
    if (!loads.empty() && canMerge(loads.back(), produce, loop))
      merge(loads.pop_back_val(), produce);
    loads.push_back(produce);
  }
  if (loads.empty())
    return remarkMissed(loop, "not-pipelined", "loop: it has no load that can run ahead");

  int64_t depth = depthFor(loop);
  for (ProduceOp produce : loads) {
    ChannelOp channel = channelOf(produce.getChannel());
    // The stage that runs ahead is in registers.
    const Chip *chip = findChip(loop);
    bool isStaged = chip && chip->stagesLoads() && channel.getEngine() == Engine::Threads;
    channel.setDepth(isStaged ? 1 : depth);
    channel->setLoc(loop.getLoc());
    makeMultiBuffers(produce);
  }
}

namespace {
struct Pipeline : impl::TilePipelineBase<Pipeline> {
  void runOnOperation() override {
    for (KernelOp kernel : collect<KernelOp>(getOperation())) {
      for (scf::ForOp loop : collect<scf::ForOp>(kernel))
        if (auto stages = loop->getAttrOfType<IntegerAttr>(kStagesAttr);
            stages && stages.getInt() > 0)
          pipeline(loop);
      eraseUnusedBuffers(kernel);
    }
  }
};
} // namespace

} // namespace mlir::tile
