#include "tile/Dialect/ElementTypes.h"

using namespace mlir;

StringRef tile::storageRefusal(ShapedType type) {
  Type element = type.getElementType();
  auto memref = dyn_cast<MemRefType>(type);
  if (!memref || (!isa<VectorType>(element) && !isStorageOnly(element)))
    return "";
  if (isa_and_present<TmemAttr>(memref.getMemorySpace()))
    return "tensor memory has no such elements";
  bool isPacked = isSubByte(element) && !isa_and_present<LocalAttr>(memref.getMemorySpace());
  if (!isPacked && !isa<VectorType>(element))
    return "";
  if (!memref.isStrided() || !memref.isLastDimUnitStride())
    return "the last stride of such elements is 1";
  if (!isPacked)
    return "";

  auto isWholeBytes = [&](int64_t count) {
    return ShapedType::isDynamic(count) || count * bitsOf(element) % 8 == 0;
  };
  SmallVector<int64_t> strides = memref.getStridesAndOffset().first;
  if (type.getRank() == 0 || !isWholeBytes(type.getShape().back()) ||
      !llvm::all_of(ArrayRef(strides).drop_back(), isWholeBytes))
    return "each row of packed elements is whole bytes";
  return "";
}
