#ifndef TILE_CODEGEN_PTXWORKAROUNDS_H
#define TILE_CODEGEN_PTXWORKAROUNDS_H

namespace llvm {
class Instruction;
class Module;
} // namespace llvm

namespace mlir::tile {

bool isWarpgroupGemm(const llvm::Instruction &instruction);

/// Rewrites the forms that LLVM's NVPTX back end or ptxas would compile wrongly. It runs after the
/// optimiser, which may create those forms and would undo the rewrites.
void avoidPtxMiscompiles(llvm::Module &module);

} // namespace mlir::tile

#endif // TILE_CODEGEN_PTXWORKAROUNDS_H
