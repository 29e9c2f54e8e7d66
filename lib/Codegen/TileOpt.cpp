// `tile-opt`: MLIR's optimizer driver, with a flag that prints assembly in place of IR. And MLIR's
// language server, with the same dialects.

#include "tile/Codegen/Codegen.h"
#include "tile/Codegen/Input.h"
#include "tile/Codegen/Recovery.h"
#include "tile/Pipeline/Compile.h"
#include "tile/Pipeline/Progress.h"

#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"

namespace mlir::tile {

namespace {
enum class Output : uint8_t { Ir, Llvm, Ptx, Amdgcn, Spirv, Assembly };
constexpr StringLiteral kOutputNames[] = {"IR", "LLVM IR", "PTX", "AMDGCN", "SPIR-V", "assembly"};

struct PrintCode : PassWrapper<PrintCode, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PrintCode)

  PrintCode(Output output, CodegenOptions options, raw_ostream &stream)
      : output(output), options(std::move(options)), stream(stream) {}

  void runOnOperation() override {
    const Chip *chip = chipOf(getOperation());
    if (!chip)
      return signalPassFailure();
    if ((output == Output::Ptx && chip->vendor != Vendor::Nvidia) ||
        (output == Output::Amdgcn && chip->vendor != Vendor::Amd) ||
        (output == Output::Llvm && chip->isSpirv()) ||
        (output == Output::Spirv && !chip->isSpirv())) {
      emitError(getOperation().getLoc())
          << chip->name << " has no " << kOutputNames[static_cast<size_t>(output)]
          << "; use --emit=asm";
      return signalPassFailure();
    }
    if (getOperation().getBody()->empty()) {
      emitError(getOperation().getLoc(), "the module has no kernel, and so no code");
      return signalPassFailure();
    }
    options.emitObject = output == Output::Spirv;
    FailureOr<GeneratedCode> generated = generateCode(getOperation(), options);
    if (failed(generated))
      return signalPassFailure();
    stream << (output == Output::Llvm ? generated->llvm : generated->code);
  }

  Output output;
  CodegenOptions options;
  raw_ostream &stream;
};
} // namespace

/// Plugins would need symbols that the library hides, and statistics a build with assertions.
constexpr StringLiteral kUnusableFlags[] = {"load-dialect-plugin", "load-pass-plugin",
                                            "mlir-pass-statistics", "mlir-pass-statistics-display"};

static SmallVector<char *> pointersTo(MutableArrayRef<std::string> arguments) {
  return llvm::map_to_vector(arguments, [](std::string &argument) { return argument.data(); });
}

int runLanguageServer(ArrayRef<std::string> arguments) {
  DialectRegistry registry;
  registerDialects(registry);
  SmallVector<std::string> storage(arguments);
  SmallVector<char *> argv = pointersTo(storage);
  return failed(MlirLspServerMain(static_cast<int>(argv.size()), argv.data(), registry));
}

int runTileOpt(ArrayRef<std::string> arguments, const CodegenOptions &options) {
  // LLVM's back ends have hundreds of flags, which --help-hidden still lists.
  for (auto &entry : llvm::cl::getRegisteredOptions())
    if (!entry.second->ArgStr.starts_with("help") && entry.second->ArgStr != "version")
      entry.second->setHiddenFlag(llvm::cl::Hidden);
  // The Python launcher acts on this one, before the passes become flags.
  static llvm::cl::list<std::string> files(
      "load-python-pass", llvm::cl::value_desc("file"),
      llvm::cl::desc("Run a Python file, whose registered passes then have flags"));
  static llvm::cl::opt<Output> output(
      "emit", llvm::cl::desc("What to print"), llvm::cl::init(Output::Ir),
      llvm::cl::values(clEnumValN(Output::Ir, "mlir", "The IR"),
                       clEnumValN(Output::Llvm, "llvm", "Optimised LLVM IR"),
                       clEnumValN(Output::Ptx, "ptx", "PTX"),
                       clEnumValN(Output::Amdgcn, "amdgcn", "AMDGCN"),
                       clEnumValN(Output::Spirv, "spirv", "A binary module of SPIR-V"),
                       clEnumValN(Output::Assembly, "asm", "The target's assembly")));
  DialectRegistry registry;
  registerDialects(registry);
  SmallVector<std::string> storage(arguments);
  SmallVector<char *> argv = pointersTo(storage);
  std::string header = registerCLIOptions("Tegula's optimizer driver\n", registry);
  for (StringRef flag : kUnusableFlags)
    if (llvm::cl::Option *option = llvm::cl::getRegisteredOptions().lookup(flag))
      option->removeArgument();
  auto [inputName, outputName] =
      parseCLIOptions(static_cast<int>(argv.size()), argv.data(), header);

  auto report = [](const std::string &message) {
    llvm::errs() << message << "\n";
    return EXIT_FAILURE;
  };
  const MlirOptMainConfig flags = MlirOptMainConfig::createFromCLOptions();
  if (flags.shouldShowDialects()) {
    llvm::outs() << "Available Dialects: " << llvm::join(registry.getDialectNames(), ",") << "\n";
    llvm::outs().flush();
    return EXIT_SUCCESS;
  }
  if (flags.shouldListPasses()) {
    printRegisteredPasses();
    llvm::outs().flush();
    return EXIT_SUCCESS;
  }
  if (output != Output::Ir && flags.shouldEmitBytecode())
    return report("--emit-bytecode writes IR, so it cannot go with --emit");
  InputOrError input = readInput(inputName);
  if (!input)
    return report(llvm::toString(input.takeError()));
  std::string error;
  std::unique_ptr<llvm::ToolOutputFile> file = openOutputFile(outputName, &error);
  if (!file)
    return report(error);

  MlirOptMainConfig config = flags;
  config.setPassPipelineSetupFn([&](PassManager &manager) {
    if (failed(flags.setupPassPipeline(manager)))
      return failure();
    recordProgress(manager);
    if (output != Output::Ir)
      manager.addPass(std::make_unique<PrintCode>(output, options, file->os()));
    return success();
  });
  LogicalResult result = failure();
  if (llvm::Error fatal = runRecoverably([&] {
        result = MlirOptMain(output == Output::Ir ? file->os() : llvm::nulls(), std::move(*input),
                             registry, config);
      }))
    return report(llvm::toString(std::move(fatal)));
  if (succeeded(result))
    file->keep();
  file->os().flush();
  return asMainReturnCode(result);
}

} // namespace mlir::tile
