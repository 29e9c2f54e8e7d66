#include "tile/Transforms/Types/Statements.h"

#include "tile/Analysis/Aliases.h"
#include "tile/Dialect/Builder.h"

namespace mlir::tile {

/// The wrappers are marked rather than listed, since a rewrite may copy the loop that has them.
constexpr StringLiteral kWrapperAttr = "tile.statement";

static bool writes(Operation &op) { return !Effects::of(&op).writes.empty(); }

static void wrap(Operation *statement) {
  ScalarBuilder b(statement);
  auto wrapper = scf::IfOp::create(b, b.constant(b.getBoolAttr(true)), /*withElseRegion=*/false);
  wrapper->setAttr(kWrapperAttr, b.getUnitAttr());
  statement->moveBefore(wrapper.thenYield());
}

static void unwrap(scf::IfOp wrapper) {
  for (Operation &op : llvm::make_early_inc_range(wrapper.thenBlock()->without_terminator()))
    op.moveBefore(wrapper);
  wrapper.erase();
}

LogicalResult keepingStatementsWhole(Operation *root, function_ref<LogicalResult()> rewrite) {
  for (scf::ForOp loop : collect<scf::ForOp>(root))
    if (loop->hasAttr(kStageListAttr))
      for (Operation &op : llvm::make_early_inc_range(loop.getBody()->without_terminator()))
        if (op.getNumRegions() == 0 && op.use_empty() && writes(op))
          wrap(&op);
  LogicalResult result = rewrite();
  for (scf::IfOp branch : collect<scf::IfOp>(root))
    if (branch->removeAttr(kWrapperAttr) && llvm::count_if(*branch.thenBlock(), writes) <= 1)
      unwrap(branch);
  return result;
}

} // namespace mlir::tile
