// Mbarriers, commit groups and the cluster's barrier.

#include "tile/Conversion/NVVM/NvvmEmitter.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

Value NvvmEmitter::barrierAt(BarriersOp barriers, Value index) {
  if (!barriers.getOffset())
    fail(barriers, "has no place for its barriers; run --tile-allocate-shared first");
  Value base = sharedPointer(static_cast<int64_t>(barriers.getOffset().value_or(0)));
  return LLVM::GEPOp::create(b, base.getType(), b.getI64Type(), base, index);
}

bool NvvmEmitter::initializeBarriers() {
  SmallVector<BarriersOp> arrays = collect<BarriersOp>(kernel);
  if (arrays.empty())
    return false;
  b.when(b.equal(threadIndex(), 0), [&] {
    for (BarriersOp barriers : arrays) {
      locate(barriers, barriers);
      for (auto [index, count] : llvm::enumerate(barriers.getCounts())) {
        InlinePtx ptx(b);
        std::string address = ptx.input(barrierAt(barriers, b.i32(static_cast<int64_t>(index))));
        ptx.emit(llvm::formatv("mbarrier.init.shared::cta.b64 [{0}], {1};", address, count));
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

void NvvmEmitter::emitAwait(AwaitOp wait) {
  locate(wait, wait.getBarriers());
  Value barrier = barrierOf(wait), parity = valueOf(wait.getParity(), uniform);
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
  Value barrier = barrierOf(arrive);
  Value bytes = arrive.getBytes() ? valueOf(arrive.getBytes(), uniform) : Value();
  auto plainly = [&] {
    InlinePtx ptx(b);
    Value rank = arrive.getRank() ? valueOf(arrive.getRank(), uniform) : Value();
    std::string address = ptx.input(rank ? inPeer(barrier, rank) : barrier);
    std::optional<int64_t> known = bytes ? getConstantIntValue(bytes) : std::nullopt;
    std::string count = !bytes ? "" : ", " + (known ? std::to_string(*known) : ptx.input(bytes));
    ptx.emit(llvm::formatv(
        "mbarrier.arrive{0}{1}.shared::{2}.b64 _, [{3}]{4};", bytes ? ".expect_tx" : "",
        rank && storesToPeers ? ".release.cluster" : "", rank ? "cluster" : "cta", address, count));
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
  case Arrival::Warps:
  case Arrival::PairWarps: {
    // In a pair, the first lane arrives here and the second at the other block.
    Value partner = arrive.getRank() ? valueOf(arrive.getRank(), uniform) : Value();
    if (partner)
      barrier = inPeer(barrier, b.select(b.equal(laneIndex(), 0), clusterRank(), partner));
    InlinePtx ptx(b);
    std::string guard = ptx.guard(b.less(laneIndex(), partner ? 2 : 1));
    ptx.emit(llvm::formatv("{0}mbarrier.arrive.shared::{1}.b64 _, [{2}];", guard,
                           partner ? "cluster" : "cta", ptx.input(barrier)));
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
