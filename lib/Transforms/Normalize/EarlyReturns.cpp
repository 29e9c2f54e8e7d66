// The tracer puts what follows a `return` under a branch. Where only some threads return, a barrier
// there would wait for ever, so all threads go on taking the barriers, and skip the rest:
//
//   if stays:                      for k:
//     for k: A; barrier; B    =>     if stays: A
//                                    barrier
//                                    if stays: B

#include "tile/Transforms/Normalize/Threads.h"
#include "tile/Transforms/Passes.h"

namespace mlir::tile {

/// Whether a thread that does not take `branch` can run `op` before it, and get the same value.
static bool canRunBefore(scf::IfOp branch, Operation *op) {
  auto load = dyn_cast<LoadOp>(op);
  if (!load)
    return op->getNumRegions() == 0 && isMemoryEffectFree(op);
  // A read outside a parameter's bounds is safe, while a computed address may be invalid.
  return isa<BlockArgument>(load.getBuffer()) && !Effects::of(branch).mayWrite(load.getBuffer());
}

/// Moves the ops that compute `value` out of the branch.
static LogicalResult computeBefore(scf::IfOp branch, Value value) {
  Operation *op = value.getDefiningOp();
  if (!branch->isAncestor(value.getParentBlock()->getParentOp()))
    return success();
  if (!op || !canRunBefore(branch, op) || llvm::any_of(op->getOperands(), [&](Value operand) {
        return failed(computeBefore(branch, operand));
      }))
    return failure();
  op->moveBefore(branch);
  return success();
}

/// Puts the statements of a block under a test. Where that fails, the block yields zeros.
static void guardBlock(Block &block, Value condition) {
  Operation *yield = block.getTerminator();
  ScalarBuilder b(yield);
  auto branch = scf::IfOp::create(b, yield->getOperandTypes(), condition, /*addThenBlock=*/true,
                                  /*addElseBlock=*/yield->getNumOperands() != 0);
  Block *inside = branch.thenBlock();
  inside->getOperations().splice(inside->end(), block.getOperations(), block.begin(),
                                 branch->getIterator());
  b.setInsertionPointToEnd(inside);
  scf::YieldOp::create(b, yield->getOperands());
  if (branch.elseBlock()) {
    b.setInsertionPointToEnd(branch.elseBlock());
    scf::YieldOp::create(
        b, llvm::map_to_vector(branch.getResultTypes(), [&](Type type) { return b.zero(type); }));
  }
  yield->setOperands(branch.getResults());
}

/// Lets all threads tell how often a loop runs, whether they take `branch` or not.
static LogicalResult computeBoundsBefore(scf::IfOp branch, Operation *op,
                                         const Divergence &divergence) {
  auto loop = dyn_cast<scf::ForOp>(op);
  return success(loop && !divergence.splitsThreads(loop) &&
                 succeeded(computeBefore(branch, loop.getLowerBound())) &&
                 succeeded(computeBefore(branch, loop.getUpperBound())) &&
                 succeeded(computeBefore(branch, loop.getStep())));
}

/// Moves a barrier, or a loop that holds one, out of the branch directly around it.
static LogicalResult hoistFromBranch(Operation *statement, const Divergence &divergence) {
  auto branch = cast<scf::IfOp>(statement->getParentOp());
  if (!isa<BarrierOp>(statement) && failed(computeBoundsBefore(branch, statement, divergence)))
    return failure();
  // The bounds of later loops must not be cut off from the threads that skip the branch.
  for (BarrierOp barrier : collect<BarrierOp>(branch))
    for (Operation *op = barrier->getParentOp(); op != branch; op = op->getParentOp())
      (void)computeBoundsBefore(branch, op, divergence);
  std::array<SmallVector<Operation *>, 2> cuts;
  SmallVector<Operation *> &own = cuts[statement->getBlock() == branch.thenBlock() ? 0 : 1];
  own.push_back(statement);
  if (Operation *next = statement->getNextNode(); !isa<scf::YieldOp>(next))
    own.push_back(next);
  splitBranch(branch, cuts);
  // Besides the statement, its new branch holds only what passes values in and out.
  auto alone = cast<scf::IfOp>(statement->getParentOp());
  for (Region &region : statement->getRegions())
    for (Block &block : region)
      guardBlock(block, alone.getCondition());
  moveStatements(alone.getThenRegion(), alone->getBlock(), alone->getIterator());
  alone.erase();
  return success();
}

/// What must next leave its branch: the barrier or a loop around it. Null once no branch around the
/// barrier splits the threads. It also leaves any uniform branch inside a divergent one, as a spare
/// barrier does no harm.
static Operation *nextToHoist(BarrierOp barrier, const Divergence &divergence) {
  Operation *innermost = nullptr;
  for (Operation *op = barrier; !isa<KernelOp, RolesOp>(op->getParentOp());
       op = op->getParentOp()) {
    if (!isa<scf::IfOp>(op->getParentOp()))
      continue;
    innermost = innermost ? innermost : op;
    if (divergence.splitsThreads(op->getParentOp()))
      return innermost;
  }
  return nullptr;
}

LogicalResult hoistBarriersAfterReturns(KernelOp kernel) {
  for (BarrierOp barrier : collect<BarrierOp>(kernel)) {
    while (barrier->hasAttr(kAfterReturnAttr)) {
      Divergence divergence(kernel);
      Operation *statement = nextToHoist(barrier, divergence);
      if (!statement)
        break;
      if (failed(hoistFromBranch(statement, divergence)))
        return emitError(barrier.getLoc())
               << "threads that have returned must still come to this barrier, but they cannot "
                  "tell how often; put it in a `for` loop whose bounds are computed before the "
                  "`return`, and are the same in all threads";
    }
  }
  return success();
}

} // namespace mlir::tile
