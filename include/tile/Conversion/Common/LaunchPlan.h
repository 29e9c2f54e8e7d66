// What the host must do to launch a function's kernels, as JSON. docs/architecture.md has the form.

#ifndef TILE_CONVERSION_COMMON_LAUNCHPLAN_H
#define TILE_CONVERSION_COMMON_LAUNCHPLAN_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

constexpr StringLiteral kLaunchPlanAttr = "tile.launch_plan";

/// A number that the host computes from the arguments of a call.
using HostValue = llvm::json::Value;

/// Fails, with an error, if `value` takes more than integer arithmetic on the arguments.
FailureOr<HostValue> hostValueOf(Value value);
HostValue hostAddressOf(Value buffer);
FailureOr<HostValue> hostSizeOf(Value buffer, int64_t dim);
/// In elements.
FailureOr<HostValue> hostStrideOf(Value buffer, int64_t dim);

/// Sets `written` on the scalars from which the kernel computes an address that it writes to.
void markWrittenPointers(KernelOp kernel, llvm::json::Array &parameters);

} // namespace mlir::tile

#endif // TILE_CONVERSION_COMMON_LAUNCHPLAN_H
