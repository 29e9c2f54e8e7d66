// From the LLVM dialect to assembly or machine code.

#ifndef TILE_CODEGEN_CODEGEN_H
#define TILE_CODEGEN_CODEGEN_H

#include "tile/Dialect/Target.h"

namespace mlir::tile {

struct CodegenOptions {
  /// The path of a vendor's library, by its name. It is asked for only if the module calls into it.
  std::function<std::string(std::string)> findLibrary;
  /// Gives an object file in place of assembly, which NVIDIA's chips do not have.
  bool emitObject = false;
};

struct GeneratedCode {
  /// LLVM IR after optimisation.
  std::string llvm;
  std::string code;
};

FailureOr<GeneratedCode> generateCode(ModuleOp source, const CodegenOptions &options);

LogicalResult linkDeviceLibraries(ModuleOp source, llvm::Module &module, const Chip &chip,
                                  const CodegenOptions &options);

/// Everything about the host that the CPU target's code depends on.
std::string describeHost();

/// An object file of the CPU target, linked into this process.
class LoadedObject {
public:
  static llvm::Expected<std::unique_ptr<LoadedObject>> load(StringRef object);
  virtual ~LoadedObject() = default;
  virtual llvm::Expected<uint64_t> addressOf(StringRef symbol) = 0;
};

/// The main function of `tile-opt`.
int runTileOpt(ArrayRef<std::string> arguments, const CodegenOptions &options);
/// That of `tile-lsp-server`.
int runLanguageServer(ArrayRef<std::string> arguments);

void initializeBackEnds();

} // namespace mlir::tile

#endif // TILE_CODEGEN_CODEGEN_H
