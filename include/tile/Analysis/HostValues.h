// The numbers that the host computes from the arguments of a call, as the launch plan writes them.

#ifndef TILE_ANALYSIS_HOSTVALUES_H
#define TILE_ANALYSIS_HOSTVALUES_H

#include "tile/Dialect/Dialect.h"

namespace mlir::tile {

/// A constant, or a list such as `["muli", ["size", 0, 1], 64]`.
using HostValue = llvm::json::Value;

/// Fails, with an error, if `value` takes more than integer arithmetic on the arguments.
FailureOr<HostValue> hostValueOf(Value value);
HostValue hostOriginOf(GridOriginOp origin);
HostValue hostAddressOf(Value buffer);
FailureOr<HostValue> hostSizeOf(Value buffer, int64_t dim);
/// In elements.
FailureOr<HostValue> hostStrideOf(Value buffer, int64_t dim);

/// Equal values have equal keys.
inline std::string keyOf(const HostValue &value) { return llvm::formatv("{0}", value); }
/// The argument of the kernel's function whose value or address is passed on as it is, or null.
Value argumentBehind(const HostValue &value, KernelOp kernel);

} // namespace mlir::tile

#endif // TILE_ANALYSIS_HOSTVALUES_H
