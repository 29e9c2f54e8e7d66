// The vendors' libraries of math and printing, as LLVM bitcode.

#include "tile/Codegen/Codegen.h"

#include "llvm/IR/Constants.h"
#include "llvm/IR/Module.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::tile {

namespace {
struct Library {
  StringLiteral name, prefix, advice;
};
} // namespace

constexpr StringLiteral kRebuild = "build Tegula with rocm-device-libs installed";
constexpr Library kLibraries[] = {
    {"libdevice", "__nv_", "install it with: pip install nvidia-nvvm"},
    {"ocml", "__ocml_", kRebuild},
    {"ockl", "__ockl_", kRebuild}};
constexpr unsigned kCodeObjectVersion = 500;

static LogicalResult link(const Library &library, Location loc, llvm::Module &module,
                          const CodegenOptions &options) {
  if (llvm::none_of(module, [&](const llvm::Function &function) {
        return function.isDeclaration() && function.getName().starts_with(library.prefix);
      }))
    return success();
  std::string path = options.findLibrary(library.name.str());
  llvm::SMDiagnostic diagnostic;
  std::unique_ptr<llvm::Module> code =
      llvm::getLazyIRFileModule(path, diagnostic, module.getContext());
  if (!code)
    return emitError(loc) << "the kernel needs " << library.name << ", which "
                          << (path.empty() ? "was not found" : "cannot be read from " + path)
                          << "; " << library.advice;
  code->setTargetTriple(module.getTargetTriple());
  code->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(code), llvm::Linker::LinkOnlyNeeded))
    return emitError(loc) << "cannot link " << path;
  return success();
}

/// AMD's libraries read their settings from constants that they leave undefined.
static void configureAmdLibraries(llvm::Module &module, const Chip &chip) {
  std::pair<StringRef, unsigned> settings[] = {
      {"unsafe_math_opt", 0},          {"daz_opt", 0},         {"finite_only_opt", 0},
      {"correctly_rounded_sqrt32", 1}, {"wavefrontsize64", 1}, {"ABI_version", kCodeObjectVersion},
      {"ISA_version", chip.version}};
  for (auto [name, value] : settings) {
    if (llvm::GlobalVariable *setting = module.getNamedGlobal(("__oclc_" + name).str())) {
      setting->setInitializer(llvm::ConstantInt::get(setting->getValueType(), value));
      setting->setLinkage(llvm::GlobalValue::InternalLinkage);
    }
  }
  module.setModuleFlag(llvm::Module::Error, "amdhsa_code_object_version", kCodeObjectVersion);
}

LogicalResult linkDeviceLibraries(ModuleOp source, llvm::Module &module, const Chip &chip,
                                  const CodegenOptions &options) {
  for (const Library &library : kLibraries)
    if (failed(link(library, source.getLoc(), module, options)))
      return failure();
  for (llvm::GlobalObject &object : module.global_objects()) {
    auto *function = dyn_cast<llvm::Function>(&object);
    if (!object.isDeclaration() && !(function && function->hasKernelCallingConv())) {
      object.setVisibility(llvm::GlobalValue::DefaultVisibility);
      object.setLinkage(llvm::GlobalValue::InternalLinkage);
    }
  }
  if (chip.vendor == Vendor::Amd)
    configureAmdLibraries(module, chip);
  else
    module.addModuleFlag(llvm::Module::Override, "nvvm-reflect-ftz",
                         hasOption(source, "fast_math"));
  return success();
}

} // namespace mlir::tile
