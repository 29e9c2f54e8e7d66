// Removes the storage-only types: the 4-bit ones and f8E8M0FNU. Memory holds them packed, registers
// hold a byte for each, and a gemm multiplies a copy in a wider type.
//
// Upstream's narrow-type emulation flattens a memref to one dimension, which would lose the bounds
// of each dimension and the tiles that TMA moves, and it makes every store of one element atomic.

#include "tile/Dialect/ElementTypes.h"
#include "tile/Transforms/Expand.h"
#include "tile/Transforms/Passes.h"
#include "tile/Transforms/Types/NarrowTypes.h"
#include "tile/Transforms/Types/Rescale.h"
#include "tile/Transforms/Types/Statements.h"

namespace mlir::tile {

#define GEN_PASS_DEF_TILEEMULATENARROWTYPES
#include "tile/Transforms/Passes.h.inc"

/// The narrowest type that holds all the values of `type`, and that every chip multiplies.
static Type widened(Type type) {
  Builder b(type.getContext());
  if (auto integer = dyn_cast<IntegerType>(type))
    return IntegerType::get(b.getContext(), 8, integer.getSignedness());
  return isSubByte(type) ? b.getF16Type() : b.getF32Type();
}

static LogicalResult widenOperands(GemmOp gemm) {
  // The block-scaled instruction takes packed operands as they are.
  if (!gemm.getScales().empty())
    return success();
  for (OpOperand *operand : {&gemm.getAMutable(), &gemm.getBMutable(), &gemm.getCMutable()}) {
    Value tile = operand->get();
    Type element = getElementTypeOrSelf(tile);
    if (!isStorageOnly(element))
      continue;
    if (gemm.getIsAsync() || operand == &gemm.getCMutable())
      return emitError(gemm.getLoc())
             << "this gemm cannot take " << nameOf(tile)
             << ", whose type is only for storage; T.copy it to a tile of a wider type";
    ScalarBuilder b(gemm);
    Value wide =
        spaceOf(tile) == Space::Fragment
            ? allocFragment(b, tile, widened(element), bareNameOf(tile))
            : allocShared(b, shapedTypeOf(tile).getShape(), widened(element), bareNameOf(tile));
    CopyOp::create(b, tile, wide);
    operand->set(wide);
  }
  return success();
}

static LogicalResult emulate(func::FuncOp function) {
  for (GemmOp gemm : collect<GemmOp>(function))
    if (failed(widenOperands(gemm)))
      return failure();
  return failure(failed(packMemory(function)) || failed(emulateScalars(function)));
}

namespace {
struct EmulateNarrowTypes : impl::TileEmulateNarrowTypesBase<EmulateNarrowTypes> {
  void runOnOperation() override {
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (containsType(function, isStorageOnly) &&
          failed(keepingStatementsWhole(function, [&] { return emulate(function); })))
        return signalPassFailure();
  }
};
} // namespace

} // namespace mlir::tile
