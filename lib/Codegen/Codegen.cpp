#include "tile/Codegen/Codegen.h"
#include "tile/Conversion/SPIRV/Shader.h"

#include "tile/Codegen/LongKernels.h"
#include "tile/Codegen/Peepholes.h"
#include "tile/Codegen/PtxWorkarounds.h"
#include "tile/Codegen/Recovery.h"
#include "tile/Dialect/Target.h"

#include "mlir/Dialect/LLVMIR/Transforms/Passes.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/Analysis/ScalarEvolutionExpressions.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/PatternMatch.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/Transforms/Utils/LoopUtils.h"

namespace mlir::tile {

void initializeBackEnds() {
  static const bool kDone = [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTarget();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUAsmPrinter();
    LLVMInitializeAMDGPUAsmParser();
    // Shared addresses fit in 32 bits. This LLVM is ours alone, so the global switch harms nobody.
    llvm::cl::getRegisteredOptions().lookup("nvptx-short-ptr")->addOccurrence(0, "", "true");
    return true;
  }();
  (void)kDone;
}

static std::string hostFeatures() {
  SmallVector<std::string> features;
  for (const auto &feature : llvm::sys::getHostCPUFeatures())
    features.push_back((feature.getValue() ? "+" : "-") + feature.getKey().str());
  llvm::sort(features);
  return llvm::join(features, ",");
}

std::string describeHost() { return llvm::sys::getHostCPUName().str() + " " + hostFeatures(); }

static std::unique_ptr<llvm::TargetMachine> makeMachine(const Chip &chip) {
  initializeBackEnds();
  llvm::Triple triple(chip.vendor == Vendor::Nvidia ? "nvptx64-nvidia-cuda"
                      : chip.vendor == Vendor::Amd  ? "amdgcn-amd-amdhsa"
                                                    : llvm::sys::getProcessTriple());
  std::string error;
  const llvm::Target *target = llvm::TargetRegistry::lookupTarget(triple, error);
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, chip.isGpu() ? chip.name : llvm::sys::getHostCPUName(),
                                  chip.isGpu() ? chip.llvmFeatures.str() : hostFeatures(),
                                  llvm::TargetOptions(), llvm::Reloc::PIC_));
}

/// Much of our assembly involves a whole warp, so LLVM must not copy it into the arms of a branch.
static void markAssemblyConvergent(llvm::Module &module) {
  for (llvm::Function &function : module)
    for (llvm::Instruction &instruction : llvm::instructions(function))
      if (auto *call = dyn_cast<llvm::CallInst>(&instruction); call && call->isInlineAsm()) {
        call->setConvergent();
        call->setDoesNotThrow();
      }
}

static bool hasWarpgroupGemm(llvm::Module &module) {
  return llvm::any_of(module, [](llvm::Function &function) {
    return llvm::any_of(llvm::instructions(function), isWarpgroupGemm);
  });
}

/// Of the kernel with that name, or else of the first.
static Location locationOfKernel(ModuleOp module, StringRef name = "") {
  if (Operation *named = module.lookupSymbol(name))
    return named->getLoc();
  for (LLVM::LLVMFuncOp function : module.getOps<LLVM::LLVMFuncOp>())
    if (!function.isExternal())
      return function.getLoc();
  return module.getLoc();
}

namespace {
/// Passes LLVM's errors on as ours. Left to itself, LLVM prints the first and ends the process.
struct ErrorForwarder : llvm::DiagnosticHandler {
  explicit ErrorForwarder(ModuleOp source) : source(source) {}

  bool handleDiagnostics(const llvm::DiagnosticInfo &info) override {
    // A loop that it cannot unroll as advised is no concern of the user's.
    if (info.getSeverity() != llvm::DS_Error)
      return info.getKind() == llvm::DK_OptimizationFailure;
    std::string text;
    llvm::raw_string_ostream stream(text);
    llvm::DiagnosticPrinterRawOStream printer(stream);
    info.print(printer);
    const auto *limit = dyn_cast<llvm::DiagnosticInfoResourceLimit>(&info);
    if (!limit) {
      emitError(locationOfKernel(source))
          << "LLVM failed on this kernel: " << StringRef(text).trim();
      return true;
    }
    emitError(locationOfKernel(source, limit->getFunction().getName()))
        << "the kernel's " << limit->getResourceName() << " is " << limit->getResourceSize()
        << ", and the chip allows " << limit->getResourceLimit()
        << "; use smaller tiles and private arrays";
    return true;
  }

  ModuleOp source;
};
} // namespace

