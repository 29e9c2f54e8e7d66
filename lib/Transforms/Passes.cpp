#include "tile/Transforms/Passes.h"

namespace mlir::tile {

LogicalResult forEachKernel(ModuleOp module,
                            function_ref<LogicalResult(KernelOp, const Chip &)> transform) {
  for (KernelOp kernel : collect<KernelOp>(module)) {
    const Chip *chip = chipOf(module);
    if (!chip || failed(transform(kernel, *chip)))
      return failure();
  }
  return success();
}

} // namespace mlir::tile
