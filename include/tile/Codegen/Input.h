#ifndef TILE_CODEGEN_INPUT_H
#define TILE_CODEGEN_INPUT_H

#include "tile/Upstream.h"

#include "llvm/Support/MemoryBuffer.h"

namespace mlir::tile {

using InputOrError = llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>;

/// IR as text or bytecode, unless it is too large or too deep to parse.
InputOrError checkInput(StringRef name, StringRef text);
/// The same for a file, or with "-" the standard input.
InputOrError readInput(StringRef path);

/// Null after an error. An argument with no `tile.name` gets its name in the text.
OwningOpRef<ModuleOp> parseInput(std::unique_ptr<llvm::MemoryBuffer> input, MLIRContext *context);

} // namespace mlir::tile

#endif // TILE_CODEGEN_INPUT_H
