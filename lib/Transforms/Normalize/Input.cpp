#include "tile/Transforms/Normalize/Input.h"

#include "tile/Dialect/ElementTypes.h"

namespace mlir::tile {

static LogicalResult checkSize(Region &region, int64_t depth, int64_t loops, int64_t &count) {
  for (Operation &op : region.getOps()) {
    if (++count > kMostOperations)
      return emitError(op.getLoc()) << "the function has over " << kMostOperations << " operations";
    if (op.getNumRegions() == 0 || isa<linalg::CopyOp>(op))
      continue;
    int64_t innerLoops = loops + isa<scf::ForOp, scf::WhileOp>(op);
    if (depth > kDeepestNest || innerLoops > kDeepestLoops)
      return emitError(op.getLoc()) << "loops nest at most " << kDeepestLoops
                                    << " deep, and loops and branches together " << kDeepestNest;
    for (Region &inner : op.getRegions())
      if (failed(checkSize(inner, depth + 1, innerLoops, count)))
        return failure();
  }
  return success();
}

LogicalResult checkSize(func::FuncOp function) {
  int64_t count = 0;
  return checkSize(function.getBody(), 0, 0, count);
}

LogicalResult setTarget(ModuleOp module, StringRef name) {
  auto wanted = StringAttr::get(module.getContext(), name);
  Attribute own = module->getAttr(kTargetAttr);
  auto last = module->getAttrOfType<StringAttr>(kAfterAttr);
  if (own && own != wanted && last && last != "tile-check-input")
    return emitError(module.getLoc())
           << "the module is lowered for " << own << ", up to " << last.getValue()
           << ", so it cannot be compiled for " << name << "; start from the IR before the passes";
  module->setAttr(kTargetAttr, wanted);
  return success();
}

StringRef adviceFor(Operation *op) {
  constexpr StringLiteral kConvert = "run --convert-linalg-to-tile first, as --tile-compile does";
  StringRef byName =
      llvm::StringSwitch<StringRef>(op->getName().getStringRef())
          .Cases({"cf.assert", "func.call", "memref.load", "memref.store", "memref.alloc",
                  "memref.alloca", "tensor.empty", "affine.apply", "affine.min", "affine.max"},
                 kConvert)
          .Cases({"scf.forall", "scf.parallel", "affine.parallel"}, "use tile.parallel")
          .Cases({"scf.index_switch", "scf.execute_region"}, "use scf.if")
          .Case("builtin.unrealized_conversion_cast",
                "give its source the type that its users need")
          .Case("tile.assert", "use cf.assert outside a kernel")
          .Case("vector.print", "use tile.print")
          .Case("vector.contract", "use linalg.matmul or tile.gemm")
          .Cases({"vector.reduction", "vector.multi_reduction"}, "use linalg.reduce or tile.reduce")
          .Cases({"memref.atomic_rmw", "memref.generic_atomic_rmw"}, "use tile.atomic")
          .Cases({"memref.get_global", "memref.global"}, "pass the buffer as an argument")
          .Cases({"memref.view", "memref.reinterpret_cast", "memref.reshape"},
                 "use expand_shape, collapse_shape or a slice, or tile.view")
          .Cases({"linalg.pack", "linalg.unpack"},
                 "use tensor.pad, tensor.expand_shape and linalg.transpose")
          .Case("arith.index_castui", "use arith.index_cast, with arith.extui or arith.trunci")
          .Default("");
  if (!byName.empty())
    return byName;
  if (isa<linalg::LinalgOp>(op))
    return kConvert;
  return llvm::StringSwitch<StringRef>(op->getName().getDialectNamespace())
      .Case("affine", "run --lower-affine first")
      .Case("arith", "run --arith-expand first, or spell it out in other arith ops")
      .Case("math", "run --math-expand-ops first, or spell it out in other math ops")
      .Case("cf", "use scf.if, scf.for and scf.while")
      .Case("func", "use func.call of a function in this module")
      .Case("memref", "use memref.subview, memref.load, memref.store and linalg.copy")
      .Case("tensor", "use slices, tensor.pad, the two reshapes, or linalg.generic")
      .Case("vector", "use scalars in a tile.parallel, whose accesses the compiler widens")
      .Cases({"llvm", "nvvm", "rocdl"}, "use the tile dialect's ops for threads and warps")
      .Default("use linalg, scalar arith and math, scf, or the tile dialect");
}

bool canPromiseAlignment(ShapedType type) {
  constexpr double kBufferBits = 0x1p34;
  auto bits = static_cast<double>(bitsOf(type.getElementType()));
  for (int64_t size : type.getShape())
    bits *= static_cast<double>(size);
  return bits > 0 && bits < kBufferBits;
}

} // namespace mlir::tile
