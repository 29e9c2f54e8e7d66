// Channels as mbarriers, or as commit groups where one role both copies and waits.
//
// Each slot has a barrier that completes when it is full and, between roles, one that completes
// when it is empty again. Every count and parity is derived here.

#include "tile/Analysis/Channels.h"
#include "tile/Conversion/NVVM/NvvmEmitter.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

Value NvvmEmitter::barrierOf(ChannelOp channel, Value slot, bool isFull) {
  return barrierAt(channel.getOperation(),
                   b.add(slot, isFull ? 0 : static_cast<int64_t>(channel.getDepth())));
}

static Location locationOf(Operation *op, ChannelOp channel) {
  auto names = llvm::map_to_vector(effectsOf(channel).writes, bareNameOf);
  return NameLoc::get(StringAttr::get(op->getContext(), llvm::join(names, ", ")), op->getLoc());
}

void NvvmEmitter::initializeChannel(ChannelOp channel) {
  auto initialize = [&](bool isFull, int64_t arrivals) {
    for (int64_t slot = 0; slot < static_cast<int64_t>(channel.getDepth()); ++slot)
      initializeBarrier(barrierOf(channel, b.i32(slot), isFull), arrivals);
  };
  b.setLoc(locationOf(channel, channel));
  int64_t producers = threadsOf(usersOf<ProduceOp>(channel).front()).size();
  initialize(true, channel.getEngine() == Engine::Tma ? 1 : producers);
  if (crossesRoles(channel))
    initialize(false, threadsOf(usersOf<WaitOp>(channel).front()).size() / chip.warpSize *
                          (isPairedChannel(channel) ? 2 : 1));
}

void NvvmEmitter::waitUntilFree(ChannelOp channel, Cursor at) {
  // A fresh barrier counts as having completed the phase before its first.
  if (crossesRoles(channel))
    waitOnBarrier(barrierOf(channel, at.slot, false),
                  b.createOrFold<arith::XOrIOp>(at.phase, b.i32(1)));
}

void NvvmEmitter::emitDrain(DrainOp drain) {
  ChannelOp channel = channelOf(drain.getChannel());
  b.setLoc(locationOf(drain, channel));
  b.loop(b.i32(0), b.i32(static_cast<int64_t>(channel.getDepth())), b.i32(1), [&](Value) {
    Cursor at = advance(cursors[channel].produce, channel);
    b.when(isLeader(drain), [&] { waitUntilFree(channel, at); });
  });
}

void NvvmEmitter::emitProduce(ProduceOp produce) {
  ChannelOp channel = channelOf(produce.getChannel());
  Location loc = locationOf(produce, channel);
  b.setLoc(loc);
  Cursor at = advance(cursors[channel].produce, channel);
  fullBarrier = usesBarriers(channel) ? barrierOf(channel, at.slot, true) : Value();
  auto onFullBarrier = [&](StringRef before, const Twine &after = "") {
    InlinePtx ptx(b);
    ptx.emit(before + " [" + ptx.input(fullBarrier) + "]" + after + ";");
  };

  producing = produce;
  if (channel.getEngine() == Engine::Tma) {
    int64_t bytes = 0;
    for (Operation *load : collectAny<TmaLoadOp, TmaIm2colOp>(produce))
      bytes += totalBytes(load->getOperand(1));
    b.when(isLeader(produce), [&] {
      // Only threads that go on to arrive may wait, or the multi-buffer could lap them.
      waitUntilFree(channel, at);
      onFullBarrier("mbarrier.arrive.expect_tx.shared::cta.b64 _,", ", " + Twine(bytes));
      emitBlock(*produce.getBody(), uniform);
    });
  } else {
    waitUntilFree(channel, at);
    emitBlock(*produce.getBody(), uniform);
    b.setLoc(loc);
    bool isAsync = channel.getEngine() == Engine::AsyncCopy;
    if (fullBarrier)
      onFullBarrier(isAsync ? "cp.async.mbarrier.arrive.noinc.shared::cta.b64"
                            : "mbarrier.arrive.shared::cta.b64 _,");
    else if (isAsync)
      NVVM::CpAsyncCommitGroupOp::create(b);
  }
  producing = {};
}

void NvvmEmitter::emitWait(WaitOp wait) {
  ChannelOp channel = channelOf(wait.getChannel());
  b.setLoc(locationOf(wait, channel));
  Cursor at = advance(cursors[channel].wait, channel);
  if (usesBarriers(channel))
    waitOnBarrier(barrierOf(channel, at.slot, true), at.phase);
  else if (channel.getEngine() == Engine::AsyncCopy)
    NVVM::CpAsyncWaitGroupOp::create(b, static_cast<uint32_t>(wait.getAhead()));
}

void NvvmEmitter::emitRelease(ReleaseOp release) {
  ChannelOp channel = channelOf(release.getChannel());
  if (!crossesRoles(channel))
    return;
  b.setLoc(locationOf(release, channel));
  Cursor at = advance(cursors[channel].release, channel);
  // One lane arrives for its warp. A gemm is waited for by the warp as one, but other accesses of
  // the slot are each lane's own, and must all be done.
  bool isReadByLanes = llvm::any_of(usersOf<AllocOp>(channel), [](AllocOp multiBuffer) {
    return llvm::any_of(accessorsOf(multiBuffer), [](Operation *op) {
      auto gemm = dyn_cast<GemmOp>(op);
      return gemm ? gemm.getMmaAttr().getKind() != MmaKind::Warpgroup
                  : !isa<GemmWaitOp>(op) && !op->getParentOfType<ProduceOp>();
    });
  });
  if (isReadByLanes)
    emitWarpBarrier();
  Value barrier = barrierOf(channel, at.slot, false), partner = release.getPartner();
  if (partner)
    barrier = inPeer(barrier,
                     b.select(b.equal(laneIndex(), 0), clusterRank(), valueOf(partner, uniform)));
  InlinePtx ptx(b);
  std::string guard = ptx.guard(b.less(laneIndex(), partner ? 2 : 1));
  ptx.emit(llvm::formatv("{0}mbarrier.arrive.shared::{1}.b64 _, [{2}];", guard,
                         partner ? "cluster" : "cta", ptx.input(barrier)));
}

} // namespace mlir::tile
