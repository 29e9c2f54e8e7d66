// The steps of `convert-linalg-to-tile`, in their order.

#ifndef TILE_CONVERSION_LINALG_STEPS_H
#define TILE_CONVERSION_LINALG_STEPS_H

#include "tile/Dialect/Target.h"

namespace mlir::tile {

/// Inlines every call, and erases the functions that were only there to be called.
LogicalResult inlineCalls(ModuleOp module);

/// Upstream takes an output that a body does not read for dead, even if the op writes only a part.
void keepPartialOutputs(func::FuncOp function);
/// Turns the ops that make tensors, such as a pad or a constant, into linalg ops.
LogicalResult decomposeTensorOps(func::FuncOp function);
/// Leaves `linalg.generic` as the only linalg op, but for those that `keeps` picks.
LogicalResult generalize(func::FuncOp function, function_ref<bool(Operation *)> keeps);
/// Merges elementwise ops into their consumers, and splits the reductions that have few outputs.
LogicalResult fuseTensorOps(func::FuncOp function);
/// Afterwards the function takes and returns memrefs, and never writes what was a tensor argument.
LogicalResult bufferizeFunction(func::FuncOp function);
/// Canonicalizes, with these patterns too.
void simplify(func::FuncOp function, function_ref<void(RewritePatternSet &)> addPatterns = {});

/// Says in the arguments' attributes which sizes must agree, so that each call checks them.
LogicalResult recordSizes(func::FuncOp function);
/// Makes each result an allocation of its own, or a reshape of one.
void separateResults(func::FuncOp function);
/// Turns the results, and the other allocations that are still used, into arguments.
LogicalResult passAllocations(func::FuncOp function);

/// Lowers the linalg ops and the allocations inside a kernel.
LogicalResult lowerInsideKernel(KernelOp kernel, const Chip &chip);

} // namespace mlir::tile

#endif // TILE_CONVERSION_LINALG_STEPS_H
