#include "tile/Dialect/Target.h"

namespace mlir::tile {

static ModuleOp moduleOf(Operation *op) {
  return isa<ModuleOp>(op) ? cast<ModuleOp>(op) : op->getParentOfType<ModuleOp>();
}

const Chip *findChip(Operation *op) {
  ModuleOp module = moduleOf(op);
  auto name = module ? module->getAttrOfType<StringAttr>(kTargetAttr) : StringAttr();
  return name ? Chip::named(name) : nullptr;
}

const Chip *chipOf(Operation *op) {
  if (const Chip *chip = findChip(op))
    return chip;
  ModuleOp module = moduleOf(op);
  auto name = module->getAttrOfType<StringAttr>(kTargetAttr);
  InFlightDiagnostic error = emitError(module.getLoc());
  if (name)
    error << "cannot compile for " << name;
  else
    error << "the module has no '" << kTargetAttr << "' attribute";
  error << "; the targets are ";
  llvm::interleaveComma(Chip::all(), error, [&](const Chip &chip) { error << chip.name; });
  return nullptr;
}

} // namespace mlir::tile
