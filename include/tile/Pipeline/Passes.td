#ifndef TILE_PIPELINE_PASSES_TD
#define TILE_PIPELINE_PASSES_TD

include "tile/Dialect/PassBase.td"

def TileCompile : Tile_Pass<"tile-compile"> {
  let summary = "Runs the whole pipeline, from traced IR to the LLVM dialect";
  let options = [Option<"target", "target", "std::string", "",
                        "The chip, such as sm_90a, in place of the module's own">];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::LLVM::LLVMDialect",
                           "::mlir::NVVM::NVVMDialect", "::mlir::cf::ControlFlowDialect",
                           "::mlir::math::MathDialect", "::mlir::linalg::LinalgDialect",
                           "::mlir::bufferization::BufferizationDialect",
                           "::mlir::ROCDL::ROCDLDialect"];
}

#endif // TILE_PIPELINE_PASSES_TD
