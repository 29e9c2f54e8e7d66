#include "tile/Transforms/Iterations.h"

namespace mlir::tile {

/// Leaves out the values that `known` maps, and what only those need.
static void addInputs(Operation *scope, Operation *op, const IRMapping &known,
                      SetVector<Operation *> &inputs) {
  SetVector<Value> values(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), values);
  for (Value value : values) {
    Operation *input = value.getDefiningOp();
    if (!input || !scope->isProperAncestor(input) || inputs.contains(input) ||
        known.contains(value))
      continue;
    addInputs(scope, input, known, inputs);
    inputs.insert(input);
  }
}

SetVector<Operation *> inputsWithin(Operation *scope, Operation *op) {
  SetVector<Operation *> inputs;
  addInputs(scope, op, IRMapping(), inputs);
  return inputs;
}

Operation *cloneWithInputs(OpBuilder &builder, Operation *scope, Operation *op,
                           IRMapping &mapping) {
  if (mapping.contains(op))
    return mapping.lookup(op);
  SetVector<Operation *> inputs;
  addInputs(scope, op, mapping, inputs);
  for (Operation *input : inputs)
    builder.clone(*input, mapping);
  return builder.clone(*op, mapping);
}

void mapViews(OpBuilder &builder, scf::ForOp loop, Value root, Value replacement,
              IRMapping &mapping) {
  mapping.map(root, replacement);
  auto isUsedInLoop = [&](Operation *view) {
    return llvm::any_of(accessorsOf(view->getResult(0)),
                        [&](Operation *use) { return loop->isAncestor(use); });
  };
  for (Operation *view : llvm::to_vector(root.getUsers()))
    if (isa<ViewLikeOpInterface>(view) && !loop->isAncestor(view) && isUsedInLoop(view))
      mapViews(builder, loop, view->getResult(0), builder.clone(*view, mapping)->getResult(0),
               mapping);
}

bool maySee(Operation *use, Operation *loop, Value root) {
  for (Operation *statement = use; !isa<KernelOp>(statement);
       statement = statement->getParentOp()) {
    for (Operation *op = statement; op; op = op->getPrevNode()) {
      if (op->isAncestor(loop))
        return true;
      if (overwrites(op, root))
        return false;
    }
  }
  // The use precedes the loop, and no outer loop comes back to it.
  return false;
}

bool isReadOutside(Operation *loop, Value root) {
  SmallVector<Operation *> opaqueOps = collectIf(loop->getParentOfType<KernelOp>(), isOpaque);
  return llvm::any_of(accessorsOf(root, opaqueOps), [&](Operation *use) {
    return !loop->isAncestor(use) && Effects::of(use).reads.contains(root) &&
           maySee(use, loop, root);
  });
}

bool isPrivateToIteration(scf::ForOp loop, Value root) {
  if (!root.getDefiningOp<AllocOp>())
    return false;
  if (!loop.isDefinedOutsideOfLoop(root))
    return true;
  auto first =
      llvm::find_if(*loop.getBody(), [&](Operation &op) { return Effects::of(&op).touches(root); });
  return first != loop.getBody()->end() && overwrites(&*first, root) && !isReadOutside(loop, root);
}

void eraseBetween(Operation *first, Operation *last) {
  Block *block = (first ? first : last)->getBlock();
  while (Operation *op = last ? last->getPrevNode() : &block->back()) {
    if (op == first)
      return;
    op->erase();
  }
}

void eraseDeadScalars(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (op.getNumRegions() == 0 && !isAllocation(&op) && isOpTriviallyDead(&op))
      op.erase();
}

} // namespace mlir::tile
