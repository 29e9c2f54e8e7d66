#include "tile/Codegen/ExternalPass.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassRegistry.h"
#include "llvm/Support/CommandLine.h"

namespace mlir::tile {

namespace {
struct Definition {
  std::string flag, summary;
  ExternalPassFunction function;
};

class ExternalPass : public PassWrapper<ExternalPass, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ExternalPass)

  explicit ExternalPass(const Definition &definition) : definition(definition) {}

  StringRef getName() const override { return definition.flag; }
  StringRef getArgument() const override { return definition.flag; }
  StringRef getDescription() const override { return definition.summary; }

  LogicalResult initializeOptions(StringRef given,
                                  function_ref<LogicalResult(const Twine &)>) override {
    options = given.str();
    return success();
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    std::string text;
    llvm::raw_string_ostream stream(text);
    // The flags of the command line could elide a part of it.
    module.print(stream, OpPrintingFlags()
                             .enableDebugInfo(true, false)
                             .skipRegions(false)
                             .elideLargeElementsAttrs(std::numeric_limits<int64_t>::max()));
    auto [result, diagnostics] = definition.function(text, options);
    for (const auto &[severity, place, message] : diagnostics) {
      Attribute parsed = place.empty() ? nullptr : parseAttribute(place, &getContext());
      Location loc = parsed ? Location(cast<LocationAttr>(parsed)) : module.getLoc();
      if (severity == "error")
        emitError(loc, message);
      else if (severity == "warning")
        emitWarning(loc, message);
      else
        emitRemark(loc, message);
    }
    OwningOpRef<ModuleOp> changed =
        result ? parseSourceString<ModuleOp>(*result, &getContext()) : nullptr;
    if (!changed)
      return signalPassFailure();
    module->setAttrs(changed.get()->getAttrDictionary());
    module.getBodyRegion().takeBody(changed->getBodyRegion());
  }

private:
  const Definition &definition;
  std::string options;
};
} // namespace

bool registerExternalPass(std::string flag, std::string summary, ExternalPassFunction function) {
  if (PassInfo::lookup(flag) || llvm::cl::getRegisteredOptions().contains(flag))
    return false;
  // Never freed, as the function may belong to an interpreter that ends first.
  auto *definition = new Definition{std::move(flag), std::move(summary), std::move(function)};
  registerPass([definition] { return std::make_unique<ExternalPass>(*definition); });
  return true;
}

} // namespace mlir::tile
