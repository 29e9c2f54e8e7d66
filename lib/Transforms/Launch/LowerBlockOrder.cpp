// The hardware starts the blocks of a launch in row-major order, and limits how many there are. A
// kernel that wants another order, or more blocks, computes its indices from the hardware's:
//
//   kernel (x, y) in (X, Y) raster_group 8      kernel (x', y') in (X, Y)
//     body(x, y)                           =>     y, x = rasterize y' X + x' in (Y, X) group 8
//                                                 body(x, y)

#include "tile/Transforms/Launch/BlockOrder.h"
#include "tile/Transforms/Passes.h"
#include "tile/Transforms/Rasterize.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILELOWERBLOCKORDER
#include "tile/Transforms/Passes.h.inc"

/// A grid that is too long for one launch takes several, each of which is told where it starts.
/// Whether a dynamic grid is too long is known only at a call, which then asks for a variant of the
/// kernel with `split_grid`.
static bool mayBeSplit(KernelOp kernel, unsigned dim) {
  constexpr int64_t kLongestInYAndZ = 65535;
  std::optional<int64_t> extent = getConstantIntValue(kernel.getGrid()[dim]);
  if (kernel.getPersistent() || extent == 1)
    return false;
  // Blocks must still start in row-major order, so if y is split, each launch covers a single z.
  return hasOption(kernel, "split_grid") || (dim > 0 && extent > kLongestInYAndZ) ||
         (dim == 2 && mayBeSplit(kernel, 1));
}

static bool mayBeReordered(KernelOp kernel) {
  // A block that waits for another may count on the order in which they start.
  auto mayWait = [](Operation *op) {
    return syncScopeOf(op) >= SyncScope::Cluster || isa<scf::WhileOp>(op) ||
           (isa<AtomicOp>(op) && !op->use_empty());
  };
  return !hasOption(kernel, "disable_block_reordering") && !kernel.getPersistent() &&
         !kernel.getRasterGroup() && kernel.getClusterSize() == 1 && !containsOp(kernel, mayWait);
}

void lowerBlockOrder(KernelOp kernel, const Chip &chip) {
  Block *body = kernel.getBody();
  std::optional<unsigned> reversed;
  if (chip.isGpu() && body->getOps<GridOriginOp>().empty() && mayBeReordered(kernel)) {
    reversed = orderLongestFirst(kernel);
    orderAlongStores(kernel);
  }
  auto uses = llvm::map_to_vector(body->getArguments(), [](Value index) {
    return llvm::to_vector(llvm::make_pointer_range(index.getUses()));
  });
  ScalarBuilder b(kernel.getLoc(), kernel.getContext());
  b.setInsertionPointToStart(body);
  ValueRange grid = kernel.getGrid();
  auto indices = llvm::to_vector_of<Value>(body->getArguments());
  if (chip.isGpu() && body->getOps<GridOriginOp>().empty())
    for (unsigned dim = 0; dim < 3; ++dim)
      if (mayBeSplit(kernel, dim))
        indices[dim] = assumeBelow(b, b.add(indices[dim], GridOriginOp::create(b, dim)), grid[dim]);
  if (kernel.getRasterGroup())
    llvm::copy(placeInGrid(b, kernel, b.add(b.mul(indices[1], grid[0]), indices[0])),
               indices.begin());
  if (reversed)
    indices[*reversed] = countBackwards(b, indices[*reversed], grid[*reversed]);
  kernel.removeRasterGroupAttr();
  kernel.setRasterColumns(false);
  for (auto [index, operands] : llvm::zip(indices, uses))
    for (OpOperand *operand : operands)
      operand->set(index);
  lowerRasterize(kernel);
}

namespace {
struct LowerBlockOrder : impl::TileLowerBlockOrderBase<LowerBlockOrder> {
  void runOnOperation() override {
    auto lower = [](KernelOp kernel, const Chip &chip) {
      lowerBlockOrder(kernel, chip);
      return success();
    };
    if (failed(forEachKernel(getOperation(), lower)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
