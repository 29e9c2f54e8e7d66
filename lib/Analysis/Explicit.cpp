#include "tile/Analysis/Explicit.h"

namespace mlir::tile {

bool usesGeneratedBarriers(Operation *op) {
  return llvm::any_of(op->getOperands(), [](Value operand) {
    auto barriers = operand.getDefiningOp<BarriersOp>();
    return barriers && barriers.getGenerated();
  });
}

ExplicitRoles::ExplicitRoles(KernelOp kernel) {
  kernel.walk([&](Operation *op) {
    if (isSplitBarrier(op))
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
