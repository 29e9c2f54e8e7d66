#include "tile/Analysis/Workspace.h"

namespace mlir::tile {

Value addWorkspace(KernelOp kernel, MemRefType type, const Twine &name, StringRef contents) {
  auto function = kernel->getParentOfType<func::FuncOp>();
  Builder b(function.getContext());
  unsigned position = function.getNumArguments();
  DictionaryAttr attributes = b.getDictionaryAttr({{kNameAttr, b.getStringAttr(name)},
                                                   {kAlignedAttr, b.getUnitAttr()},
                                                   {kWorkspaceAttr, b.getStringAttr(contents)}});
  (void)function.insertArgument(position, type, attributes, kernel.getLoc());
  return function.getArgument(position);
}

StringRef contentsOfWorkspace(Value tile) {
  auto argument = dyn_cast<BlockArgument>(rootOf(tile));
  auto function = argument ? dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp()) : nullptr;
  auto contents =
      function ? function.getArgAttrOfType<StringAttr>(argument.getArgNumber(), kWorkspaceAttr)
               : nullptr;
  return contents ? contents.getValue() : "";
}

bool countsInWorkspace(Operation *op) {
  auto atomic = dyn_cast<AtomicOp>(op);
  return atomic && !contentsOfWorkspace(atomic.getBuffer()).empty();
}

} // namespace mlir::tile
