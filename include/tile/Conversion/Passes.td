#ifndef TILE_CONVERSION_PASSES_TD
#define TILE_CONVERSION_PASSES_TD

include "tile/Dialect/PassBase.td"

def ConvertLinalgToTile : Tile_Pass<"convert-linalg-to-tile"> {
  let summary = "Turns a function of linalg ops into kernels, and lowers upstream's ops inside kernels";
  let description = [{
    It inlines calls first, and leaves a function with nothing to lower as it is.
    [Linalg as input](linalg.md) says what it fuses and how it tiles.

    Expects a target, as its option or in `tile.target`, and functions of one block.
  }];
  let options = [Option<"target", "target", "std::string", "",
                        "The chip, such as sm_90a, in place of the module's own">,
                 ListOption<"tileSizes", "tile-sizes", "int64_t",
                            "A size for each loop, for the linalg ops with so many; 0 is the default">];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::affine::AffineDialect",
                           "::mlir::bufferization::BufferizationDialect",
                           "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
                           "::mlir::tensor::TensorDialect"];
}

def ConvertTileToNVVM : Tile_Pass<"convert-tile-to-nvvm"> {
  let summary = "Lowers kernels to one thread's program in the LLVM and NVVM dialects";
  let description = [{
    Expects an NVIDIA chip in `tile.target`, and what `--tile-verify-lowered` checks.
  }];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::LLVM::LLVMDialect",
                           "::mlir::NVVM::NVVMDialect", "::mlir::cf::ControlFlowDialect",
                           "::mlir::math::MathDialect"];
}

def ConvertTileToROCDL : Tile_Pass<"convert-tile-to-rocdl"> {
  let summary = "Lowers kernels to one thread's program in the LLVM and ROCDL dialects";
  let description = [{
    Expects an AMD chip in `tile.target`, and what `--tile-verify-lowered` checks.
  }];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::LLVM::LLVMDialect",
                           "::mlir::ROCDL::ROCDLDialect", "::mlir::cf::ControlFlowDialect",
                           "::mlir::math::MathDialect"];
}

def ConvertTileToSPIRV : Tile_Pass<"convert-tile-to-spirv"> {
  let summary = "Lowers kernels to compute shaders in the SPIR-V dialect";
  let description = [{
    The shaders have only booleans, unsigned 32-bit words and float32.

    Expects `webgpu` or `metal` in `tile.target`, and what `--tile-verify-lowered` checks.
  }];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::LLVM::LLVMDialect",
                           "::mlir::math::MathDialect", "::mlir::spirv::SPIRVDialect"];
}

def ConvertTileToCPU : Tile_Pass<"convert-tile-to-cpu"> {
  let summary = "Lowers kernels to host functions in the LLVM dialect";
  let description = [{
    It makes `cpu` the module's target.

    Expects what `--tile-verify-normalized` checks, no tensors, and no op that names threads.
  }];
  let dependentDialects = ["::mlir::tile::TileDialect", "::mlir::LLVM::LLVMDialect",
                           "::mlir::cf::ControlFlowDialect", "::mlir::math::MathDialect",
                           "::mlir::linalg::LinalgDialect"];
}

#endif // TILE_CONVERSION_PASSES_TD
