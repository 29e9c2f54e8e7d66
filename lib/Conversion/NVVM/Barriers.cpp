// Mbarriers, commit groups and the cluster's barrier.

#include "tile/Analysis/Channels.h"
#include "tile/Conversion/NVVM/NvvmEmitter.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

Value NvvmEmitter::barrierAt(Operation *owner, Value index) {
  auto offset = owner->getAttrOfType<IntegerAttr>("offset");
  if (!offset)
    fail(owner, "has no place for its barriers; run --tile-allocate-shared first");
  Value base = sharedPointer(offset ? offset.getInt() : 0);
  return LLVM::GEPOp::create(b, base.getType(), b.getI64Type(), base, index);
}

Value NvvmEmitter::barrierAt(Value barriers, Value originalIndex) {
  return barrierAt(barriers.getDefiningOp(), valueOf(originalIndex, uniform));
}

void NvvmEmitter::initializeBarrier(Value barrier, int64_t arrivals) {
  InlinePtx ptx(b);
  ptx.emit(
      llvm::formatv("mbarrier.init.shared::cta.b64 [{0}], {1};", ptx.input(barrier), arrivals));
}

bool NvvmEmitter::initializeBarriers() {
  auto owners = llvm::filter_to_vector(collect<Operation *>(kernel), [](Operation *op) {
    if (auto channel = dyn_cast<ChannelOp>(op))
      return usesBarriers(channel) && !usersOf<ProduceOp>(channel).empty();
    auto gemm = dyn_cast<GemmOp>(op);
    return gemm ? gemm.isOnTensorMemory() && !gemm.getIsAsync() : isa<BarriersOp>(op);
  });
  if (owners.empty())
    return false;
  for (Operation *gemm : llvm::make_filter_range(owners, llvm::IsaPred<GemmOp>)) {
    gemmPhases[gemm] = b.variable(b.getI32Type(), "phase");
    b.write(gemmPhases[gemm], b.i32(0));
  }
  b.when(b.equal(threadIndex(), 0), [&] {
    for (Operation *owner : owners) {
      if (auto channel = dyn_cast<ChannelOp>(owner)) {
        initializeChannel(channel);
      } else if (auto barriers = dyn_cast<BarriersOp>(owner)) {
        locate(owner, barriers);
        for (auto [index, count] : llvm::enumerate(barriers.getCounts()))
          initializeBarrier(barrierAt(owner, b.i32(static_cast<int64_t>(index))), count);
      } else {
        locate(owner, cast<GemmOp>(owner).getC());
        initializeBarrier(barrierAt(owner, b.i32(0)), 1);
      }
    }
    b.setLoc(kernel.getLoc());
    if (kernel.getScratch() ||
        containsOp(kernel, llvm::IsaPred<TmaLoadOp, TmaIm2colOp, TmaGatherOp>))
      InlinePtx(b).emit("fence.proxy.async.shared::cta;");
    if (hasPeers)
      InlinePtx(b).emit("fence.mbarrier_init.release.cluster;");
  });
  return true;
}

void NvvmEmitter::waitOnBarrier(Value barrier, Value parity) {
  InlinePtx ptx(b);
  std::string address = ptx.input(barrier);
  ptx.emit(Twine("{\n.reg .pred done;\nretry:\nmbarrier.") + (chip.hasTma() ? "try" : "test") +
           "_wait.parity" + (storesToPeers ? ".acquire.cluster" : "") + ".shared::cta.b64 done, [" +
           address + "], " + ptx.input(parity) + ";\n@!done bra retry;\n}");
}

void NvvmEmitter::announce(Value barrier, Value bytes) {
  InlinePtx ptx(b);
  std::string address = ptx.input(barrier);
  ptx.emit("mbarrier.expect_tx.shared::cta.b64 [" + address + "], " + ptx.input(bytes) + ";");
}

void NvvmEmitter::emitArrive(ArriveOp arrive) {
  locate(arrive, arrive.getBarriers());
  Value barrier = barrierAt(arrive.getBarriers(), arrive.getIndex());
  Value bytes = arrive.getBytes() ? valueOf(arrive.getBytes(), uniform) : Value();
  auto plainly = [&] {
    InlinePtx ptx(b);
    Value rank = arrive.getRank() ? valueOf(arrive.getRank(), uniform) : Value();
    std::string address = ptx.input(rank ? inPeer(barrier, rank) : barrier);
    ptx.emit(
        llvm::formatv("mbarrier.arrive{0}{1}.shared::{2}.b64 _, [{3}]{4};",
                      bytes ? ".expect_tx" : "", rank && storesToPeers ? ".release.cluster" : "",
                      rank ? "cluster" : "cta", address, bytes ? ", " + ptx.input(bytes) : ""));
  };
  switch (arrive.getWho()) {
  case Arrival::Each:
    return plainly();
  case Arrival::Once:
    return issueOnce(arrive, plainly);
  case Arrival::Nobody:
    return announce(barrier, bytes);
  case Arrival::Copies: {
    InlinePtx ptx(b);
    ptx.emit("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [" + ptx.input(barrier) + "];");
    return;
  }
  case Arrival::Gemms:
  case Arrival::PairGemms:
    return issueOnce(arrive, [&] { commitGemms(barrier, isPaired(arrive)); });
  }
}

void NvvmEmitter::emitGroupWait(GroupWaitOp wait) {
  if (wait.getEngine() != Engine::Tma)
    NVVM::CpAsyncWaitGroupOp::create(b, static_cast<uint32_t>(wait.getPending()));
  else
    InlinePtx(b).emit(llvm::formatv("cp.async.bulk.wait_group{0} {1};",
                                    wait.getOnlyRead() ? ".read" : "", wait.getPending()));
}

Value NvvmEmitter::clusterRank() {
  return kernel.getClusterSize() == 1 ? b.i32(0) : NVVM::ClusterId::create(b, b.getI32Type());
}

Value NvvmEmitter::inPeer(Value pointer, Value rank) {
  InlinePtx ptx(b);
  std::string mapped = ptx.output(b.getI32Type()), own = ptx.input(pointer);
  return ptx
      .emit(llvm::formatv("mapa.shared::cluster.u32 {0}, {1}, {2};", mapped, own, ptx.input(rank)),
            /*isPure=*/true)
      .front();
}

void NvvmEmitter::emitClusterBarrier(bool ordersMemory) {
  InlinePtx(b).emit(ordersMemory ? "barrier.cluster.arrive;" : "barrier.cluster.arrive.relaxed;");
  InlinePtx(b).emit("barrier.cluster.wait;");
}

} // namespace mlir::tile
