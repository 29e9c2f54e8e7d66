#ifndef TILE_DIALECT_OPS_TD
#define TILE_DIALECT_OPS_TD

include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "mlir/Interfaces/ViewLikeInterface.td"
include "tile/Dialect/Base.td"
include "tile/Dialect/Interfaces.td"

include "tile/Dialect/ControlOps.td"
include "tile/Dialect/MemoryOps.td"
include "tile/Dialect/ComputeOps.td"
include "tile/Dialect/AsyncOps.td"
include "tile/Dialect/ThreadOps.td"
include "tile/Dialect/ExplicitOps.td"
include "tile/Dialect/InstructionOps.td"

#endif // TILE_DIALECT_OPS_TD
