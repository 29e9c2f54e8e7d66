// Blocks that run together can read whole rows of a transpose's source, or write whole rows of its
// result, but not both. Memory loses more on scattered writes, so the order follows the stores.

#include "tile/Analysis/Integers.h"
#include "tile/Analysis/Remarks.h"
#include "tile/Analysis/Sharing.h"
#include "tile/Transforms/Launch/BlockOrder.h"

namespace mlir::tile {

/// The bits of those of the first two block indices that move the accesses of `tensor` by `op`
/// along its rows.
static unsigned indicesAlongRows(Operation *op, Value tensor, BlockDependence &dependence) {
  SmallVector<ElementAccess> accesses = elementAccessesIn(op);
  ElementAccess *access =
      llvm::find_if(accesses, [&](const ElementAccess &each) { return each.buffer == tensor; });
  SmallVector<OpFoldResult> indices =
      access == accesses.end() ? Window::of(tensor).origin : getAsOpFoldResult(access->indices);
  auto column = indices.size() < 2 ? Value() : dyn_cast<Value>(indices.back());
  return column && hasUnitInnerStride(rootOf(tensor)) ? dependence.of(column) & 3 : 0;
}

void orderAlongStores(KernelOp kernel) {
  constexpr unsigned kX = 1, kY = 2;
  std::optional<int64_t> rows = getConstantIntValue(kernel.getGrid()[1]);
  // A gemm's blocks share what they load, and their order must serve that.
  if (!rows || *rows < 2 || containsOp(kernel, llvm::IsaPred<GemmOp>) ||
      !llvm::isInt<32>(IntegerFacts().rangeOf(kernel.getGrid()[0]).hi * *rows))
    return;
  BlockDependence dependence(kernel);
  unsigned loads = 0, stores = 0;
  kernel->walk([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (isa<ShapedType>(operand.getType()) && spaceOf(operand) == Space::Global &&
          !isa<ViewLikeOpInterface, memref::DimOp>(op))
        (Effects::of(op).mayWrite(operand) ? stores : loads) |=
            indicesAlongRows(op, operand, dependence);
  });
  if (loads != kX || stores != kY)
    return;
  kernel.setRasterGroup(*rows);
  remarkPassed(kernel, "along-stores", "kernel: the blocks start in the order of what they store");
}

} // namespace mlir::tile
