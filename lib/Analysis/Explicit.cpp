#include "tile/Analysis/Explicit.h"

namespace mlir::tile {

bool isLeftInFlight(Operation *op) {
  if (auto copy = dyn_cast<CopyOp>(op))
    return copy.getIsAsync();
  if (isa<AsyncLoadOp>(op))
    return !op->getParentOfType<ProduceOp>();
  return isa<TmaGatherOp, TmaScatterOp, PeerStoreOp>(op) ||
         (isIssuedOnce(op) && !isa<ArriveOp>(op));
}

bool isPaired(Operation *op) {
  auto arrive = dyn_cast<ArriveOp>(op);
  return arrive ? arrive.getWho() == Arrival::PairGemms
                : isa<GemmOp, ScaleCopyOp>(op) && op->hasAttr("pair");
}

bool reachesPeer(Operation *op) {
  return TypeSwitch<Operation *, bool>(op)
             .Case([](ArriveOp arrive) { return arrive.getRank() != nullptr; })
             .Case([](TmaLoadOp load) { return load.getMulticast() || load.getBarrierRank(); })
             .Case([](TmaGatherOp load) { return load.getBarrierRank().has_value(); })
             .Default(llvm::IsaPred<PeerStoreOp>) ||
         isPaired(op);
}

ExplicitRoles::ExplicitRoles(KernelOp kernel) {
  kernel.walk([&](Operation *op) {
    if (isa<ArriveOp, AwaitOp>(op))
      for (Region *region = op->getParentRegion(); region; region = region->getParentRegion())
        if (isa<RolesOp>(region->getParentOp()))
          roles.insert(region);
  });
}

std::optional<ThreadRange> ExplicitRoles::around(Operation *op) const {
  for (Region *region = op->getParentRegion(); region; region = region->getParentRegion())
    if (roles.contains(region))
      return threadsOf(&region->front().front());
  return std::nullopt;
}

} // namespace mlir::tile
