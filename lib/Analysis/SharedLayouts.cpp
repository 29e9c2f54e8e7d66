#include "tile/Analysis/SharedLayouts.h"

#include "tile/Analysis/Windows.h"

namespace mlir::tile {

static SharedAttr sharedSpaceOf(Value tile) {
  auto memref = dyn_cast<MemRefType>(rootOf(tile).getType());
  return memref ? dyn_cast_if_present<SharedAttr>(memref.getMemorySpace()) : SharedAttr();
}

SharedLayout sharedLayoutOf(SharedAttr space, ShapedType type) {
  int64_t bytes = bytesOf(type.getElementType());
  if (space && space.getSwizzle())
    return SharedLayout::swizzled(type.getShape(), bytes, space.getSwizzle());
  if (!space || !space.getRadices())
    return SharedLayout::rowMajor(type.getNumElements() * bytes);
  AddressDigits digits;
  for (auto [index, radix] : llvm::enumerate(space.getRadices().asArrayRef()))
    digits.push_back(
        {radix, space.getStrides()[index], space.getXors() ? space.getXors()[index] : 0});
  return SharedLayout(digits);
}

SharedLayout sharedLayoutOf(Value tile) {
  SharedAttr space = sharedSpaceOf(tile);
  return sharedLayoutOf(space, shapedTypeOf(space ? rootOf(tile) : tile));
}

SharedAttr sharedSpaceFor(const SharedLayout &layout, ShapedType type) {
  MLIRContext *context = type.getContext();
  unsigned swizzle = layout.swizzleFor(type.getShape(), bytesOf(type.getElementType()));
  if (swizzle || layout.isRowMajor())
    return SharedAttr::get(context, swizzle);
  auto all = [&](int64_t AddressDigit::*field) {
    return DenseI64ArrayAttr::get(
        context, llvm::map_to_vector(layout.digits(), [&](auto &digit) { return digit.*field; }));
  };
  return SharedAttr::get(context, 0, all(&AddressDigit::radix), all(&AddressDigit::stride),
                         layout.flipPeriod() > 1 ? all(&AddressDigit::flip) : DenseI64ArrayAttr());
}

bool isRowMajor(Value tile) {
  SharedAttr space = sharedSpaceOf(tile);
  return !space || (!space.getSwizzle() && !space.getRadices());
}

unsigned swizzleOf(Value buffer) {
  if (isRowMajor(buffer))
    return 0;
  // Under another shape, the same bytes may be another swizzle, or none.
  if (Value viewed = Window::of(buffer).buffer; viewed.getDefiningOp<ViewOp>())
    return sharedLayoutOf(viewed).swizzleFor(shapedTypeOf(viewed).getShape(), elementBytes(viewed));
  return sharedSpaceOf(buffer).getSwizzle();
}

void setSharedSpace(Value buffer, SharedAttr space) {
  buffer.setType(MemRefType::Builder(cast<MemRefType>(buffer.getType())).setMemorySpace(space));
  for (Operation *user : buffer.getUsers())
    if (isa<memref::SubViewOp, ViewOp>(user))
      setSharedSpace(user->getResult(0), space);
}

} // namespace mlir::tile
