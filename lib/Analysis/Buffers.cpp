#include "tile/Analysis/Buffers.h"

namespace mlir::tile {

Value rootOf(Value tile) {
  while (auto view = tile.getDefiningOp<ViewLikeOpInterface>())
    tile = view.getViewSource();
  return tile;
}

SmallVector<Value> viewsOf(Value buffer) {
  SmallVector<Value> views{buffer};
  for (size_t next = 0; next < views.size(); ++next)
    for (Operation *user : views[next].getUsers())
      if (auto view = dyn_cast<ViewOp>(user))
        views.push_back(view);
  return views;
}

Space spaceOf(Value tile) {
  auto memref = dyn_cast<BaseMemRefType>(rootOf(tile).getType());
  if (!memref)
    return Space::Fragment;
  if (isa_and_present<SharedAttr>(memref.getMemorySpace()))
    return Space::Shared;
  if (isa_and_present<TmemAttr>(memref.getMemorySpace()))
    return Space::TensorMemory;
  return isa_and_present<LocalAttr>(memref.getMemorySpace()) ? Space::Local : Space::Global;
}

StringRef spaceName(Space space) {
  static constexpr StringLiteral kNames[] = {"global", "shared", "local", "fragment", "tensor"};
  return kNames[static_cast<int>(space)];
}

std::string bareNameOf(Value tile) {
  Value root = rootOf(tile);
  if (auto alloc = root.getDefiningOp<AllocOp>())
    return alloc.getName().str();
  if (auto barriers = root.getDefiningOp<BarriersOp>())
    return barriers.getName().str();
  auto argument = dyn_cast<BlockArgument>(root);
  if (!argument)
    return root.getDefiningOp<FromAddressOp>() ? "tensor at an address" : "unnamed";
  if (auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp()))
    if (auto name = function.getArgAttrOfType<StringAttr>(argument.getArgNumber(), kNameAttr))
      return name.str();
  return "argument " + std::to_string(argument.getArgNumber());
}

const Layout *layoutOf(Value fragment) {
  auto type = dyn_cast<FragmentType>(fragment.getType());
  return type && type.getLayout() ? &type.getLayout().getValue() : nullptr;
}

} // namespace mlir::tile