namespace {
/// LLVM 22's loop vectorizer may assume that an index such as `i % 4` never wraps round, and then
/// omit its test of that. So loops with such an index stay scalar.
struct KeepWrappingLoopsScalar : llvm::PassInfoMixin<KeepWrappingLoopsScalar> {
  static llvm::PreservedAnalyses run(llvm::Function &function,
                                     llvm::FunctionAnalysisManager &analyses) {
    auto &evolution = analyses.getResult<llvm::ScalarEvolutionAnalysis>(function);
    for (llvm::Loop *loop : analyses.getResult<llvm::LoopAnalysis>(function).getLoopsInPreorder()) {
      auto isNarrowCounter = [&](const llvm::SCEV *term) {
        auto *counter = dyn_cast<llvm::SCEVAddRecExpr>(term);
        return counter && counter->getLoop() == loop &&
               evolution.getTypeSizeInBits(counter->getType()) < 32;
      };
      auto wraps = [&](llvm::Instruction &access) {
        llvm::Value *pointer = llvm::getLoadStorePointerOperand(&access);
        return pointer && llvm::SCEVExprContains(evolution.getSCEV(pointer), isNarrowCounter);
      };
      if (loop->isInnermost() && llvm::any_of(loop->blocks(), [&](llvm::BasicBlock *block) {
            return llvm::any_of(*block, wraps);
          }))
        llvm::addStringMetadataToLoop(loop, "llvm.loop.isvectorized", 1);
    }
    return llvm::PreservedAnalyses::all();
  }
};
} // namespace

static void optimize(llvm::Module &module, llvm::TargetMachine &machine, const Chip &chip) {
  llvm::PipelineTuningOptions tuning;
  tuning.LoopVectorization = tuning.SLPVectorization = !chip.isGpu();
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassInstrumentationCallbacks callbacks;
  callbacks.registerShouldRunOptionalPassCallback([&](StringRef pass, const llvm::Any &) {
    const llvm::OptPassGate &gate = module.getContext().getOptPassGate();
    return !gate.isEnabled() || gate.shouldRunPass(pass, "");
  });
  llvm::PassBuilder builder(&machine, tuning, std::nullopt, &callbacks);
  if (tuning.LoopVectorization)
    builder.registerVectorizerStartEPCallback(
        [](llvm::FunctionPassManager &passes, llvm::OptimizationLevel) {
          passes.addPass(KeepWrappingLoopsScalar());
        });
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2).run(module, modules);
}

/// Lets profilers and sanitizers show the Python line of each instruction.
static LogicalResult describeLines(ModuleOp module) {
  PassManager manager(module.getContext());
  manager.enableVerifier(false);
  manager.addPass(
      LLVM::createDIScopeForLLVMFuncOpPass({LLVM::DIEmissionKind::DebugDirectivesOnly}));
  return manager.run(module);
}

static FailureOr<GeneratedCode> runBackEnd(ModuleOp source, const CodegenOptions &options) {
  const Chip *chip = chipOf(source);
  if (!chip)
    return failure();
  if (!source.getOps<func::FuncOp>().empty())
    return emitError(source.getLoc(), "only a lowered module has assembly; add --tile-compile");
  if (chip->isSpirv()) {
    FailureOr<std::string> code = writeShaders(source, options.emitObject);
    return failed(code) ? FailureOr<GeneratedCode>() : GeneratedCode{"", *code};
  }
  if (chip->vendor == Vendor::Nvidia && failed(describeLines(source)))
    return failure();
  // The time of the passes that it gets grows with the square of a kernel's length.
  PassSkipper skipper;
  llvm::LLVMContext context;
  context.setOptPassGate(skipper);
  context.setDiagnosticHandler(std::make_unique<ErrorForwarder>(source));
  std::unique_ptr<llvm::Module> module = translateModuleToLLVMIR(source, context, "tegula");
  if (!module)
    return failure();
  std::unique_ptr<llvm::TargetMachine> machine = makeMachine(*chip);
  module->setTargetTriple(machine->getTargetTriple());
  module->setDataLayout(machine->createDataLayout());
  constexpr unsigned kVeryLong = 12000;
  if (chip->vendor == Vendor::Nvidia && module->getInstructionCount() > kVeryLong)
    skipper.names.push_back("VectorCombinePass");
  if (!chip->isGpu())
    outlineLoopNests(*module);
  if (chip->isGpu()) {
    markAssemblyConvergent(*module);
    if (failed(linkDeviceLibraries(source, *module, *chip, options)))
      return failure();
  }
  optimize(*module, *machine, *chip);
  if (context.getDiagHandlerPtr()->HasErrors)
    return failure();
  if (chip->vendor == Vendor::Nvidia) {
    applyPeepholes(*module);
    avoidPtxMiscompiles(*module);
  }
  if (cutLongChains(*module))
    skipper.names.push_back("slsr");
  // These move an accumulator's updates down to the loop's last block, where the phi uses them, and
  // so keep all their terms in registers until then. Between warpgroup gemms they do more good.
  if (chip->vendor == Vendor::Nvidia && !hasWarpgroupGemm(*module))
    skipper.names.append({"sink", "machine-sink"});

  GeneratedCode result;
  llvm::raw_string_ostream(result.llvm) << *module;
  SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  auto kind =
      options.emitObject ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile;
  if (machine->addPassesToEmitFile(passes, stream, nullptr, kind))
    return emitError(source.getLoc()) << "LLVM cannot write that kind of file for " << chip->name;
  passes.run(*module);
  if (context.getDiagHandlerPtr()->HasErrors)
    return failure();
  result.code = code.str();
  return result;
}

FailureOr<GeneratedCode> generateCode(ModuleOp source, const CodegenOptions &options) {
  FailureOr<GeneratedCode> result = failure();
  if (llvm::Error error = runRecoverably([&] { result = runBackEnd(source, options); }))
    return emitError(locationOfKernel(source), llvm::toString(std::move(error)));
  return result;
}

} // namespace mlir::tile
