#include "tile/Transforms/Iterations.h"

namespace mlir::tile {

static void addInputs(Operation *scope, Operation *op, SetVector<Operation *> &inputs) {
  SetVector<Value> values(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), values);
  for (Value value : values) {
    Operation *input = value.getDefiningOp();
    if (!input || !scope->isProperAncestor(input) || inputs.contains(input))
      continue;
    addInputs(scope, input, inputs);
    inputs.insert(input);
  }
}

SetVector<Operation *> inputsWithin(Operation *scope, Operation *op) {
  SetVector<Operation *> inputs;
  addInputs(scope, op, inputs);
  return inputs;
}

Operation *cloneWithInputs(OpBuilder &builder, Operation *scope, Operation *op,
                           IRMapping &mapping) {
  for (Operation *input : inputsWithin(scope, op))
    if (!mapping.contains(input))
      builder.clone(*input, mapping);
  return mapping.contains(op) ? mapping.lookup(op) : builder.clone(*op, mapping);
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

} // namespace mlir::tile
