// Small rewrites of optimised LLVM IR for NVIDIA's chips, which change only the speed.

#ifndef TILE_CODEGEN_PEEPHOLES_H
#define TILE_CODEGEN_PEEPHOLES_H

#include "llvm/IR/Module.h"

namespace mlir::tile {

void applyPeepholes(llvm::Module &module);

} // namespace mlir::tile

#endif // TILE_CODEGEN_PEEPHOLES_H
