#ifndef TILE_PIPELINE_PASSES_TD
#define TILE_PIPELINE_PASSES_TD

include "tile/Dialect/PassBase.td"

def TileCompile : Tile_Pass<"tile-compile"> {
  let summary = "Runs the whole pipeline, from tile kernels or linalg to the LLVM dialect";
  let description = [{
    It starts with `--convert-linalg-to-tile`. On the output of any of its passes it goes on from
    there, and so it leaves its own output as it is.

    Expects a target, as its option or in `tile.target`, and
    [IR that it accepts](mlir.md#what-a-module-may-hold).
  }];
  let options = [Option<"target", "target", "std::string", "",
                        "The chip, such as sm_90a, in place of the module's own">,
                 Option<"stopAfter", "stop-after", "std::string", "",
                        "The last pass to run, such as tile-infer-layouts">,
                 ListOption<"tileSizes", "tile-sizes", "int64_t",
                            "A size for each loop, for the linalg ops with so many; 0 is the default">];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::LLVM::LLVMDialect",
                           "::mlir::NVVM::NVVMDialect", "::mlir::cf::ControlFlowDialect",
                           "::mlir::math::MathDialect", "::mlir::linalg::LinalgDialect",
                           "::mlir::bufferization::BufferizationDialect",
                           "::mlir::ROCDL::ROCDLDialect",
                           "::mlir::spirv::SPIRVDialect"];
}

#endif // TILE_PIPELINE_PASSES_TD
