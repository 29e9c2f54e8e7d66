#ifndef TILE_CONVERSION_PASSES_TD
#define TILE_CONVERSION_PASSES_TD

include "tile/Dialect/PassBase.td"

def ConvertTileToNVVM : Tile_Pass<"convert-tile-to-nvvm"> {
  let summary = "Lowers kernels to one thread's program in the LLVM and NVVM dialects";
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::LLVM::LLVMDialect",
                           "::mlir::NVVM::NVVMDialect", "::mlir::cf::ControlFlowDialect",
                           "::mlir::math::MathDialect"];
}

def ConvertTileToROCDL : Tile_Pass<"convert-tile-to-rocdl"> {
  let summary = "Lowers kernels to one thread's program in the LLVM and ROCDL dialects";
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::LLVM::LLVMDialect",
                           "::mlir::ROCDL::ROCDLDialect", "::mlir::cf::ControlFlowDialect",
                           "::mlir::math::MathDialect"];
}

def ConvertTileToCPU : Tile_Pass<"convert-tile-to-cpu"> {
  let summary = "Lowers kernels to host functions in the LLVM dialect";
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::LLVM::LLVMDialect",
                           "::mlir::cf::ControlFlowDialect", "::mlir::math::MathDialect",
                           "::mlir::linalg::LinalgDialect"];
}

#endif // TILE_CONVERSION_PASSES_TD
