#ifndef TILE_CODEGEN_INPUT_H
#define TILE_CODEGEN_INPUT_H

#include "tile/Upstream.h"

#include "llvm/Support/MemoryBuffer.h"

namespace mlir::tile {

/// Reads a file of IR, or with "-" the standard input, unless it is too large or too deep to parse.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> readInput(StringRef path);

} // namespace mlir::tile

#endif // TILE_CODEGEN_INPUT_H
