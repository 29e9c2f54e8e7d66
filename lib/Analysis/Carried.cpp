#include "tile/Analysis/Carried.h"

namespace mlir::tile {

SmallVector<Value, 2> incomingValuesOf(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  Operation *op = argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
  unsigned position = argument ? argument.getArgNumber() : cast<OpResult>(value).getResultNumber();
  if (auto loop = dyn_cast<scf::ForOp>(op); loop && value != loop.getInductionVar()) {
    position -= argument ? 1 : 0;
    return {loop.getInitArgs()[position], loop.getYieldedValues()[position]};
  }
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return {branch.thenYield().getOperand(position), branch.elseYield().getOperand(position)};
  auto loop = dyn_cast<scf::WhileOp>(op);
  if (!loop)
    return {};
  if (argument && argument.getOwner() == loop.getBeforeBody())
    return {loop.getInits()[position], loop.getYieldOp().getOperand(position)};
  return {loop.getConditionOp().getArgs()[position]};
}

} // namespace mlir::tile
