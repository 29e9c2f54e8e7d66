// The ops of programs that are written in terms of threads.
#include "tile/Conversion/GPU/GpuEmitter.h"

namespace mlir::tile {

Value GpuEmitter::electedFor(Operation *op) {
  if (distribution)
    return distribution->elected;
  return divergence.isPerThread(op) ? Value() : b.equal(threadWithin(op), 0);
}

int64_t GpuEmitter::barrierIdFor(ThreadRange key) {
  int64_t id = barrierIds.try_emplace(key, barrierIds.size() + 1).first->second;
  if (id >= kNamedBarriers)
    fail(kernel, "has more named barriers and groups of threads than the chip's 15 barriers");
  return id;
}

void GpuEmitter::emitBarrier(ThreadRange threads) {
  if (threads.size() == static_cast<int64_t>(kernel.getThreads()))
    emitBlockBarrier();
  else if (threads.size() == chip.warpSize)
    emitWarpBarrier();
  else
    emitNamedBarrier(barrierIdFor(threads), threads.size(), /*waits=*/true);
}

bool GpuEmitter::emitThreadOp(Operation *op, Instances instances) {
  if (auto barrier = dyn_cast<NamedBarrierOp>(op)) {
    auto id = static_cast<int64_t>(barrier.getId());
    uint64_t threads = llvm::alignTo(barrier.getThreads(), chip.warpSize);
    if (threads != barrier.getThreads() && threads != kernel.getThreads())
      fail(op, llvm::formatv("counts whole warps, so on {0} its threads must be a multiple of {1}",
                             chip.name, chip.warpSize));
    // No role has an empty range.
    emitNamedBarrier(barrierIdFor({id, id}), static_cast<int64_t>(threads),
                     !barrier.getOnlyArrives());
    return true;
  }
  if (isa<WarpBarrierOp>(op)) {
    emitWarpBarrier();
    return true;
  }
  if (auto clock = dyn_cast<ClockOp>(op)) {
    uniform.values[clock] =
        LLVM::CallIntrinsicOp::create(b, b.getI64Type(), b.getStringAttr("llvm.readcyclecounter"),
                                      ValueRange())
            .getResult(0);
    return true;
  }
  if (auto ballot = dyn_cast<BallotOp>(op)) {
    Value votes = emitBallot(valueOf(ballot.getPredicate(), uniform));
    uniform.values[ballot] = votes;
    return true;
  }
  if (auto barrier = dyn_cast<GridBarrierOp>(op)) {
    emitBarrier(threadsOf(op));
    b.when(b.equal(threadWithin(op), 0), [&] { arriveAndSpin(barrier, [] { return Value(); }); });
    emitBarrier(threadsOf(op));
    return true;
  }
  if (!isa<ThreadIdOp, ShuffleOp, PrintOp, AssertOp>(op))
    return false;
  for (Instance &instance : instances) {
    SmallVector<Value> operands = valuesOf(op->getOperands(), instance);
    auto isActive = [&] { return b.both(b.all(instance.conditions), electedFor(op)); };
    if (auto print = dyn_cast<PrintOp>(op)) {
      b.when(isActive(), [&] { emitPrint(print, operands); });
    } else if (auto assertion = dyn_cast<AssertOp>(op)) {
      // An idle instance's condition may be undefined, which only a select keeps out of the branch.
      Value fails = b.select(isActive(), b.negate(operands.front()), b.zero(b.getI1Type()));
      b.when(fails, [&] { emitFailure(assertion); });
    } else {
      auto move = dyn_cast<ShuffleOp>(op);
      Value value = move ? shuffle(move.getMode(), operands[0], operands[1],
                                   static_cast<int64_t>(move.getWidth().value_or(chip.warpSize)))
                         : threadIndex();
      instance.values[op->getResult(0)] = value;
    }
  }
  return true;
}

} // namespace mlir::tile
