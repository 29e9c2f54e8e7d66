// `tile-opt`: MLIR's optimizer driver, with a flag that prints assembly in place of IR.

#include "tile/Codegen/Codegen.h"
#include "tile/Codegen/Input.h"
#include "tile/Codegen/Recovery.h"
#include "tile/Pipeline/Compile.h"

#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"

namespace mlir::tile {

namespace {
enum class Output : uint8_t { Ir, Llvm, Ptx, Amdgcn, Assembly };

struct PrintCode : PassWrapper<PrintCode, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PrintCode)

  PrintCode(Output output, CodegenOptions options, raw_ostream &stream)
      : output(output), options(std::move(options)), stream(stream) {}

  void runOnOperation() override {
    const Chip *chip = chipOf(getOperation());
    if (!chip)
      return signalPassFailure();
    if ((output == Output::Ptx && chip->vendor != Vendor::Nvidia) ||
        (output == Output::Amdgcn && chip->vendor != Vendor::Amd)) {
      emitError(getOperation().getLoc())
          << chip->name << " has no " << (output == Output::Ptx ? "PTX" : "AMDGCN")
          << "; use --emit=asm";
      return signalPassFailure();
    }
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

int runTileOpt(ArrayRef<std::string> arguments, const CodegenOptions &options) {
  static llvm::cl::opt<Output> output(
      "emit", llvm::cl::desc("What to print"), llvm::cl::init(Output::Ir),
      llvm::cl::values(clEnumValN(Output::Ir, "mlir", "The IR"),
                       clEnumValN(Output::Llvm, "llvm", "Optimised LLVM IR"),
                       clEnumValN(Output::Ptx, "ptx", "PTX"),
                       clEnumValN(Output::Amdgcn, "amdgcn", "AMDGCN"),
                       clEnumValN(Output::Assembly, "asm", "The target's assembly")));
  DialectRegistry registry;
  registerDialects(registry);
  SmallVector<std::string> storage(arguments);
  auto argv = llvm::map_to_vector(storage, [](std::string &argument) { return argument.data(); });
  auto [inputName, outputName] = registerAndParseCLIOptions(
      static_cast<int>(argv.size()), argv.data(), "Tegula's optimizer driver\n", registry);

  auto report = [](const std::string &message) {
    llvm::errs() << message << "\n";
    return EXIT_FAILURE;
  };
  llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> input = readInput(inputName);
  if (!input)
    return report(llvm::toString(input.takeError()));
  std::string error;
  std::unique_ptr<llvm::ToolOutputFile> file = openOutputFile(outputName, &error);
  if (!file)
    return report(error);

  const MlirOptMainConfig flags = MlirOptMainConfig::createFromCLOptions();
  MlirOptMainConfig config = flags;
  config.setPassPipelineSetupFn([&](PassManager &manager) {
    if (failed(flags.setupPassPipeline(manager)))
      return failure();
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
